import json

import gym
import numpy as np
import pytest
import tensorflow as tf

from reinforcement_learning import rollout
from reinforcement_learning.simulation.seeds import Purpose, episode_seeds
from tests import toy_tasks
from wae_mdp import api

LENGTH = 8


class Ledge(gym.Env):
    """Gusts push a walker, who falls past ±3. The observation has a key that `watch` has too."""

    observation_space = gym.spaces.Dict(
        camera=gym.spaces.Box(0, 255, (6, 6, 1), np.uint8), step=gym.spaces.Box(-9, 9, (2,))
    )
    action_space = gym.spaces.Discrete(1)

    def reset(self, *, seed=None, return_info=False, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.observe()

    def step(self, action):
        self.place += self.np_random.integers(-1, 2)
        return self.observe(), 1.0, abs(self.place) >= 3, {}

    def observe(self):
        numbers = np.float32([self.place, self.np_random.random()])
        return {"camera": np.full((6, 6, 1), 100, np.uint8), "step": numbers}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The run, and the seeds of each call that played episodes."""
    flags = dict(flag[2:].split("=") for flag in toy_tasks.QUICK[1:]) | {"max_steps": 100}
    played, play = [], rollout.play
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rollout, "play", lambda *x, **k: played.append(x[2]) or play(*x, **k))
        run = api.distil(
            Ledge,
            tmp_path_factory.mktemp("ledge") / "run",
            teacher=lambda _: 0,
            labels={"fell": "abs(place) >= 3"},
            properties=['P<=0.3 [F "fell"]'],
            observation_names="place,<i>noise</i>",
            **flags | {"max_episode_steps": LENGTH, "fit_episodes": 600, "episodes": 100},
            deployed="teacher",
            alarm_recall=0.8,
            quiet=True,
        )
    return run, played


@pytest.fixture(scope="module")
def watch(made):
    saved = tf.saved_model.load(str(made[0].path / "monitor"))

    def call(places, steps, noise=0.5, light=100):
        places, steps, noise = np.broadcast_arrays(np.atleast_1d(places), steps, noise)
        outputs = saved.signatures["watch"](
            camera=tf.fill([len(places), 6, 6, 1], float(light)),
            step_=tf.constant(np.column_stack([places, noise]), tf.float32),
            step=tf.constant(steps, tf.int64),
        )
        return {name: value.numpy() for name, value in outputs.items()}

    return call


def test_the_saved_monitor_gives_the_known_risk(watch):
    assert watch([0, 1, -2, 2, 3], LENGTH - 1)["risk"] == pytest.approx(
        [0, 0, 1 / 3, 1 / 3, 1], abs=0.1
    )


def test_the_certificate_counts_what_the_saved_monitor_does_on_held_out_episodes(made, watch):
    env, leads, failed = Ledge(), [], []
    count = made[0].certificate["episodes"]["teacher"]
    for seed in episode_seeds(1, Purpose.HELD_OUT, count).tolist():
        seen, done = [env.reset(seed=seed)["step"]], False
        while not done and len(seen) <= LENGTH:
            observation, _, done, _ = env.step(0)
            seen.append(observation["step"])
        places, noise = np.transpose(seen[:-1])
        alarms = watch(places, np.arange(len(places)), noise)["alarm"]
        leads.append(alarms.any() * (len(alarms) - alarms.argmax()))
        failed.append(done)
    leads, failed, monitor = np.array(leads), np.array(failed), made[0].certificate["monitor"]
    assert monitor["caught"]["estimate"] == np.mean(leads[failed] > 0) >= 0.7
    assert monitor["false_alarms"]["estimate"] == np.mean(leads[:100][~failed[:100]] > 0) < 0.6
    assert made[0].certificate["failure"]["later_failures"] == failed[100:].sum() > 0
    assert monitor["lead_time"]["estimate"] == np.median(leads[failed & (leads > 0)])
    assert 0.8 <= monitor["promised"] < 0.82 and monitor["unfamiliar"]["estimate"] < 0.05


def test_the_episodes_that_calibrate_are_played_for_nothing_else(made):
    run, played = made
    own = episode_seeds(
        1, Purpose.CALIBRATE, run.certificate["monitor"]["calibrated_on"]["episodes"]
    )
    assert [seeds.tolist() for seeds in played if np.isin(seeds, own).any()] == [own.tolist()]


def test_what_was_not_certified_is_unfamiliar(watch):
    assert not watch(1, 3)["unfamiliar"][0]
    strange = watch(1, 3, noise=30), watch(1, 3, light=0), watch(1, LENGTH + 1), watch(np.nan, 3)
    assert all(outputs["unfamiliar"][0] for outputs in strange) and strange[-1]["alarm"][0]


def test_rules_and_paths_are_in_the_users_terms(made):
    run, page = made[0], (made[0].path / "report.html").read_text()
    assert json.loads((run.path / "certificate.json").read_text())["rules"][0]["rule"] == (
        "abs(place) >= 2"
    )
    assert "abs(place) &gt;= 2" in page and 'aria-label="place against step"' in page
    assert "<i>" not in page and "&lt;i&gt;noise" in page
    assert "<td>place " in page and "<td>state " not in page
