"""Teachers that are plain functions, for three of gym's tasks."""

import functools
import types

import gym
import numpy as np


def lander(observation):
    """gym's own heuristic, for LunarLander-v2."""
    from gym.envs.box2d.lunar_lander import heuristic

    return heuristic(types.SimpleNamespace(continuous=False), observation)


def mountain_car(observation):
    """Pushes the way the car moves, for MountainCarContinuous-v0."""
    return [0.8 if observation[1] >= 0 else -0.8]


def frozen_lake(observation):
    """The optimal policy of the slippery FrozenLake-v1, at discount 0.99."""
    return _frozen_lake_policy()[observation]


@functools.cache
def _frozen_lake_policy() -> np.ndarray:
    table, values = gym.make("FrozenLake-v1").unwrapped.P, np.zeros((16, 4))
    for _ in range(500):
        best = values.max(1)
        for state, action in np.ndindex(16, 4):
            outcomes = table[state][action]
            values[state, action] = sum(p * (r + 0.99 * best[to]) for p, to, r, _ in outcomes)
    return values.argmax(1)
