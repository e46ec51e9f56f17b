"""What a batched teacher keeps between the steps of each episode.

This also runs in the user's interpreter: Python 3.9, with numpy alone.
"""

from __future__ import annotations

import numpy as np


class Memory:
    """One array for each running episode, which is known by its seed.

    A running episode is in every call from its step 0 to its end, so only the last call is kept.
    """

    def __init__(self, initial: np.ndarray) -> None:
        self._initial = initial
        self._seeds, self._rows = np.zeros(0, np.int64), initial[None][:0]

    def recall(self, seeds: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """[B, ...] what each episode kept at its last step, or the initial value at step 0."""
        rows, running = np.repeat(self._initial[None], len(seeds), 0), steps > 0
        places = {seed: place for place, seed in enumerate(self._seeds.tolist())}
        rows[running] = self._rows[[places[seed] for seed in seeds[running].tolist()]]
        return rows

    def keep(self, seeds: np.ndarray, rows: np.ndarray) -> None:
        self._seeds, self._rows = seeds.copy(), rows
