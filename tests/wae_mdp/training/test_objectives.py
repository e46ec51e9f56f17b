"""Each objective learns, trains every part, and handles the kinds of task that it should."""

import json
from types import SimpleNamespace

import keras  # version 3, which a program that imports TensorFlow first gets
import pytest
import tensorflow as tf

from examples import own_loss
from tests import toy_tasks
from tests.toy_tasks import QUICK
from wae_mdp import api
from wae_mdp.pipeline import presets
from wae_mdp.pipeline.preparation import Extensions, prepare
from wae_mdp.training.checkpoint import Checkpoint
from wae_mdp.training.trainer import Trainer
from wae_support.presets import FOLDER

DRIFT = [*QUICK, "--env_name=Drift-v0", "--policy_path=tests.toy_tasks:centre"]
DRIFT += ["--label=near: abs(obs[0][0][0]) < 0.2", "--latent_size=7"]
LONGER = ["--max_steps=2000", "--cycle_steps=2000", "--round_steps=1000", "--layers=32"]


def trained(flags, folder):
    settings = presets.parse(flags)
    task = prepare(settings, Extensions())
    parts = settings.model, settings.objective, settings.training
    trainer = Trainer(task, settings.seed, parts, Checkpoint(folder / "checkpoint.npz"))
    before = [variable.numpy() for variable in trainer.policy.model.trainable_variables]
    trainer.measure_teacher(None, lambda *_: None)
    trainer.train(lambda _: None)
    return settings, task, trainer, before


@pytest.mark.parametrize(
    ("flags", "share"),
    [
        (["--number_of_discrete_actions=2", "--learning_rate=3e-3"], 0.9),
        (["--objective=adversarial", "--learning_rate=3e-3", "--critic_learning_rate=3e-3",
          "--transition_weight=1", "--steady_state_weight=1", "--n_critic=2",
          "--epsilon_greedy=0.5", "--max_steps=3000", "--cycle_steps=3000"], 0.7),
        (["--objective=variational", "--learning_rate=3e-3", "--annealing_rate=2e-3"], 0.7),
    ],
    ids=["closed_form", "adversarial", "variational"],
)  # fmt: skip
def test_an_objective_trains_every_part_and_learns_continuous_actions(flags, share, tmp_path):
    _, _, trainer, before = trained([*DRIFT, *LONGER, *flags], tmp_path)
    after, progress = trainer.policy.model.trainable_variables, trainer.progress
    assert all((old != new.numpy()).any() for old, new in zip(before, after, strict=True))
    way = progress.teacher_return - progress.random_return
    assert progress.best_return > progress.random_return + share * way


def test_a_policy_that_always_times_out_gets_the_promised_answers(tmp_path):
    run = api.distil(
        toy_tasks.Ladder,
        tmp_path,
        teacher=toy_tasks.wait,
        labels={"goal": "obs == 5", "safe": lambda obs: tf.equal(obs, 0)},
        flagfile=FOLDER / "debug.flags",
        max_episode_steps=7,
        assume_independent=True,
        quiet=True,
    )
    expected = {
        'P=? [!"goal" U "reset"]': 1,
        'P=? [G "safe"]': 1,
        'P=? [F "terminated"]': 0,
        'P=? [F<=6 "timeout"]': 0,
        'P=? [F<=7 "timeout"]': 1,
        'P=? [F<=7 "reset"]': 0,
        'P=? [F<=8 ("reset" & "safe" & "timeout")]': 1,
    }
    for entry, truth in zip(api.check(run, list(expected)), expected.values(), strict=True):
        found = entry["value"]["lower"], entry["value"]["upper"], entry["real"]["estimate"]
        assert found == pytest.approx([truth] * 3, abs=1e-6)
    assert "all give one trace" in run.certificate["independence"]["overridden"][0]
    assert run.certificate["claims"][0]["real"]["method"] == "asymptotic"


def test_the_example_trains_its_own_encoder_with_its_own_loss(tmp_path, monkeypatch):
    monkeypatch.setattr(own_loss, "tf", SimpleNamespace(**vars(tf) | {"keras": keras}))
    run = own_loss.distil(tmp_path, flagfile=FOLDER / "debug.flags", quiet=True)
    history = json.loads((tmp_path / "training.json").read_text())["training"]["history"]
    assert all(point["losses"]["extra/slowness"] > 0 for point in history)
    assert run.certificate["quantities"]["agreement"]["estimate"] > 0.8
    shapes = {tuple(variable.shape) for variable in run.policy().model_variables}
    assert {(4, 32), (32, 6)} <= shapes
