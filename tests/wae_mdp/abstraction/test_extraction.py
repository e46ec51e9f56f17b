"""Models of episodes that are written by hand, so that every answer is known."""

import types

import numpy as np
import pytest
import tensorflow as tf

from reinforcement_learning.rollout import Episodes, Transitions
from tests.verification import latent_models
from verification.logic.parser import parse
from verification.solvers.checking import check
from wae_mdp.abstraction import model_error, periods
from wae_mdp.abstraction.encoded_episodes import EncodedEpisodes
from wae_mdp.abstraction.extraction import extract
from wae_mdp.abstraction.histories import label_histories
from wae_mdp.abstraction.settings import ExtractionSettings
from wae_mdp.storage.loading import SavedModel
from wae_mdp.storage.saved_model import step_tables

A, END = 1, 8  # an odd code has the label "a", and one from END on is terminated
POLICY = types.SimpleNamespace(
    probabilities=lambda codes: np.tile([1.0, 0.0], (len(codes), 1)),
    network_step=lambda codes, actions, following: {"probability": np.full(len(codes), 0.1)},
    model=types.SimpleNamespace(
        labels=types.SimpleNamespace(names=("a",)),
        feature_size=2,
        features=tf.identity,
        free_logits=lambda features: features[:, :0],
    ),
)


def sample(paths, action=0, hidden=None, rewards=None):
    """An observation is noise, and then the `hidden` number, which its code does not show."""
    codes, lengths = np.concatenate(paths), np.array([len(path) - 1 for path in paths])
    step = np.concatenate([np.arange(length) for length in lengths])
    here = np.arange(len(step)) + np.repeat(np.arange(len(paths)), lengths)
    noise = np.random.default_rng(0).normal(size=len(codes))
    observations = np.column_stack([noise, 0 * noise if hidden is None else np.ravel(hidden)])
    labels, ended = codes[:, None] % 2 == 1, codes >= END
    steps = Transitions(*[None] * len(Transitions._fields))._replace(
        reward=0.0 * step if rewards is None else np.ravel(rewards),
        terminated=ended[here + 1],
        truncated=step < 0,
        labels=labels[here],
        next_labels=labels[here + 1],
        step=step,
    )
    episodes = Episodes(np.arange(len(paths)), lengths, steps)
    return EncodedEpisodes(
        episodes, observations, codes, labels, ended * 1, here, 0 * step + action
    )


def extracted(*samples, horizon=50, asked=(), **settings):
    properties = [parse(text, ("a",)) for text in asked]
    given = ExtractionSettings(**{"refit_steps": 0} | settings)
    return extract(POLICY, horizon, samples, properties, given, (), np.random.default_rng(0))


def answer(mdp, text):
    result = check(mdp, parse(text, ("a",)))
    assert result.upper - result.lower < 1e-6
    return result.lower


def test_periods_give_a_sharp_deadline_with_no_new_state():
    clock = sample([[0] * 10 + [END]] * 300 + [[0] * 20 + [END]] * 100)
    plain, mdp = extracted(clock, refine=False).mdp, extracted(clock).mdp
    assert answer(plain, 'P=? [F<=9 "terminated"]') == pytest.approx(1 - 0.92**9)
    found = [answer(mdp, f'P=? [F<={k} "terminated"]') for k in (9, 10, 19, 20)]
    assert found == pytest.approx([0, 0.75, 0.75, 1], abs=2e-3) and len(mdp.states) == 2


def test_long_episodes_share_periods_and_keep_their_deadlines():
    mdp = extracted(sample([[0] * n + [END] for n in range(900, 1000)]), horizon=1000).mdp
    assert len(mdp.periods) <= periods.MAX_PERIODS + 1
    found = [answer(mdp, f'P=? [F<={k} "terminated"]') for k in (880, 949)]
    assert found == pytest.approx([0, 0.5], abs=0.03)


def test_a_long_tail_of_few_episodes_leaves_the_other_steps_a_period_each():
    steps = np.concatenate([np.tile(np.arange(100), 1000), np.arange(5000)])
    starts = periods.period_starts(steps, 128)
    assert starts[:100].tolist() == list(range(100)) and len(starts) <= 128


BLINKING = [[0, A, 0, A, END]] * 200 + [[0, 0, 0, 0, END]] * 200


@pytest.mark.parametrize(("max_states", "expected"), [(5, 0.5), (4, 0.75)])
def test_histories_tell_a_first_occurrence_from_a_second_if_they_fit(max_states, expected):
    mdp = extracted(sample(BLINKING), max_states=max_states).mdp
    assert answer(mdp, 'P=? [F "a"]') == pytest.approx(expected, abs=2e-3)
    assert len(mdp.states) <= max_states


def test_a_history_starts_anew_in_each_episode():
    labels = np.array([[0, 1], [1, 1], [0, 1], [1, 0], [1, 0], [1, 1]], bool)
    assert label_histories(labels, np.array([2, 2])).tolist() == [0, 1, 1, 0, 0, 2]


