import numpy as np
import pytest

from reinforcement_learning import rollout
from reinforcement_learning.labelling.labels import Labels
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.settings import EnvSettings
from tests.toy_tasks import FALLS, LIMIT, RUNGS, SLIP
from verification.logic.parser import parse
from verification.solvers import checking
from wae_mdp.inputs.traces import make_traces
from wae_mdp.safety.counting import Visits, count
from wae_mdp.safety.failure import Failure
from wae_mdp.safety.risk import Risk
from wae_support.errors import InputError

LABELS = {"high": "obs > 2", "top": "obs == 5", "fell": 'info.get("event") == "fall"'}
CLAIMS = [
    'P<=0.1 [F "fell"]',
    'P>=0.9 [G !"fell"]',
    'P>=0.9 [F "top"]',
    'P>0.5 [F<=4 "high"]',
    'P<0.5 [F ("high" & X "fell")]',
    'P>=0.5 [G ("high" => F<=1 "terminated")]',
]


def failure(text, traces=None):
    return Failure.of(parse(text, list(LABELS)), traces)


@pytest.fixture(scope="module")
def played():
    pool = EnvPool(EnvSettings("Ladder-v0", import_modules=("tests.toy_tasks",)))
    pool.labels = Labels(LABELS, pool.observations)
    episodes = rollout.play(pool, lambda rows, _: rows[:, 0].astype(int) % 2, np.arange(3000))
    return episodes, make_traces(episodes, pool.labels.names)


@pytest.fixture(scope="module")
def counted(played):
    steps = played[0].steps
    no = np.zeros_like(steps.terminated)
    before = Visits(steps.observation[:, 0], steps.labels, no, no)
    after = Visits(steps.next_observation[:, 0], steps.next_labels, steps.terminated, no)
    return count(played[1].label_names, LIMIT, before, after, steps.step == 0)


def test_the_threshold_says_which_outcome_fails(played):
    traces = played[1]
    fell = failure(CLAIMS[0]).happened(traces)
    assert fell.mean() == pytest.approx(FALLS, abs=0.02)
    for text in (*CLAIMS[1:3], 'P=? [F "top"]', 'P=? [F "fell"]'):
        assert np.array_equal(failure(text, traces).happened(traces), fell)
    assert failure(CLAIMS[1]).limit == pytest.approx(0.1)
    assert not failure('P=? [G !"fell"]').satisfies


def test_a_threshold_is_the_declared_failure_before_a_question():
    texts = "R>=1 [C]", 'P=? [F "top"]', 'Pmax<=0.5 [F "top"]', CLAIMS[0]
    claimed = [parse(text, list(LABELS)) for text in texts]
    assert Failure.declared(claimed).prop is claimed[3]
    assert Failure.declared(claimed[:3]).prop is claimed[1]
    assert Failure.declared(claimed[:1]) is None
    with pytest.raises(InputError, match="names no failure"):
        Failure.of(claimed[0])


@pytest.mark.parametrize("text", CLAIMS)
def test_step_by_step_gives_the_outcome_of_the_whole_trace(played, text):
    traces, found = played[1], failure(text)

    def held(rows):
        return dict(zip(traces.label_names, traces.labels[rows].T, strict=True))

    memory = np.zeros(len(traces.seeds), np.int64)
    for step in range(RUNGS):
        going = traces.lengths > step
        memory[going] = found.read(memory[going], step, held(traces.firsts[going] + step))
    final = held(traces.firsts + traces.lengths)
    failed = found.finish(memory, traces.lengths, final, traces.terminated, traces.truncated)
    assert np.array_equal(failed, found.happened(traces))
    assert np.array_equal(found.has_failed(memory), failed & found.is_settled(memory))


def test_an_outcome_is_settled_when_its_label_comes(played):
    traces = played[1]
    settled = failure(CLAIMS[3]).settled_at(traces)
    assert np.array_equal(settled, np.minimum(traces.lengths, 3))


@pytest.mark.parametrize("text", CLAIMS)
def test_risk_at_each_step_is_what_the_checker_finds_for_the_rest(counted, text):
    found, states = failure(text), np.arange(len(counted.keys))
    result, risk = checking.check(counted.model, found.prop), Risk(counted.model, found)
    assert risk.at(0, states) == pytest.approx(found.chance(result.state_lower), abs=1e-9)
    assert risk.at_start == pytest.approx(found.chance(result.lower), abs=1e-9)


def test_risk_falls_with_the_rungs_and_the_steps_that_are_left(counted):
    rungs = np.arange(RUNGS)
    labels = np.column_stack([rungs > 2, rungs == 5, rungs < 0])
    states = counted.index(Visits(rungs, labels, rungs < 0, rungs < 0))
    risk = Risk(counted.model, failure(CLAIMS[0]))
    assert risk.at(rungs, states) == pytest.approx(1 - (1 - SLIP) ** (RUNGS - rungs), abs=0.02)
    assert risk.at(LIMIT - 1, states) == pytest.approx(SLIP, abs=0.015)
    assert counted.index(Visits(rungs + 9, labels, rungs < 0, rungs < 0)).max() == -1


def test_a_cell_that_was_never_left_has_the_risk_that_is_given():
    none, no = np.zeros((2, 0), bool), np.zeros(2, bool)
    before = Visits(np.array([0, 0]), none, no, no)
    after = Visits(np.array([1, 2]), none, no, truncated=np.array([True, False]))
    model = count((), 5, before, after, ~no, weights=np.array([1.0, 3.0])).model
    found = Failure.of(parse('P<=0.1 [F "truncated"]', []))
    assert Risk(model, found).at_start == pytest.approx(0.25)
    assert Risk(model, found, unknown=0.5).at_start == pytest.approx(0.625)
