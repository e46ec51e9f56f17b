"""An environment, its labels and a teacher that fit each other, with a budget of steps."""

import dataclasses
from pathlib import Path

from policies.spaces.policy import Policy
from reinforcement_learning.labelling.labels import Labels
from reinforcement_learning.pool import EnvPool
from verification.logic.formulas import Property

SECONDS_A_CALL = 4e-4  # of the driver and a policy, beside the environment's own
FULL_BATCH = 100  # instances, past which a call serves no more steps on average


@dataclasses.dataclass(frozen=True)
class Task:
    pool: EnvPool
    teacher: Policy
    teacher_file: Path | None  # None for Python code
    teacher_hash: str
    properties: tuple[Property, ...]
    budget: int  # of environment steps
    observation_names: str = ""  # as the flag gives them
    shield: Path | None = None  # the saved shield that `teacher` acts through
    default_budget: int | None = None  # the budget, unless --max_env_steps gives one
    teacher_seconds: float = 0.0  # of a step of the teacher in the simulator, if that was measured

    @property
    def labels(self) -> Labels:
        return self.pool.labels

    @property
    def seconds_a_step(self) -> float:
        """As measured so far."""
        calling = SECONDS_A_CALL / min(self.pool.settings.num_envs, FULL_BATCH)
        return max(self.pool.seconds_a_step + calling, self.teacher_seconds)

    def affordable(self, wanted: int, length: float, share: float) -> int:
        """How many of `wanted` episodes of this length fit `share` of the budget that is left."""
        return min(wanted, max(2, int(share * (self.budget - self.pool.steps_taken) / length)))
