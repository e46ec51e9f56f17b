"""Observations with entries that are pure noise."""

from typing import Any

import gym
import numpy as np

BLOCK = 64  # steps whose noise is drawn at once


class Distractors(gym.ObservationWrapper):
    """Appends `factor` × D independent N(0, 1) entries to a Box observation of D entries.

    The noise follows the episode's seed, and leaves the environment's own draws as they are.
    """

    def __init__(self, env: gym.Env, factor: int) -> None:
        super().__init__(env)
        self.undistracted_space = space = env.observation_space
        if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
            raise ValueError(f"distractors need a flat Box observation, not {space}")
        unbounded = np.full(factor * space.shape[0], np.inf, np.float32)
        self.observation_space = gym.spaces.Box(
            np.r_[space.low, -unbounded], np.r_[space.high, unbounded], dtype=np.float32
        )
        self._rng = np.random.default_rng()
        self._rows: list[np.ndarray] = []

    def reset(self, *, seed: int | None = None, **options: Any) -> Any:
        if seed is not None:
            self._rng, self._rows = np.random.default_rng([seed, 1]), []
        return super().reset(seed=seed, **options)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        if not self._rows:
            shape = (BLOCK, *self.observation_space.shape)
            self._rows = list(self._rng.standard_normal(shape, np.float32))
        row = self._rows.pop()
        row[: len(observation)] = observation
        return row


def make(env_name: str, factor: int, **kwargs: Any) -> gym.Env:
    return Distractors(gym.make(env_name, **kwargs).unwrapped, factor)
