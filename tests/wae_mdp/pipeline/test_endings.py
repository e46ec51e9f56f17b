"""Early truncation, and environments that keep their own clock."""

import functools
import types

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit

from reinforcement_learning import rollout
from reinforcement_learning.labelling.labels import Labels
from reinforcement_learning.settings import EnvSettings
from reinforcement_learning.simulation.probing import find_horizon
from reinforcement_learning.simulation.vector_pool import make_pool
from tests.kiln_tasks import Kiln
from tests.verification import latent_models
from verification import monitor
from verification.checker import check
from verification.logic.parser import parse
from wae_mdp.abstraction.enumeration import with_truncation
from wae_mdp.certification.admission import clock_notes
from wae_mdp.inputs.traces import make_traces
from wae_support.errors import InputError

ENDINGS = ("terminated", "truncated", "timeout")


class Aborted(Kiln):
    """A flawed load cracks at step 2. Of the others, a share is taken out at step 3."""

    def __init__(self, share=0.25, clock=None):
        super().__init__()
        self.share, self.clock = share, clock

    def step(self, action):
        gauges, reward, cracked, _, info = super().step(action)
        aborted = self.time == 3 and self.np_random.random() < self.share
        return gauges, reward, cracked, aborted or self.time == self.clock, info


def wait(rows, context):
    return np.zeros(len(rows), int)


def pool_of(make, limit=None, vectorized=False):
    one = (lambda: TimeLimit(make(), limit)) if limit and not vectorized else make
    factory = (lambda lanes: SyncVectorEnv([one] * lanes)) if vectorized else one
    given = limit if vectorized else None
    pool = make_pool(EnvSettings(factory=factory, vectorized=vectorized, max_episode_steps=given))
    find_horizon(pool, wait)
    return pool


def shares(pool, count=600):
    traces = make_traces(rollout.play(pool, wait, np.arange(count)), ())
    held = {end: monitor.evaluate(parse(f'P=? [F "{end}"]', ()), traces) for end in ENDINGS}
    assert np.all(sum(held.values()) == 1)
    assert np.all(traces.lengths == np.dot([2, 3, pool.horizon], list(held.values())))
    return [values.mean() for values in held.values()]


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(
    ("clock", "limit", "horizon"), [(None, 5, 5), (7, None, 7), (7, 7, 7), (7, 5, 5)]
)
def test_each_episode_has_one_of_three_endings(clock, limit, horizon, vectorized):
    pool = pool_of(functools.partial(Aborted, clock=clock), limit, vectorized)
    assert pool.horizon == horizon and pool.steps_taken == 0
    assert shares(pool) == pytest.approx([0.2, 0.2, 0.6], abs=0.06)


def test_an_own_clock_undercuts_the_registered_limit_and_frequent_truncation_does_not():
    assert pool_of(functools.partial(Aborted, clock=7), 1000).findings == {"own_clock": True}
    assert pool_of(functools.partial(Aborted, share=0.8), 5).horizon == 5


def test_an_episode_that_outlasts_the_found_limit_is_refused_also_in_a_later_command():
    class Late(Aborted):
        def reset(self, *, seed=None, options=None):
            self.share, self.risk = float(seed != 7), 0
            return super().reset(seed=seed)

    pool = pool_of(Late, 50)
    later = make_pool(EnvSettings(factory=Late, max_episode_steps=pool.horizon))
    later.recall(pool.findings)
    for each in (pool, later):
        with pytest.raises(InputError, match=r"seed 7 goes on past step 3.*--max_episode_steps"):
            rollout.play(each, wait, np.arange(9))


def test_episodes_that_only_terminate_show_no_time_limit(monkeypatch):
    monkeypatch.setattr("reinforcement_learning.simulation.probing.MANY_STEPS", 100)
    with pytest.raises(InputError, match="no time limit"):
        pool_of(lambda: Kiln(risk=1))


def test_a_runs_own_label_hides_the_built_in_one():
    pool = pool_of(Aborted, 5)
    pool.labels = Labels({"truncated": 'info["cracked"]'}, pool.observations)
    traces = make_traces(rollout.play(pool, wait, np.arange(50)), pool.labels.names)
    held = monitor.evaluate(parse('P=? [F "truncated"]', ["truncated"]), traces)
    assert traces.truncated.any() and np.array_equal(held, traces.terminated)


def test_the_network_model_truncates_as_often_as_the_episodes():
    steps = types.SimpleNamespace(terminated=np.zeros(4, bool), truncated=np.arange(4) == 3)
    episodes = types.SimpleNamespace(steps=steps)
    sample = types.SimpleNamespace(episodes=episodes, codes=np.zeros(5, int), sources=np.arange(4))
    mdp = with_truncation(latent_models.looping(horizon=3), sample)
    values = [check(mdp, parse(f'P=? [F "{end}"]', ())).upper for end in ENDINGS]
    assert values == pytest.approx([0, 1 - 0.75**3, 0.75**3])


@pytest.mark.parametrize(("clock", "notes"), [(None, 0), (3, 1)])
def test_a_note_says_if_a_time_limit_may_have_been_missed(clock, notes):
    pool = make_pool(EnvSettings(factory=lambda: Aborted(clock=clock), max_episode_steps=5))
    traces = make_traces(rollout.play(pool, wait, np.arange(50)), ())
    evidence = types.SimpleNamespace(
        policies=["teacher"], read=lambda _, readers: [read(traces) for read in readers.values()]
    )
    found = clock_notes(evidence, types.SimpleNamespace(pool=pool))
    assert sum("--max_episode_steps=3" in note for note in found) == notes
