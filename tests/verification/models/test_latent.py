"""Properties on latent models, against a listing of every episode."""

import dataclasses
import types

import numpy as np
import pytest

from tests.verification.latent_models import (
    FORMULAS,
    NAMES,
    cases,
    chooser,
    expectation,
    looping,
    random_model,
    with_periods,
    word,
)
from verification.checker import check, witnesses
from verification.io.unrolling import unroll_run
from verification.logic.parser import parse
from verification.models import latent
from verification.monitor import evaluate, value_range
from verification.solvers import engine
from wae_support.errors import InputError


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("optimum", ["", "min", "max"])
def test_answers_and_schedulers_match_every_history(seed, optimum):
    model, discount = random_model(seed), (1.0, 1.0, 0.9)[seed % 3]
    model = with_periods(model, seed) if seed >= 3 else model
    for kind, text, episode_value in cases(model, discount):
        result = check(model, parse(f"{kind}{optimum}=? [{text}]", NAMES), discount=discount)
        exact = expectation(model, episode_value, chooser(model, optimum))
        assert result.lower - 1e-15 <= exact <= result.upper + 1e-15, text
        assert result.lower == pytest.approx(result.upper, abs=1e-9), text
        if optimum:
            at = result.scheduler.at
            attained = expectation(model, episode_value, lambda o, s, t, at=at: o[at(t)[s]])
            assert attained == pytest.approx(exact), text
        else:
            assert result.scheduler is None


@pytest.mark.parametrize("seed", range(3))
def test_monitor_gives_each_episode_its_value(seed):
    model, episodes = random_model(seed), []
    expectation(model, lambda s, r: episodes.append((s, r)) or 0, chooser(model, ""))
    traces = types.SimpleNamespace(
        label_names=NAMES,
        lengths=np.array([len(r) for _, r in episodes]),
        terminated=model.terminated[[s[-1] for s, _ in episodes]],
        truncated=model.truncated[[s[-1] for s, _ in episodes]],
        labels=model.labels[np.concatenate([s for s, _ in episodes])],
        rewards=np.concatenate([r for _, r in episodes]),
    )
    for kind, text, episode_value in cases(model, 0.9):
        prop = parse(f"{kind}=? [{text}]", NAMES)
        values = evaluate(prop, traces, discount=0.9)
        assert values == pytest.approx([episode_value(*episode) for episode in episodes]), text
        low, high = value_range(prop, model.horizon, model.reward_range, discount=0.9)
        assert low <= values.min() and values.max() <= high
    steps = evaluate(parse('R{"steps"}=? [F "reset"]', NAMES), traces)
    assert steps.tolist() == traces.lengths.tolist()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("optimum", ["", "min", "max"])
def test_what_is_unknown_widens_the_interval_around_the_truth(seed, optimum):
    model = random_model(seed)
    known = model.known.copy()
    known[1, 0] = False
    cut = dataclasses.replace(
        model,
        known=known,
        initial=model.initial * 0.99,
        probabilities=np.where(model.probabilities < 0.3, 0, model.probabilities),
    )
    for kind, text, episode_value in cases(model, 0.9):
        result = check(cut, parse(f"{kind}{optimum}=? [{text}]", NAMES), discount=0.9)
        exact = expectation(model, episode_value, chooser(model, optimum))
        assert result.lower - 1e-15 <= exact <= result.upper + 1e-15, text
        assert exact == np.inf or result.upper - result.lower >= 0.009, text


def answer(model, text):
    result = check(model, parse(text, model.label_names))
    return result.lower, result.upper


def test_a_policy_that_always_times_out():
    model = looping(3000)
    assert answer(model, 'P=? [!"goal" U "reset"]') == (1, 1)
    assert answer(model, 'P=? [G !"goal"]') == (1, 1)
    assert answer(model, 'P=? [F<=3000 "reset"]') == (0, 0)
    assert answer(model, 'P=? [F<=3001 "reset"]') == (1, 1)
    assert answer(model, 'P=? [F<=3000 "timeout"]') == (1, 1)
    assert answer(model, 'P=? [F "terminated"]') == (0, 0)
    assert answer(model, 'R=? [F "goal"]') == (np.inf, np.inf)
    assert answer(model, 'R=? [F "reset"]') == pytest.approx((-3000, -3000), rel=1e-9)


def test_missing_mass_costs_exactly_its_share():
    assert answer(looping(2, 0.9), 'P=? [F "goal"]') == pytest.approx((0, 0.19))
    assert answer(looping(2, 0.9), 'R=? [F "reset"]') == pytest.approx((-2.1, -1.9))
    assert answer(looping(2, 1 - 1e-13), 'P=? [F "goal"]') == (0, 0)


