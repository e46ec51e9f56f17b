"""The networks that TF-Agents trains, and the teacher that is made from one of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.networks import network

from policies.networks.layers import Mlp, Standardiser
from policies.spaces.actions import ActionLayout
from policies.spaces.observations import ObservationLayout
from policies.spaces.policy import Policy

BYTES = np.arange(256.0)[:, None]


class Network(network.Network):
    """`head(body(inputs))`. TF-Agents copies a network by calling `make_body` again."""

    def __init__(
        self,
        input_spec: Any,
        make_body: Callable[[], Mlp],
        head: Callable[[tf.Tensor], Any],
        name: str = "network",
    ) -> None:
        super().__init__(input_spec, state_spec=(), name=name)
        self.body, self._head = make_body(), head

    def call(
        self, inputs: Any, step_type: Any = None, network_state: Any = (), training: bool = False
    ) -> tuple[Any, Any]:
        return self._head(self.body(*tf.nest.flatten(inputs))), network_state


class Features(tf.Module):
    """Flat observations [B, D] -> [B, F]: one-hot if Discrete, and standardised by any `data`."""

    def __init__(self, observations: ObservationLayout, data: np.ndarray | None) -> None:
        super().__init__()
        self._expand, self.image_shape = observations.features, observations.image_shape
        one_hot = observations.one_hot_columns()
        self.size = len(one_hot)
        self._standardiser = Standardiser(1 if self.image_shape else self.size)
        if self.image_shape:  # one scale for all pixels, since a convolution treats them alike
            self._standardiser.fit(BYTES)
        elif data is not None:
            expanded = self._expand(data).numpy()
            # A rare state's one-hot column would get a huge scale.
            expanded[:, one_hot] = np.resize([1, -1], (len(data), 1))
            self._standardiser.fit(expanded)

    def __call__(self, observations: tf.Tensor) -> tf.Tensor:
        return self._standardiser(self._expand(observations))


class Preprocessing(NamedTuple):
    """How an agent sees the environment's observations, actions and rewards."""

    features: Features
    actions: ActionLayout
    reward_scale: float


class Actor(tf.Module):
    """Flat observations [B, D] -> the environment's actions."""

    def __init__(self, inputs: Preprocessing, body: Any, choose: Callable[..., tf.Tensor]) -> None:
        super().__init__()
        self.features, self.body = inputs.features, body
        self._choose, self._actions = choose, inputs.actions

    def __call__(self, observations: tf.Tensor) -> tf.Tensor:
        return from_unit(self._choose(self.body(self.features(observations))), self._actions)


def as_policy(actor: Actor, observation_size: int) -> Policy:
    act = tf.function(actor, autograph=False).get_concrete_function(
        tf.TensorSpec([None, observation_size])
    )
    return lambda observations, _: act(tf.constant(observations, tf.float32)).numpy()


def to_unit(action: np.ndarray, actions: ActionLayout) -> np.ndarray:
    """Box actions [B, ...] -> [B, A] in [-1, 1], as agents see them. Discrete ones stay."""
    if actions.discrete:
        return action
    low, high = actions.low.astype(float), actions.high.astype(float)
    return (
        (2 * (action - low) / np.where(high > low, high - low, 1) - 1)
        .reshape(len(action), -1)
        .astype(np.float32)
    )


def from_unit(unit: tf.Tensor, actions: ActionLayout) -> tf.Tensor:
    if actions.discrete:
        return unit
    share = (tf.cast(tf.reshape(unit, [-1, *actions.shape]), tf.float64) + 1) / 2
    low, high = actions.low.astype(float), actions.high.astype(float)
    return actions.nearest((1 - share) * low + share * high)
