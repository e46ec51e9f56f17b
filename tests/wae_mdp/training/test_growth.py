"""A latent policy that stays behind gets a longer code, and every later stage takes it."""

import json

import numpy as np
import pytest

from reinforcement_learning import rollout
from tests.toy_tasks import LADDER, QUICK
from wae_mdp import api, train
from wae_mdp.pipeline import presets, resuming
from wae_mdp.pipeline.preparation import Extensions, prepare
from wae_mdp.training import growth, shortfalls
from wae_mdp.training.building import latent_policy
from wae_mdp.training.checkpoint import Checkpoint
from wae_mdp.training.trainer import Trainer

UNSIZED = [flag for flag in QUICK if not flag.startswith("--latent_size")]
DRIFT = [*UNSIZED, "--env_name=Drift-v0", "--policy_path=tests.toy_tasks:centre"]
# So little imitation leaves the first cycle far behind.
BEHIND = [*DRIFT, "--imitation_weight=0.1", "--transition_weight=1", "--max_steps=800"]
BEHIND += ["--round_steps=400", "--fit_episodes=100", "--episodes=50", "--refine=false"]


def trainer_for(flags, folder):
    settings = presets.parse(flags)
    parts = settings.model, settings.objective, settings.training
    return Trainer(prepare(settings, Extensions()), 1, parts, Checkpoint(folder / "checkpoint.npz"))


def test_a_longer_code_starts_with_the_actions_of_the_shorter():
    settings = presets.parse([*DRIFT, "--number_of_discrete_actions=3"])
    task, policies = prepare(settings, Extensions()), []
    for growths in (0, 1):
        shape, _ = growth.grown(settings.model, settings.objective, task.labels, growths)
        policies.append(latent_policy(task, shape, "closed_form", np.random.default_rng(growths)))
    small, large = policies
    episodes = rollout.play(task.pool, small.act, np.arange(20))
    small.model.fit_scales(episodes, episodes)
    given = episodes.steps.observation, episodes.steps.context
    assert not np.allclose(large.act(*given), small.act(*given))
    growth.inherit(large.model, small.model)
    assert large.model.size > small.model.size
    assert large.act(*given) == pytest.approx(small.act(*given))


def test_a_run_that_is_stopped_as_it_grows_resumes_and_is_reused(tmp_path, monkeypatch, capsys):
    run, grow = tmp_path / "run", Trainer._grow

    def stop(trainer):
        grow(trainer)
        trainer._save()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_grow", stop)
        assert train.main([*BEHIND, f"--save_dir={run}"]) != 0
    assert train.main([*BEHIND, f"--save_dir={run}"]) == 0
    first, second = json.loads((run / "training.json").read_text())["training"]["history"]
    assert first["shortfalls"] == ["return"] and second["return"] > first["return"]
    assert (first["bits"], api.load(run).certificate["model"]["bits"]) == (15, 24)

    reused = trainer_for(BEHIND, tmp_path)
    reused.restore(Checkpoint(run / "checkpoint.npz"))
    reused.train(lambda _: None)
    assert reused.policy.model.size == 24
    for flag in ("--latent_size=15", "--transitions=network"):
        assert train.main([*BEHIND, flag, f"--trained={run}", f"--save_dir={tmp_path / 'b'}"]) == 2
        assert "has grown" in capsys.readouterr().err


@pytest.mark.parametrize(("flags", "sizes"), [([], [15, 24]), (["--latent_size=15"], [15, 15])])
def test_a_given_size_stays_and_a_worse_longer_code_is_dropped(flags, sizes, tmp_path, monkeypatch):
    found = iter([["return"], ["return", "early endings"]])
    monkeypatch.setattr(shortfalls, "find", lambda *_: next(found))
    monkeypatch.setattr(
        Trainer, "_update", lambda self: setattr(self.progress, "step", self.progress.step + 400)
    )
    trainer = trainer_for([*BEHIND, *flags], tmp_path)
    trainer.measure_teacher(None, lambda *_: None)
    trainer.train(lambda _: None)
    assert [point["bits"] for point in trainer.progress.history] == sizes
    assert (trainer.progress.best_step, trainer.policy.model.size) == (400, 15)


def test_the_defaults_that_the_release_recorded_are_no_difference(tmp_path):
    (tmp_path / "run.flags").write_text("--env_name=E\n--latent_size=15\n--batch_size=256\n")
    for flags, differs in (([], ""), (["--latent_size=9"], "--latent_size")):
        settings = presets.parse(["--env_name=E", *flags])
        assert resuming.difference(tmp_path, settings, lambda whole: whole) == differs


FELL, TOP = 'P<=0.05 [F "fell"]', 'P>=0.7 [F "top"]'


@pytest.mark.parametrize(
    ("latent", "teacher", "expected"),
    [
        ({}, {}, []),
        ({"return": (100, -3)}, {}, ["return"]),
        ({"return": (1, -500)}, {}, []),  # one odd episode
        ({"return": (10, -1), "early endings": (10, 1)}, {}, ["early endings"]),
        ({"return": (10, 1), "early endings": (10, 1)}, {}, []),  # it reached a goal
        ({"return": (10, -1), "early endings": (10, 1)}, {"early endings": (10, 1)}, []),
        ({FELL: (10, 1)}, {}, [FELL]),
        ({FELL: (4, 1)}, {}, []),
        ({FELL: (6, 1)}, {FELL: (5, 1)}, []),  # within the noise
        ({FELL: (30, 1)}, {FELL: (10, 1)}, []),  # the teacher breaks it too
        ({TOP: (60, 1)}, {TOP: (80, 1)}, [TOP]),
    ],
)
def test_what_counts_as_behind(latent, teacher, expected):
    def measures(changes):
        values = {name: np.zeros(100) for name in ("return", "early endings", FELL, TOP)}
        for name, (count, value) in changes.items():
            values[name][:count] = value
        return values

    task = prepare(presets.parse(LADDER), Extensions())
    assert shortfalls.find(task, measures(latent), measures(teacher), 2) == expected