def test_an_observation_finds_the_state_with_its_history():
    own, saved = sample(BLINKING[199:201]), object.__new__(SavedModel)
    saved.mdp = mdp = extracted(sample(BLINKING)).mdp
    index = saved.index(own.codes, {}, own.codes == END, own.histories)
    assert mdp.states[index].tolist() == own.codes.tolist()
    assert mdp.histories[index].tolist() == [0, 1, 1, 1, 1, 0, 0, 0, 0, 0]
    unseen = saved.index(np.array([A, 6]), {}, np.zeros(2, bool), np.zeros(2, int))
    assert unseen.tolist() == [index[1], -1]


def test_step_averages_the_model_over_steps_and_histories():
    tables = step_tables(extracted(sample(BLINKING)).mdp)
    matrix = np.zeros((3, 2, 3))
    matrix.flat[tables["edges"]] = tables["probabilities"]
    assert tables["states"].tolist() == [0, A, END] and not matrix[:, 1].any()
    expected = [[3 / 6, 2 / 6, 1 / 6], [1 / 2, 0, 1 / 2], [0, 0, 0]]
    assert matrix[:, 0] == pytest.approx(np.array(expected), abs=2e-3)


def test_a_markov_chain_stays_time_homogeneous():
    lengths = np.repeat(np.arange(1, 11), 2 ** np.arange(9, -1, -1))
    found = extracted(sample([[0] * n + [END] for n in lengths]), asked=['P=? [F "terminated"]'])
    assert not len(found.mdp.periods) and len(found.refinement) == 1


def test_a_state_is_split_where_its_reward_varies_with_the_step():
    late = np.tile(np.arange(41) >= 20, (100, 1))
    own = sample([[0] * 40 + [END]] * 100, hidden=late, rewards=late[:, :-1] * 1.0)
    mdp = extracted(own).mdp
    exact = (0.99 ** np.arange(20, 40)).sum()
    assert answer(mdp, "R=? [Cdiscount=0.99]") == pytest.approx(exact, rel=1e-3)
    assert len(mdp.states) == 3


def test_states_are_split_until_they_explain_a_declared_probability():
    doomed = np.arange(400) < 200
    paths = [[0] * 4 + [END + A] if fails else [0] * 5 for fails in doomed]
    own = sample(paths, hidden=np.repeat(doomed, 5))
    found = extracted(own, horizon=4, asked=['P=? [F "a"]'])
    states = found.partition(own.observations, own.codes).numpy()[own.firsts]
    risks = check(found.mdp, parse('P=? [F "a"]', ("a",))).state_lower
    assert risks[np.searchsorted(found.mdp.states, states)] == pytest.approx(1.0 * doomed, abs=0.01)


def test_smoothing_moves_probability_only_among_states_with_the_same_labels():
    own = sample([[0, 2, END], [0, A, END + A], [4, 4, END], [6, 3, END]])
    exploring = sample([[0, 2, END]], action=1)
    raw, mdp = (extracted(own, exploring, refine=False, refit_steps=n).mdp for n in (0, None))
    row = dict(
        zip(*(x[mdp.rows == 0] for x in (mdp.states[mdp.columns], mdp.probabilities)), strict=True)
    )
    # One count and a uniform prior of three. No episode entered 0 or 6.
    assert row == pytest.approx({2: 5 / 16, 4: 3 / 16, A: 5 / 16, 3: 3 / 16})
    assert np.array_equal(mdp.known, raw.known)
    assert mdp.probabilities[mdp.rows == 1].tolist() == [1]
    for text in ('P=? [X "a"]', 'P=? [X "terminated"]'):
        smoothed, counted = (check(m, parse(text, ("a",))).state_lower for m in (mdp, raw))
        assert smoothed == pytest.approx(counted)


def test_smoothing_leaves_rows_with_many_counts():
    own = sample([[0, 2, END]] * 100 + [[6, 4, END]] * 100)
    raw, mdp = (extracted(own, refine=False, refit_steps=n).mdp for n in (0, None))
    assert np.array_equal(mdp.probabilities, raw.probabilities)


@pytest.mark.parametrize("seed", range(3))
def test_simulation_and_occupancy_agree_with_the_checker(seed):
    mdp = latent_models.with_periods(latent_models.random_model(seed, 6, horizon=8), seed)
    times = model_error.hitting_times(model_error.simulate(mdp, 4000, np.random.default_rng(0)))
    texts = ['"a"', '"b"', '!"a"', '!"b"', '"terminated"', '"truncated"']
    for event, text in zip(times, texts, strict=True):
        for k in (0, 2, 8):
            exact = check(mdp, parse(f"P=? [F<={k} {text}]", mdp.label_names)).lower
            assert (event <= k).mean() == pytest.approx(exact, abs=0.01)
    value = model_error.occupancy(mdp, 0.9) @ (mdp.policy * mdp.rewards).sum(1)
    assert value == pytest.approx(check(mdp, parse("R=? [Cdiscount=0.9]", ())).lower)


def test_the_deadline_error_is_the_largest_gap_between_the_distributions():
    times, others = [[1, 2, 3, model_error.NEVER]], [[3, 3]]
    assert model_error.deadline_errors(np.array(times), np.array(others)).tolist() == [0.5]
