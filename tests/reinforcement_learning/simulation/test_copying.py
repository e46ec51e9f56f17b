import random

import gym
import gymnasium
import numpy as np
import pytest

from reinforcement_learning.simulation.copying import copy_of, reseed


class Dice(gym.Env):
    """It draws from a generator of every kind."""

    def __init__(self):
        self.observation_space, self.action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(999)
        self.action_space.seed(0)
        self.kept = {"old": np.random.RandomState(0), "python": random.Random(0)}
        self.draw = np.random.Generator(np.random.MT19937(0)).random
        super().reset(seed=0)

    def throw(self):
        held = [self.np_random, *self.kept.values()]
        return np.array([self.action_space.sample(), self.draw(), *(g.random() for g in held)])


def test_a_copy_goes_on_alike_until_it_is_reseeded():
    first, second, third = (dice := Dice()), copy_of(dice), copy_of(dice)
    assert second.observation_space is first.observation_space
    assert np.array_equal(thrown := first.throw(), second.throw())
    assert reseed(first, 5) != reseed(third, 5)
    assert np.array_equal(again := first.throw(), third.throw())
    assert np.all(again != second.throw()) and np.all(again != thrown)


@pytest.mark.parametrize("library", [gym, gymnasium])
def test_a_wrapped_task_is_copied_in_mid_episode(library):
    env = library.make("FrozenLake8x8-v1")
    env.reset(seed=3)
    env.step(2)
    walks = [[one.step(3)[0] for _ in range(30)] for one in (copy_of(env), env)]
    assert walks[0] == walks[1] and len(set(walks[0])) > 2
