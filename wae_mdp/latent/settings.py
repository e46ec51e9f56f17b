"""The shape of the latent model. Importing this loads no heavy library."""

import dataclasses

from wae_support.settings import Checked, setting

DEFAULT_LATENT_SIZE, MAX_LATENT_SIZE = 15, 32
MIN_TEMPERATURE = 0.005
ACTIVATIONS = ("relu", "leaky_relu", "tanh", "silu", "smooth_elu")


def _temperature(default: float, of: str) -> float:
    return setting(default, f"Temperature of the relaxed {of}.", low=MIN_TEMPERATURE, high=100)


@dataclasses.dataclass(frozen=True)
class ModelSettings(Checked):
    latent_size: int | None = setting(
        None,
        "Bits of a latent state, with reset and the labels. Labels that do not fit widen it. "
        f"By default {DEFAULT_LATENT_SIZE}, and more if the latent policy stays behind.",
        low=1,
        high=MAX_LATENT_SIZE,
    )
    number_of_discrete_actions: int = setting(
        1, "Latent actions, where the environment's are continuous.", low=1, high=64
    )
    layers: tuple[int, ...] = setting(
        (64, 64), "Hidden layers of the other networks.", low=1, high=4096
    )
    encoder_layers: tuple[int, ...] = setting(
        (128, 128), "Hidden layers of the state encoder.", low=1, high=4096
    )
    activation: str = setting("relu", "Of the hidden layers.", choices=ACTIVATIONS)
    encoder_temperature: float = _temperature(1.0, "state encoder")
    transition_temperature: float = _temperature(0.5, "transitions and prior")
    policy_temperature: float = _temperature(0.5, "latent policy")
    action_temperature: float = _temperature(0.5, "action encoder")
    standardise: bool = setting(
        True, "Scale observations and actions to mean 0 and deviation 1. The paper does not."
    )
    soft_clip: bool = setting(False, "Keep the encoder's logits within ±3.")
    plain_images: bool = False  # no convolutions and no digits, as in a model of release 0.1.0
