"""Frames, text and keys in flat rows."""

from copy import deepcopy

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from policies.spaces.observations import ObservationLayout
from reinforcement_learning import rollout
from reinforcement_learning.labelling.labels import Labels
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.settings import EnvSettings
from wae_support.errors import InputError

FRAMES = spaces.Box(0, 255, (4, 12, 10, 3), np.uint8)
ORDERS = ["put red on blue", "put blue on red", "put red", "", "größe 🚀", "put red on blu"]


class Camera(gymnasium.Env):
    """Its episodes are a function of the seed, and of unlike lengths."""

    action_space = spaces.Discrete(2)

    def __init__(self, beside):
        self.observation_space = deepcopy(spaces.Dict({"a": beside, "frames": FRAMES, "z": beside}))

    def reset(self, *, seed=None, options=None):
        self.left = seed
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.left -= 1
        return self.observation_space.sample(), 0.0, not self.left, False, {}


@pytest.mark.parametrize(
    ("beside", "more_bytes"),
    [(spaces.Discrete(4), 1), (spaces.Text(5), 384), (spaces.Box(-9, 9, (3,)), 12)],
)
def test_an_episode_keeps_each_frame_once_as_bytes_and_loses_nothing(beside, more_bytes):
    pool = EnvPool(EnvSettings(factory=lambda: Camera(beside), max_episode_steps=9))
    seeds, env, expected = np.array([3, 1, 5, 2]), Camera(beside), []
    for seed in seeds.tolist():
        expected += [env.reset(seed=seed)[0], *(env.step(0)[0] for _ in range(seed))]
    played = rollout.play(pool, rollout.uniform(pool), seeds, slots=3)
    played = played.between(0, 1).join(played.between(1, 4))
    rows, layout = played.observations(), pool.observations
    assert getattr(rows, "packed", rows).nbytes == len(expected) * (1440 + 2 * more_bytes)
    np.testing.assert_equal(layout.unflatten(np.asarray(rows)), expected)
    assert np.array_equal(played.steps.next_observation, rows[played.sources + 1])
    steps = rollout.perturbed(pool, rollout.uniform(pool), seeds, 0.5)
    assert len(steps.rows) == len(expected) + 1 and not steps.observation[steps.reset].any()


def test_a_frame_that_holds_no_bytes_is_not_rounded():
    layout = ObservationLayout(FRAMES)
    assert layout.flatten(np.full(FRAMES.shape, 200)).dtype == np.uint8
    for wrong in (0.5, 300):
        with pytest.raises(ValueError, match="byte"):
            layout.flatten(np.full(FRAMES.shape, wrong))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((9, 8), (0, 1)),
        ((9, 8, 3), (0, 1, 2)),
        ((4, 9, 8), (1, 2, 0)),
        ((4, 9, 8, 3), (1, 2, 0, 3)),
    ],
)
def test_stacked_frames_become_channels(shape, axes):
    (leaf,) = ObservationLayout(spaces.Box(0, 255, shape, np.uint8)).leaves
    frames = np.random.default_rng(0).integers(256, size=shape)
    image = leaf.image(tf.constant(frames.reshape(1, -1)))[0]
    assert np.array_equal(image, frames.transpose(axes).reshape(9, 8, -1))


@pytest.fixture(scope="module")
def worded():
    space = spaces.Dict({"pair": spaces.Tuple([spaces.Text(20), spaces.Discrete(2)]), 7: FRAMES})
    layout = ObservationLayout(space)
    raws = [{"pair": (text, 1), 7: np.ones(FRAMES.shape, np.uint8)} for text in ORDERS]
    return layout, raws, layout.join(layout.parts(raws))


def test_texts_come_back_whole_and_differ_in_their_features(worded):
    layout, raws, rows = worded
    np.testing.assert_equal(layout.unflatten(rows), raws)
    assert len(np.unique(layout.features(rows), axis=0)) == len(ORDERS)
    inputs = [tf.constant(array) for array in layout.inputs(rows).values()]
    assert np.array_equal(layout.flatten_tensors(inputs), rows)
    with pytest.raises(InputError, match="300 bytes"):
        layout.flatten(raws[0] | {"pair": ("x" * 300, 0)})


@pytest.mark.parametrize(
    "condition",
    [
        'obs["pair"][0] == "put red"',
        '"" != obs["pair"][0]',
        '"on blue" in obs["pair"][0] and obs[7][0][0][0][0] > 0',
        '"ß" not in obs["pair"][0]',
        'obs["pair"][0] in ("größe 🚀", "put")',
    ],
)
def test_labels_compare_text_as_python_does(worded, condition):
    layout, raws, rows = worded
    labels, expected = Labels({"a": condition}, layout), [eval(condition, {"obs": x}) for x in raws]
    assert labels.evaluate(layout.parts(raws), None, [])[0][:, 0].tolist() == expected
    assert labels.of_states(rows)[:, 0].numpy().tolist() == expected


def test_a_label_function_sees_the_text(worded):
    layout, raws, _ = worded
    labels = Labels({"a": lambda obs: obs["pair"][0] == ORDERS[4]}, layout)
    assert np.flatnonzero(labels.evaluate(layout.parts(raws), None, [])[0]).tolist() == [4]


@pytest.mark.parametrize("wrong", ['obs["pair"][0] > 1', 'obs["pair"][1] == "red"'])
def test_text_and_numbers_are_not_compared(worded, wrong):
    with pytest.raises(InputError, match="text"):
        Labels({"a": wrong}, worded[0])
