"""Everything that a run can be told. Importing this loads no heavy library."""

import dataclasses
import math

from reinforcement_learning.settings import EnvSettings
from wae_support.errors import InputError
from wae_support.settings import Checked, setting

MAX_LATENT_SIZE = 32
MAX_NETWORK_CHECK_SIZE = 16
MIN_TEMPERATURE = 0.005
ACTIVATIONS = ("relu", "leaky_relu", "tanh", "silu", "smooth_elu")


def _temperature(default: float, of: str) -> float:
    return setting(default, f"Temperature of the relaxed {of}.", low=MIN_TEMPERATURE, high=100)


def _weight(default: float, doc: str) -> float:
    return setting(default, doc, low=0, high=1e9)


@dataclasses.dataclass(frozen=True)
class ModelSettings(Checked):
    latent_size: int = setting(
        15,
        "Bits of a latent state, with reset and the labels. Labels that do not fit widen it.",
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
    soft_clip: bool = setting(False, "Keep the encoder's logits within ±3.")


@dataclasses.dataclass(frozen=True)
class ObjectiveSettings(Checked):
    objective: str = setting(
        "closed_form", "What is minimised.", choices=("closed_form", "adversarial", "variational")
    )
    learning_rate: float = setting(3e-3, "Adam's rate for the model.", low=1e-9, high=1e9)
    adam_beta_1: float = setting(0.9, "Adam's β₁.", low=0, high=0.9999)
    adam_beta_2: float = setting(0.999, "Adam's β₂.", low=0, high=0.999999)
    imitation_weight: float = _weight(10.0, "closed_form: weight of the teacher's action.")
    reconstruction_weight: float = _weight(0.0, "closed_form: weight of the decoded observation.")
    bisimulation_weight: float = _weight(0.3, "closed_form: weight of the distances between codes.")
    sparsity_weight: float = _weight(0.003, "closed_form: the price of each input that is read.")
    reward_weight: float = _weight(0.3, "closed_form: weight of the reward's error.")
    transition_weight: float = _weight(0.2, "Weight of the transition loss: the paper's β on L_P.")
    steady_state_weight: float = _weight(0.01, "Weight of the prior's loss: the paper's β on W_ξ.")
    n_critic: int = setting(5, "adversarial: steps for each update of the model.", low=1, high=100)
    critic_learning_rate: float = setting(2e-4, "adversarial: Adam's rate.", low=1e-9, high=1e9)
    gradient_penalty: float = _weight(20.0, "adversarial: δ; the penalty's weight is β·δ.")
    squared_distance: bool = setting(False, "adversarial: square the reconstruction distance.")
    annealing_rate: float = _weight(5e-5, "variational: how fast a step moves β, α and replay.")


@dataclasses.dataclass(frozen=True)
class TrainingSettings(Checked):
    max_steps: int = setting(24_000, "Most training steps.", low=1)
    cycle_steps: int = setting(6000, "Steps between full evaluations of the policy.", low=1)
    round_steps: int = setting(1000, "Steps between collections of episodes.", low=1, high=100_000)
    batch_size: int = setting(256, "Transitions in a step.", low=2, high=65536)
    transitions_per_step: float = setting(8.0, "New transitions for each step.", low=0.01, high=1e4)
    initial_transitions: int = setting(10_000, "Fewest transitions before the first step.", low=1)
    replay_size: int = setting(1_000_000, "Most transitions kept.", low=1, high=1e8)
    environment_perturbation: float = setting(
        0.75, "ε, the chance that the reset state repeats.", low=0, high=0.99
    )
    relabel: bool = setting(True, "The latent policy collects, and the teacher names the action.")
    epsilon_greedy: float = setting(
        0.0, "Without --relabel, the chance that the latent policy acts (ε-mimic).", low=0, high=1
    )
    epsilon_greedy_decay_rate: float = setting(1e-5, "Its decay in a step.", low=0, high=1)
    early_stop: bool = setting(True, "Stop once the latent policy has caught up with the teacher.")
    return_tolerance: float = setting(
        0.003, "Caught up: within this share of the way from random play.", low=0, high=1
    )
    eval_episodes: int = setting(256, "Episodes of a full evaluation.", low=2, high=100_000)


@dataclasses.dataclass(frozen=True)
class ExtractionSettings(Checked):
    transitions: str = setting("counted", "The P̄ that is checked.", choices=("counted", "network"))
    fit_episodes: int = setting(2000, "Fresh episodes to fit the model on.", low=1, high=1_000_000)
    exploration: float = setting(
        0.1, "More such episodes, as a share, that try other latent actions.", low=0, high=10
    )
    refit_steps: int = setting(1500, "Steps that fit the network P̄ to those episodes.", low=0)
    refine: bool = setting(True, "Split the counted model's states where it is wrong.")
    max_states: int = setting(6000, "Refinement stops at this many states.", low=1, high=100_000)
    max_value_gap: float = _weight(0.003, "Refinement's aim, as a share of the discounted return.")
    max_deadline_error: float = _weight(0.03, "Refinement's aim for any label by any step.")
    max_transitions: int = setting(
        2_000_000, "About the most entries of the network's table.", low=1, high=5e7
    )


@dataclasses.dataclass(frozen=True)
class CertificateSettings(Checked):
    properties: tuple[str, ...] = setting((), "A property to certify.", flag="property")
    property_file: str | None = setting(None, "A file of more properties.")
    episodes: int = setting(
        1000,
        "Held-out episodes of each policy; some more while a threshold is undecided.",
        low=2,
        high=1_000_000,
    )
    confidence: float = setting(0.955, "Of all the claims together.", low=0.5, high=1 - 1e-9)
    reward_range: tuple[float, ...] | None = setting(
        None, "The lowest and highest reward that a step can give, if known: -1,0."
    )
    deployed: str = setting(
        "both", "Whose verdicts decide the exit status.", choices=("both", "latent", "teacher")
    )
    assume_independent: bool = setting(
        False, "Certify even if the test of the environment's seeding fails; this is recorded."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        ends = self.reward_range
        if ends and not (len(ends) == 2 and ends[0] <= ends[1] and math.isfinite(sum(ends))):
            raise InputError("--reward_range takes two finite numbers, the lower first")


@dataclasses.dataclass(frozen=True)
class RunSettings(Checked):
    env: EnvSettings = EnvSettings()
    policy_path: str | None = setting(
        None, "The teacher: a SavedModel, a Keras or ONNX file, or module:function."
    )
    labels: tuple[str, ...] = setting((), "A label, as 'name: expression'.", flag="label")
    save_dir: str | None = setting(None, "The run folder; by default runs/ENV-seedN.")
    seed: int = setting(1, "Decides every episode and every weight.", low=0, high=2**31 - 1)
    overwrite: bool = setting(False, "Replace the run that the folder holds.")
    trained: str | None = setting(
        None, "Take the trained networks of this run, and only fit and certify the model anew."
    )
    max_env_steps: int | None = setting(
        None,
        "Play fewer episodes where the run would take more than about this many environment "
        "steps. By default 4 million, 150,000 with --num_envs=1, and fewer for large observations.",
        low=100,
    )
    certificate: CertificateSettings = CertificateSettings()
    extraction: ExtractionSettings = ExtractionSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    objective: ObjectiveSettings = ObjectiveSettings()


@dataclasses.dataclass(frozen=True)
class FinishedRun(Checked):
    save_dir: str = setting("", "The run folder.")
    import_modules: tuple[str, ...] = setting(
        (), "A module that the run was made with, which you trust.", flag="import_module"
    )
    policy_path: str | None = setting(None, "The teacher again, if it is module:function.")

    def __post_init__(self) -> None:
        if not self.save_dir:
            raise InputError("name the run folder with --save_dir")


@dataclasses.dataclass(frozen=True)
class CertifySettings(Checked):
    place: FinishedRun
    properties: tuple[str, ...] = setting(
        (), "Work on this property, and not on those of the certificate.", flag="property"
    )
    width: float | None = setting(None, "Stop when the intervals are this narrow.", low=1e-12)
    max_episodes: int | None = setting(
        None, "Stop when each policy has this many episodes in all.", low=1, high=10**9
    )
    max_seconds: float | None = setting(
        None, "Start no more episodes after this long; 300 without --max_episodes.", low=1e-3
    )
    deployed: str | None = setting(
        None,
        "Who plays and decides; by default as in the run.",
        choices=("both", "latent", "teacher"),
    )
    workers: int | None = setting(
        None,
        "Processes that play; by default one a core, or one with --num_envs=1.",
        low=1,
        high=100_000,
    )
    ray_address: str | None = setting(
        None, "Play on this Ray cluster: HOST:PORT, auto, or local to start one here."
    )
    assume_independent: bool = setting(
        False, "Go on even if the run's episodes no longer replay; this is recorded."
    )
