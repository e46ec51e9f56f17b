"""The default budget follows the speed, here on a clock that the simulator and teacher move."""

import types

import pytest

from reinforcement_learning.settings import EnvSettings
from reinforcement_learning.simulation import probing
from tests.kiln_tasks import Kiln
from wae_mdp.pipeline import budget, resuming
from wae_mdp.pipeline.distillation import opened
from wae_mdp.pipeline.preparation import Extensions
from wae_mdp.pipeline.settings import RunSettings
from wae_mdp.storage import run_folder


@pytest.fixture
def chosen(monkeypatch, tmp_path):
    """The budget and the instances of a run in which each thing takes so many seconds."""
    clock = types.SimpleNamespace(now=0.0)

    def spend(seconds):
        clock.now += seconds + 1e-9
        return clock.now

    monkeypatch.setattr(probing, "time", types.SimpleNamespace(perf_counter=lambda: spend(0)))

    def choose(step=0, reset=0, making=0, teacher=0, given=None, **env):
        class Timed(Kiln):
            def __init__(self):
                super().__init__(risk=0)
                spend(making)

            def reset(self, **options):
                spend(reset)
                return super().reset(**options)

            def step(self, action):
                spend(step)
                return super().step(action)

        env = EnvSettings("Timed", max_episode_steps=20, factory=Timed, **env)
        settings = RunSettings(env, default_budget=given)
        with opened(tmp_path, settings, Extensions(lambda _: int(spend(teacher) < 0))) as task:
            resuming.claim(tmp_path, budget.settled(settings, task))
            assert task.pool.steps_taken == 0
            return task.budget, task.pool.settings.num_envs

    return choose


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        ({"step": 1e-5}, (4_000_000, 256)),
        ({"step": 7e-4}, (4_000_000, 256)),  # its short episodes need far fewer steps
        ({"step": 0.01}, (36_000, 4)),
        ({"teacher": 0.01}, (36_000, 4)),
        ({"step": 0.002, "reset": 0.04}, (90_000, 16)),
        ({"making": 1}, (4_000_000, 16)),
        ({"step": 0.01, "num_envs": 64}, (36_000, 64)),
        ({"num_envs": 1}, (150_000, 1)),
    ],
)
def test_a_default_run_is_cut_to_six_minutes_of_play(chosen, seconds, expected):
    assert chosen(**seconds) == pytest.approx(expected, rel=0.06)


def test_a_run_keeps_its_budget_at_another_speed(chosen, tmp_path):
    first, recorded = chosen(step=0.01), resuming.recorded_settings(tmp_path)
    assert (recorded.default_budget, recorded.env.num_envs) == first
    assert chosen(given=recorded.default_budget, num_envs=recorded.env.num_envs) == first
    run_folder.contents(tmp_path).claim(run_folder.CHECKPOINT)
    (tmp_path / run_folder.CHECKPOINT).touch()
    assert chosen(step=0) == first
