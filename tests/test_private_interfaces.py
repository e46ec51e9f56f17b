"""Each private part of a library that we use. A test here fails when its part moves."""

import gym
import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gym.envs.box2d.lunar_lander import LunarLander

from policies.formats.saved_models import fast_call
from reinforcement_learning.simulation.adapters import without_time_limit
from reinforcement_learning.tasks import box2d


@pytest.mark.parametrize("library", [gym, gymnasium])
def test_a_time_limit_wrapper_gives_its_limit(library):
    assert (
        without_time_limit(
            library.make(
                "CartPole-v1",
            )
        )[0]
        == 500
    )


def test_a_session_makes_a_callable():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        given = tf.compat.v1.placeholder(tf.float32, [None])
        assert fast_call(session, [given.name], [(2 * given).name])(np.float32([3]))[0] == 6


def test_the_lander_still_calls_the_methods_that_are_replaced():
    box2d.drop_exhaust(lander := LunarLander())
    box2d.renew_world(lander)
    lander.reset(seed=0)
    world = lander.world
    lander.step(2)
    assert not lander.particles
    lander.reset(seed=0)
    assert lander.world is not world
