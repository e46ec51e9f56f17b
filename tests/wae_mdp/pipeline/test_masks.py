"""Action masks and text, from the simulator to the saved policy."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tf_agents.trajectories import time_step

from policies.spaces.actions import ActionLayout
from reinforcement_learning import rollout
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.settings import EnvSettings
from wae_mdp import api
from wae_support.errors import InputError

ORDERS = ("pass red to blue", "pass blue to red")


class Doors(gymnasium.Env):
    """The order names door 0 or 1. Any one door may be locked, and trying it is a fault.

    A quarter of the episodes are called off at step 2, and the others end on its own clock.
    """

    observation_space = spaces.Dict({"order": spaces.Text(20), 0: spaces.Box(0, 1, (1,))})
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        assert self.open[action], "locked"
        self.time, reward = self.time + 1, float(action == self.door)
        over = self.time == 4 or (self.time == 2 and self.np_random.random() < 0.25)
        return self.observe(), reward, False, over, {}

    def observe(self):
        self.door, self.open = (
            self.np_random.integers(2),
            np.arange(3) != self.np_random.integers(3),
        )
        return {"order": ORDERS[self.door], 0: np.float32([self.time / 4])}

    def action_masks(self):
        return self.open


def porter(observation, action_mask):
    door = ORDERS.index(observation["order"])
    return door if action_mask[door] else 2


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    quick = {"max_steps": 400, "cycle_steps": 400, "round_steps": 400, "initial_transitions": 500}
    asked = ['P=? [F "truncated"]', 'P=? [F "timeout"]', 'P=? ["red"]', "R=? [C]", "Rmin=? [C]"]
    folder = tmp_path_factory.mktemp("doors")
    labels = {"red": '"to red" in obs["order"]'}
    sizes = {"episodes": 300, "fit_episodes": 400, "eval_episodes": 32}
    run = api.distil(
        Doors, folder, teacher=porter, labels=labels, properties=asked, quiet=True, **quick, **sizes
    )
    return folder, run


def test_the_models_and_the_episodes_give_the_known_answers(run):
    certificate = run[1].certificate
    for claim, exact in zip(certificate["claims"], [0.25, 0.75, 0.5, 3.5 * 2 / 3], strict=False):
        for model, real in (("value", "real"), ("teacher_value", "teacher")):
            assert claim[real]["lower"] <= exact <= claim[real]["upper"], claim
            assert claim[model]["lower"] == pytest.approx(exact, rel=0.2), claim
    assert certificate["quantities"]["agreement"]["estimate"] == 1
    assert certificate["terms"]["horizon"] == 4


def test_a_scheduler_that_seeks_the_worst_takes_no_forbidden_action(run):
    later = api.certify(run[0], env=Doors, teacher=porter, max_episodes=320, workers=1, quiet=True)
    (scheduler,) = later.certificate["schedulers"]
    assert later.certificate["episodes"][scheduler] > 0


def test_the_saved_policy_and_model_take_text_and_a_mask(run):
    policy, model = (tf.saved_model.load(str(run[0] / name)) for name in ("policy", "model"))
    observed = {"order": tf.constant(ORDERS * 2), "0": tf.zeros([4, 1])}
    masks = tf.constant([[1, 1, 0], [1, 1, 0], [0, 1, 1], [1, 0, 1]]) > 0
    given = time_step.restart({"observation": observed, "action_mask": masks}, 4)
    assert policy.action(given).action.numpy().tolist() == [0, 1, 2, 2]
    masks = tf.cast(masks, tf.float32)
    state = model.signatures["encode"](**observed, action_mask=masks)["state"]
    first = tf.zeros(4, tf.int64)
    taken = model.signatures["decode"](state=state, latent_action=first, action_mask=masks)
    assert taken["action"].numpy().tolist() == [0, 0, 2, 0]


def test_masks_of_several_levers():
    layout = ActionLayout(spaces.MultiDiscrete([2, 4], start=[0, -1]))
    masks = layout.stack_masks([[0, 1, 1, 0, 0, 1], [1, 0, 0, 0, 0, 0], None])
    drawn = layout.uniform(np.random.default_rng(0).random(99), masks[[0] * 99])
    assert np.unique(drawn, axis=0).tolist() == [[1, -1], [1, 2]]
    taken = layout.allowed(tf.constant([[0, 1]] * 3), tf.constant(masks), None)
    assert taken.numpy().tolist() == [[1, 2], [0, 1], [0, 1]]
    with pytest.raises(InputError, match="must be 6 truth values"):
        layout.stack_masks([np.ones(2)])


def test_rows_have_a_mask_only_if_the_teacher_uses_it():
    pool = EnvPool(EnvSettings(factory=Doors, max_episode_steps=4))
    assert pool.observations.masks(np.zeros((1, pool.observations.size))) is None
    pool.use_masks()
    steps = rollout.play(pool, rollout.uniform(pool), np.arange(50)).steps
    assert set(steps.action) == {0, 1, 2} and pool.findings == {"action_masks": True}
