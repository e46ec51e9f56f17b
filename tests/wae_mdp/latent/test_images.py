"""Images in any layout are convolved, kept as shared frames, and played in small batches."""

import dataclasses

import gym
import numpy as np
import pytest
import tensorflow as tf
from gym import spaces

from policies.spaces.observations import ObservationLayout
from reinforcement_learning.labelling.labels import Labels
from tests.toy_tasks import QUICK
from wae_mdp import api, train
from wae_mdp.inputs import batches
from wae_mdp.latent.images import ImageEncoder
from wae_mdp.latent.model import LatentModel
from wae_mdp.latent.policy import LatentPolicy
from wae_mdp.latent.settings import ModelSettings
from wae_mdp.pipeline import presets
from wae_mdp.pipeline.preparation import Extensions, prepare
from wae_mdp.training.checkpoint import Checkpoint
from wae_mdp.training.replay import FrameReplay
from wae_mdp.training.samples import Samples
from wae_mdp.training.trainer import Trainer

SIDE, LIMIT = 16, 6


class Dot(gym.Env):
    """Two frames show a dot. The rewarded action names its half, inverted if `swap` is positive."""

    observation_space = spaces.Dict(
        {"frames": spaces.Box(0, 255, (2, SIDE, SIDE), np.uint8), "swap": spaces.Box(-1, 1, (1,))}
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, return_info=False, options=None):
        super().reset(seed=seed)
        self.seen = {"frames": np.zeros((2, SIDE, SIDE), np.uint8)}
        return self._moved()

    def _moved(self):
        frame, (row, column) = np.zeros((SIDE, SIDE), np.uint8), self.np_random.integers(4, size=2)
        frame[4 * row : 4 * row + 4, 4 * column : 4 * column + 4] = 200
        swap = self.np_random.choice(np.float32([-0.5, 0.5]), 1)
        self.seen = {"frames": np.stack([self.seen["frames"][1], frame]), "swap": swap}
        return self.seen

    def step(self, action):
        reward = float(action == half(self.seen))
        return self._moved(), reward, False, {}


def half(observation):
    return int(observation["frames"][1, :, : SIDE // 2].any() != (observation["swap"][0] > 0))


gym.register("Dot-v0", entry_point=Dot, max_episode_steps=LIMIT)
DOT = [*QUICK, "--env_name=Dot-v0", f"--policy_path={__name__}:half", "--batch_size=16"]
DOT += ["--learning_rate=3e-3", "--fit_episodes=50", "--episodes=30", "--refine=false"]


def box(*shape, dtype=np.uint8):
    return spaces.Box(0, 255, shape, dtype)


LAYOUTS = {  # with how many frames each has
    "grey": (box(20, 24), 1),
    "channels last": (box(20, 24, 3), 1),
    "channels first": (box(3, 20, 24), 3),
    "stacked": (box(4, 56, 56, 3), 4),
    "stacked channels first": (box(2, 3, 33, 17), 2),
    "floats": (box(2, 32, 32, dtype=np.float32), 2),
    "two beside numbers": (
        spaces.Dict({"a": box(2, 16, 16), "b": box(3, dtype=np.float32), "c": box(16, 30, 3)}),
        3,
    ),
}


@pytest.mark.parametrize(("space", "frames"), LAYOUTS.values(), ids=LAYOUTS)
def test_every_number_reaches_the_code_and_comes_back_from_the_buffer(space, frames):
    layout, rng = ObservationLayout(space), np.random.default_rng(0)
    space.seed(0)
    rows = np.array([layout.flatten(space.sample()) for _ in range(5)], layout.row_dtype)
    features = tf.pad(layout.features(rows) / 255, [[0, 0], [0, frames - 1]])  # as digits would
    encoder = ImageEncoder(layout, features.shape[1], [16], 3, "tanh", rng)
    with tf.GradientTape() as tape:
        tape.watch(features)
        logits = encoder(features)
    assert tape.gradient(logits, features).numpy().any(0).all()
    assert encoder(tf.cast(features, tf.float64)).numpy() == pytest.approx(logits.numpy(), abs=1e-4)

    replay, order = FrameReplay(9, layout), np.array([0, 1, 2, 3, 4, 0, 1])
    stored, others = replay.stored(rows[order]), Samples(*[order] * len(Samples._fields))
    replay.add(others._replace(observation=stored, next_observation=stored[::-1]))
    assert len({id(part) for part in stored.flat}) == 5 * (frames + bool(layout.packing))
    loaded = FrameReplay(9, layout)
    loaded.load(replay.arrays(), len(order))
    assert replay.arrays()[-2].nbytes == 5 * layout.row_bytes
    taken = loaded.take(np.arange(7)[None])
    assert np.array_equal(taken.observation[0], rows[order])
    assert np.array_equal(taken.next_observation[0], rows[order[::-1]])


@pytest.mark.parametrize(("value", "digits"), [(6, [0, 4, 4, 0]), (22, [0, 0, 0, 0])])
def test_a_small_grid_is_read_by_its_digits_unless_it_holds_pixels(value, digits):
    task = prepare(presets.parse(DOT), Extensions())
    layout, rng = ObservationLayout(box(5, 5)), np.random.default_rng(0)
    model = LatentModel(ModelSettings(), layout, task.pool.actions, Labels({}, layout), rng)
    rows = np.uint8([[0] * 25, [value] * 25])
    model._fit_feature_scale(rows, rows)
    empty, full = model.features(rows).numpy()
    assert (full - empty)[::25] == pytest.approx([2, *digits], abs=1e-4)
    assert LatentPolicy(model, greedy=True).describe([2]).shape == (1, 25)


def test_a_rule_on_pixels_is_distilled_and_saved(tmp_path):
    assert train.main([*DOT, f"--save_dir={tmp_path}"]) == 0
    run = api.load(tmp_path)
    assert run.certificate["quantities"]["agreement"]["estimate"] > 0.95
    assert any(variable.shape.rank == 4 for variable in run.policy().model_variables)


def test_large_episodes_stop_once_they_have_taken_their_steps(monkeypatch):
    task = prepare(presets.parse(DOT), Extensions())
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", 3 * LIMIT * task.pool.observations.row_bytes)
    played = batches.play_within(task.pool, task.teacher, np.arange(20), 4 * LIMIT)
    assert played.seeds.tolist() == list(range(6))


def test_a_model_without_convolutions_is_restored_without_them(tmp_path):
    settings, checkpoint = presets.parse(DOT), Checkpoint(tmp_path / "checkpoint.npz")
    task, rest = prepare(settings, Extensions()), (settings.objective, settings.training)
    dense = dataclasses.replace(settings.model, plain_images=True)
    old, new = (Trainer(task, 1, (model, *rest), checkpoint) for model in (dense, settings.model))
    old.progress.plain_images = True
    old._save()
    new.restore(checkpoint)
    assert not isinstance(new.policy.model.encoder, ImageEncoder)