def test_weights_leave_the_missing_mass_as_it_is():
    model = dataclasses.replace(looping(2, 0.9), periods=np.array([0]), weights=np.array([[7.0]]))
    assert answer(model, 'P=? [F "goal"]') == pytest.approx((0, 0.19))


@pytest.mark.parametrize("step", [0, 1, 2])
def test_the_rest_of_an_episode_has_the_later_probabilities(step):
    model = with_periods(random_model(1, horizon=4), 1)
    model = dataclasses.replace(model, periods=np.array([0, 2]))
    rest = model.from_step(step)
    assert rest.horizon == 4 - step
    for later in range(rest.horizon):
        assert np.array_equal(rest.probabilities_at(later), model.probabilities_at(step + later))
    assert not np.allclose(model.probabilities_at(1), model.probabilities_at(2))


@pytest.mark.parametrize("optimum", ["", "max"])
@pytest.mark.parametrize("text", ['G ("a" => X "b")', 'F<=3 "timeout"'])
def test_an_unrolled_model_has_the_probabilities_of_each_step(optimum, text):
    model, prop = with_periods(random_model(5), 5), parse(f"P{optimum}=? [{text}]", NAMES)
    unrolled, (query,) = unroll_run(model, {"p": prop}, not optimum, 1.0)
    found = check(unrolled, parse(f"P{optimum}=? [{query.path}]", list(unrolled.labels))).lower
    exact = expectation(
        model, lambda s, _: FORMULAS[text](word(model, s), 1), chooser(model, optimum)
    )
    assert found == pytest.approx(exact, abs=1e-5)
    assert abs(check(model.homogeneous(), prop).lower - exact) > 0.01


def test_weights_are_saved_and_a_model_of_format_1_has_none(tmp_path, monkeypatch):
    model = with_periods(random_model(0), 0)
    latent.save_tables(tmp_path / "new", model)
    assert np.array_equal(latent.load_latent(tmp_path / "new").weights, model.weights)

    def as_in_format_1(tables, variables=latent.table_variables):
        old = {
            name: table for name, table in tables.items() if name not in latent.ADDED_IN_FORMAT_2
        }
        return variables(old | {"format_version": np.array(1)})

    monkeypatch.setattr(latent, "table_variables", as_in_format_1)
    latent.save_tables(tmp_path / "old", model)
    old = latent.load_latent(tmp_path / "old")
    assert answer(old, "R=? [C]") == answer(model.homogeneous(), "R=? [C]")


def test_underflow_is_not_taken_for_zero():
    model = dataclasses.replace(
        random_model(0, 2, 1, horizon=2000),
        initial=np.array([1.0, 0]),
        rows=np.array([0, 0]),
        columns=np.array([0, 1]),
        probabilities=np.array([0.5, 0.5]),
    )
    lower, upper = answer(model, 'P=? [F "timeout"]')
    assert lower == 0 < upper < 1e-100


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("negate", [False, True])
def test_witnesses_add_up_to_the_probability(seed, negate):
    model = with_periods(random_model(seed), seed) if seed >= 2 else random_model(seed)
    for text in FORMULAS:
        prop = parse(f"Pmax=? [{text}]" if seed % 2 else f"P=? [{text}]", NAMES)
        every = witnesses(model, prop, 1000, negate=negate)
        chances, value = [path.probability for path in every], check(model, prop).lower
        assert sum(chances) == pytest.approx(1 - value if negate else value, abs=1e-9), text
        assert len({path.states for path in every}) == len(every)
        best = witnesses(model, prop, 2, negate=negate)
        assert [path.probability for path in best] == pytest.approx(chances[:2]), text


def test_the_engine_is_traced_once():
    for count in (3, 5):
        for text in ('Pmax=? [F "a"]', "R=? [C]", 'P=? [F ("a" & X "b")]'):
            answer(random_model(0, count), text)
    assert engine._sweeps.experimental_get_tracing_count() == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"probabilities": np.array([1.5])}, "more than 1"),
        ({"columns": np.array([1])}, "out of range"),
        ({"rewards": np.array([[np.nan]])}, "not finite"),
        ({"label_names": ("goal", "other")}, "shape"),
        ({"periods": np.array([0, 1]), "weights": np.ones((1, 1))}, "shape"),
        ({"periods": np.array([1]), "weights": np.ones((1, 1))}, "rise from 0"),
        ({"periods": np.array([0]), "weights": np.zeros((1, 1))}, "weights must be"),
    ],
)
def test_bad_tables_are_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        answer(dataclasses.replace(looping(3), **change), 'P=? [F "goal"]')
