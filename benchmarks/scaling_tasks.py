"""A task whose sizes can be set, and which costs little itself, so that our own time shows."""

import gym
import numpy as np


class Tank(gym.Env):
    """Keep a leaking tank half full. `sensors` noisy readings of the level follow the true one."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, sensors: int = 8) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (sensors,), np.float32)
        self._errors = np.random.default_rng(0).normal(0, 0.1, (64, sensors)).astype(np.float32)
        self._errors[:, 0] = 0

    def reset(self, *, seed: int | None = None, **_: object) -> np.ndarray:
        self._rng = np.random.default_rng(seed)
        self._level = self._rng.uniform(0.3, 0.7)
        return self._errors[0] + self._level

    def step(self, action: int) -> tuple[np.ndarray, float, bool, dict]:
        draw = self._rng.random()
        self._level += 0.1 * action - 0.1 * draw
        reading = self._errors[int(draw * 4096) % 64] + self._level
        return reading, -min(abs(self._level - 0.5), 1), False, {}


def pump(observation: np.ndarray) -> int:
    return int(observation[0] < 0.5)


gym.register("Tank-v0", entry_point=Tank, max_episode_steps=50)
