"""The state of a training run, beside its arrays."""

import dataclasses
import math


@dataclasses.dataclass
class Progress:
    """Where training stands. With the arrays of the checkpoint, it decides all that follows."""

    teacher_hash: str
    step: int = 0
    episodes: int = 0  # collected so far
    collected: int = 0  # transitions
    environment_steps: int = 0
    length: float = 0  # of recently collected episodes
    teacher_length: float = 0
    teacher_return: float = 0
    random_return: float = 0
    eval_episodes: int = 0
    best_step: int = 0
    best_return: float = -math.inf
    best_length: float = 0
    best_shortfalls: list[str] = dataclasses.field(default_factory=list)
    growths: int = 0  # how often the code has grown
    best_growths: int = 0
    plain_images: bool = False  # as in `ModelSettings`
    done: bool = False
    seconds: float = 0
    seconds_a_step: float = 0  # of the environment
    teacher_returns: list[float] = dataclasses.field(default_factory=list)  # of each episode
    teacher_measures: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # the same
    seeding_faults: list[str] = dataclasses.field(default_factory=list)
    history: list[dict] = dataclasses.field(default_factory=list)

    @property
    def return_gap(self) -> float:
        """Between the uniformly random policy and the teacher."""
        return abs(self.teacher_return - self.random_return)

    @property
    def recovered(self) -> float | None:
        """The best evaluation so far, normalised: random play is 0 and the teacher 1."""
        returns = [point["return"] for point in self.history if "return" in point]
        if not returns:
            return None
        return 1 + (max(returns) - self.teacher_return) / (self.return_gap or 1)
