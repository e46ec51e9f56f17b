"""Spaces, versions of gym and layouts of files that users bring, from the flags to a verdict."""

import gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from policies.formats.binding import to_actions
from policies.spaces.actions import ActionLayout
from policies.spaces.observations import ObservationLayout
from reinforcement_learning import rollout
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.settings import EnvSettings
from tests.kiln_tasks import Kiln
from wae_mdp import api
from wae_mdp.pipeline import presets
from wae_support.errors import InputError


class Valves(Kiln):
    """It cracks unless the first valve follows the first gauge, and the second stays at −1."""

    action_space = spaces.MultiDiscrete([2, 3], start=[0, -1])

    def gauges(self):
        self.seen = np.float32([self.np_random.integers(2), self.np_random.random()])
        return self.seen

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step(int(tuple(action) != (self.seen[0], -1)))


def test_a_latent_policy_learns_multi_discrete_actions(tmp_path):
    quick = {"max_steps": 600, "cycle_steps": 600, "round_steps": 600, "refit_steps": 0}
    run = api.distil(
        lambda: Valves(risk=0),
        tmp_path,
        teacher=lambda seen: [seen[0], -1],
        properties=['P<=0.05 [F "terminated"]'],
        max_episode_steps=4,
        episodes=200,
        fit_episodes=100,
        quiet=True,
        **quick,
    )
    assert run.exit_status == 0 and run.certificate["quantities"]["agreement"]["estimate"] == 1


@pytest.mark.parametrize(
    ("space", "every", "wrong"),
    [
        (spaces.Discrete(3, start=-1), 3, [2]),
        (spaces.MultiBinary(2), 4, [0, 2]),
        (spaces.MultiDiscrete([2, 3]), 6, [2, 0]),
    ],
)
def test_categorical_actions_cover_their_space_and_are_never_clipped(space, every, wrong):
    layout = ActionLayout(space)
    drawn = layout.uniform(np.random.default_rng(0).random(200))
    assert all(map(space.contains, drawn)) and len(np.unique(drawn, axis=0)) == every
    assert np.array_equal(to_actions(drawn.reshape(200, -1), layout), drawn)
    with pytest.raises(InputError, match="chose action"):
        to_actions(np.array([wrong]), layout)


def test_a_large_discrete_observation_has_few_features_that_lose_nothing():
    layout = ObservationLayout(spaces.Discrete(1_000_000, start=-5))
    rows = tf.constant([[-5.0], [0.0], [999_994.0]])
    assert layout.features(rows).shape == (3, 20)
    assert np.array_equal(layout.nearest(layout.features(rows)), rows)


class Dice21(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1000), gym.spaces.Discrete(2)

    def seed(self, seed=None):
        self.face = seed

    def reset(self, **kwargs):
        return self.face

    def step(self, action):
        return self.face, 1.0, True, {}


class Dice26(Dice21):
    def reset(self, *, seed=None, options=None):
        self.face = seed
        return seed, {}

    def step(self, action):
        return self.face, 1.0, True, False, {}


@pytest.mark.parametrize("kind", [Dice21, Dice26])
def test_other_versions_of_gym_get_their_seed(kind):
    gym.register(name := f"{kind.__name__}-v0", entry_point=kind, max_episode_steps=3)
    pool = EnvPool(EnvSettings(name))
    played = rollout.play(pool, rollout.uniform(pool), np.array([7, 8]))
    assert played.steps.observation.tolist() == [[7], [8]] and played.terminated.all()


@pytest.mark.parametrize("suite", ["gym", "gymnasium"])
def test_a_used_walker_plays_as_a_new_one(suite):
    def last(seeds):
        pool = EnvPool(EnvSettings("BipedalWalker-v3", env_suite=suite, max_episode_steps=150))
        played = rollout.play(pool, rollout.uniform(pool), np.array(seeds), slots=1)
        return played.between(len(seeds) - 3, len(seeds)).steps.observation

    assert np.array_equal(last([1, 2, 3, 4, 5, 6]), last([4, 5, 6]))


def test_an_id_may_name_its_module():
    env = presets.parse(["--env_name=tests.kiln_tasks:Kiln-v0"]).env
    assert (env.env_name, env.import_modules) == ("Kiln-v0", ("tests.kiln_tasks",))
