"""What a policy is to the rollout loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Context(NamedTuple):
    """Where each of B observations stands. Only the rollout loop gives the last three fields.

    A running episode is in every call from its step 0 to its end, so a policy may have memory.
    """

    seed: np.ndarray  # [B] of the episode
    step: np.ndarray  # [B]
    draw: np.ndarray  # [B] uniform on [0, 1), a function of the seed and the step
    labels: np.ndarray | None = None  # [B, L] bool
    raw: np.ndarray | None = None  # [B] objects: each observation as the environment gave it
    info: np.ndarray | None = (
        None  # [B] objects: the `info` that came with it, if the pool keeps it
    )

    def take(self, index: Any) -> Context:
        return Context(*(None if column is None else column[index] for column in self))  # type: ignore[arg-type]


# (flat observations [B, D], their context) -> B actions
Policy = Callable[[np.ndarray, Context], np.ndarray]
