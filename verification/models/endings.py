"""How an episode ends: it terminates, the environment truncates it, or the time limit does."""

import numpy as np


class Endings:
    """For a frozen dataclass of episodes or states, whose `truncated` may be left empty."""

    terminated: np.ndarray
    truncated: np.ndarray

    def __post_init__(self) -> None:
        if not np.any(self.truncated):
            object.__setattr__(self, "truncated", np.zeros(np.shape(self.terminated), bool))

    @property
    def ended(self) -> np.ndarray:
        """By the environment, and not by the time limit. Such a state has no rows."""
        return self.terminated | self.truncated
