"""Small environments with a known chance of a rare failure, and awkward ways to hold a state."""

import ctypes
import threading

import gym
import numpy as np
from scipy import stats

LIMIT, RISE = 16, 0.2


def floods(top, steps=LIMIT, rise=RISE):
    """The chance that the tide reaches `top` within so many steps."""
    chain = np.zeros((top + 1, top + 1))
    for level in range(top):
        chain[level, level + 1] += rise
        chain[level, max(level - 1, 0)] += 1 - rise
    chain[top, top] = 1
    return np.linalg.matrix_power(chain, steps)[0, top]


class Tide(gym.Env):
    """A level that rises by chance or with the action 1, and else falls. `kind` is its quirk."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, top=8, rise=RISE, kind="plain"):
        self.top, self.rise, self.kind = top, rise, kind
        self.lock = threading.Lock() if kind == "locked" else None
        outside = {}
        self.outside = lambda: outside  # which a copy shares with its original

    def reset(self, *, seed=None, return_info=False, options=None):
        super().reset(seed=None if self.kind == "unseeded" else seed)
        self.level, self.hidden = 0, seed
        self.outside().update(level=0, owner=id(self))
        self.weather = np.random.default_rng(0 if self.kind == "scripted" else [seed, 1])
        if self.kind == "global":
            np.random.seed(seed)
        return self._observe()

    def step(self, action):
        outside = self.outside()
        if self.kind == "shared":
            self.level = outside["level"]
        is_wrong = self.kind == "late" and self.level > 4 and outside["owner"] != id(self)
        rises = self._draw() < self.rise or action == 1 or is_wrong
        self.level = outside["level"] = self.level + 1 if rises else max(self.level - 1, 0)
        return self._observe(), 0.0, self.level >= self.top, {}

    def _draw(self):
        if self.kind == "hidden":
            self.hidden = ctypes.c_uint64(self.hidden * 6364136223846793005 + 1).value
            return self.hidden / 2**64
        own = {"global": np.random, "scripted": self.weather, "second": self.weather}
        return own.get(self.kind, self.np_random).random()

    def _observe(self):
        noise = 0 if self.kind == "hidden" else self.np_random.random()
        return np.array([self.level, noise], np.float32)


def calm(_):
    return 0


def restless(_):
    return int(np.random.random() < RISE)


class Counter:
    """It raises the tide at its second and third step."""

    def __init__(self):
        self.steps = 0

    def __call__(self, _):
        self.steps += 1
        return int(self.steps in (2, 3))


class Throw(gym.Env):
    """All chance is in the start. It fails if the two numbers add up to more than `reach`."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, reach=4.4, noisy=False):
        self.reach, self.noisy = reach, noisy

    def reset(self, *, seed=None, return_info=False, options=None):
        super().reset(seed=seed)
        self.speeds, self.place = self.np_random.normal(size=2), 0.0
        return self._observe()

    def step(self, action):
        self.place += self.speeds.sum() / LIMIT
        return self._observe(), 0.0, bool(self.place > self.reach), {}

    def _observe(self):
        noise = self.np_random.random() if self.noisy else 0
        return np.array([*self.speeds, self.place, noise], np.float32)


def overshoots(reach=4.4):
    return stats.norm.sf(reach / 2**0.5)


gym.register("Tide-v0", entry_point=Tide, max_episode_steps=LIMIT)
gym.register("Throw-v0", entry_point=Throw, max_episode_steps=LIMIT)
