"""How the latent model is trained. Importing this loads no heavy library."""

import dataclasses

from wae_support.settings import Checked, setting

BATCH_SIZE, IMAGE_BATCH_SIZE = 256, 32
CYCLE_STEPS, IMAGE_CYCLE_STEPS = 6000, 3000  # a step on images takes ten times as long


def _weight(default: float, doc: str) -> float:
    return setting(default, doc, low=0, high=1e9)


@dataclasses.dataclass(frozen=True)
class ObjectiveSettings(Checked):
    objective: str = setting(
        "closed_form", "What is minimised.", choices=("closed_form", "adversarial", "variational")
    )
    learning_rate: float = setting(3e-3, "Adam's rate for the model.", low=1e-9, high=1e9)
    adam_beta_1: float = setting(0.9, "Adam's β₁.", low=0, high=0.9999)
    adam_beta_2: float = setting(0.999, "Adam's β₂.", low=0, high=0.999999)
    imitation_weight: float = _weight(
        10.0, "closed_form: weight of imitating the teacher. It rises when the code grows."
    )
    reconstruction_weight: float = _weight(
        0.0, "closed_form: weight of the decoder's error on the encoder. The decoder always learns."
    )
    bisimulation_weight: float = _weight(
        0.3, "closed_form: weight of the bisimulation metric loss."
    )
    sparsity_weight: float = _weight(0.003, "closed_form: weight of the group lasso on the inputs.")
    reward_weight: float = _weight(0.3, "closed_form: weight of the reward's error.")
    transition_weight: float = _weight(0.2, "Weight of the transition loss: the paper's β on L_P.")
    steady_state_weight: float = _weight(0.01, "Weight of the prior's loss: the paper's β on W_ξ.")
    n_critic: int = setting(
        5, "adversarial: critic updates for each model update.", low=1, high=100
    )
    critic_learning_rate: float = setting(
        2e-4, "adversarial: Adam's rate for the critics.", low=1e-9, high=1e9
    )
    gradient_penalty: float = _weight(20.0, "adversarial: δ; the penalty's weight is β·δ.")
    squared_distance: bool = setting(False, "adversarial: square the reconstruction distance.")
    annealing_rate: float = _weight(
        5e-5, "variational: annealing rate of β, α and the importance exponent, per step."
    )


@dataclasses.dataclass(frozen=True)
class TrainingSettings(Checked):
    max_steps: int = setting(24_000, "Most training steps.", low=1)
    cycle_steps: int | None = setting(
        None,
        "Steps between full evaluations of the policy. "
        f"By default {CYCLE_STEPS}, or {IMAGE_CYCLE_STEPS} with images.",
        low=1,
    )
    round_steps: int = setting(1000, "Steps between collections of episodes.", low=1, high=100_000)
    batch_size: int | None = setting(
        None,
        f"Transitions in a step. By default {BATCH_SIZE}, or {IMAGE_BATCH_SIZE} with images.",
        low=2,
        high=65536,
    )
    transitions_per_step: float = setting(8.0, "New transitions for each step.", low=0.01, high=1e4)
    initial_transitions: int = setting(10_000, "Fewest transitions before the first step.", low=1)
    replay_size: int = setting(1_000_000, "Most transitions kept.", low=1, high=1e8)
    environment_perturbation: float = setting(
        0.75, "ε, the chance that the reset state repeats.", low=0, high=0.99
    )
    relabel: bool = setting(
        True, "DAgger: the latent policy collects, and the teacher relabels the actions."
    )
    epsilon_greedy: float = setting(
        0.0, "Without --relabel, the chance that the latent policy acts (ε-mimic).", low=0, high=1
    )
    epsilon_greedy_decay_rate: float = setting(1e-5, "Its decay in a step.", low=0, high=1)
    early_stop: bool = setting(
        True, "Stop once the latent policy's return is within --return_tolerance."
    )
    return_tolerance: float = setting(
        0.003, "As a share of the gap between random play and the teacher.", low=0, high=1
    )
    eval_episodes: int = setting(256, "Episodes of a full evaluation.", low=2, high=100_000)

    @property
    def cycle(self) -> int:
        return self.cycle_steps or CYCLE_STEPS

    def batch(self, has_images: bool) -> int:
        return self.batch_size or (IMAGE_BATCH_SIZE if has_images else BATCH_SIZE)
