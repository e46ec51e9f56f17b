"""Nested path formulas, against their definitions on every path, and against Storm."""

import dataclasses
import itertools
import types

import numpy as np
import pytest

from tests.verification import latent_models as runs
from tests.verification.random_formulas import draw
from verification.checker import check, witnesses
from verification.io.writers import drn_lines
from verification.logic.parser import parse
from verification.logic.progression import automaton_of
from verification.mdp import Mdp
from verification.models import product
from verification.models.latent import BUILT_IN_LABELS
from verification.monitor import evaluate
from verification.sources import parse_for
from wae_support.errors import InputError

LABELS = (*runs.NAMES * 4, *BUILT_IN_LABELS)


def formulas(seed, count, names=LABELS):
    rng = np.random.default_rng(seed)
    return [draw(rng, names, 2 + index % 2) for index in range(count)]


def truth(formula, model):
    def value(states, rewards):
        word = runs.word(model, states)[: len(states) + 1]
        return float(formula.holds(tuple(map(frozenset, word))))

    return value


@pytest.mark.parametrize("seed", range(2))
def test_the_monitor_on_every_short_episode(seed):
    rows = list(itertools.product([False, True], repeat=2))
    episodes = [
        (observed, terminated)
        for length in range(1, 5)
        for observed in itertools.product(rows, repeat=length)
        for terminated in (False, True)
    ]
    traces = types.SimpleNamespace(
        label_names=runs.NAMES,
        lengths=np.array([len(observed) - 1 for observed, _ in episodes]),
        terminated=np.array([terminated for _, terminated in episodes]),
        truncated=False,
        labels=np.concatenate([observed for observed, _ in episodes]),
    )
    words = []
    for observed, terminated in episodes:
        *early, final = (frozenset(itertools.compress(runs.NAMES, row)) for row in observed)
        final |= {"terminated" if terminated else "timeout"}
        words.append((*early, final, final | {"reset"}))
    for formula in formulas(seed, 30):
        values = evaluate(parse(f"P=? [{formula.text}]", runs.NAMES), traces)
        assert values.tolist() == [formula.holds(word) for word in words], formula.text


@pytest.mark.parametrize("seed", range(6))
def test_values_and_witnesses_on_a_run_match_every_history(seed):
    model, optimum = runs.random_model(seed, horizon=3 + seed % 2), ("", "min", "max")[seed % 3]
    for formula in formulas(seed, 20):
        prop = parse(f"P{optimum}=? [{formula.text}]", runs.NAMES)
        result = check(model, prop)
        exact = runs.expectation(model, truth(formula, model), runs.chooser(model, optimum))
        assert result.lower - 1e-15 <= exact <= result.upper + 1e-15, formula.text
        assert result.upper - result.lower < 1e-9, formula.text
        for negate, share in ((False, exact), (True, 1 - exact)):
            paths = witnesses(model, prop, 1000, negate=negate)
            assert sum(path.probability for path in paths) == pytest.approx(share, abs=1e-9)


def played(model, result, episode_value):
    """The scheduler's value, when its memory follows each episode's labels."""

    def value(states, memory):
        state, step = states[-1], len(states) - 1
        if model.ended[state] or step == model.horizon:
            return episode_value(states, None)
        here = result.memory.product_states(memory, np.array([state]))
        (action,) = result.scheduler.at(step)[here]
        labels = dict(zip(runs.NAMES, model.labels[[state]].T, strict=True))
        memory = result.memory.update(memory, step, labels)
        return sum(
            p * value([*states, to], memory) for to, p in runs.successors(model, state, action)
        )

    return sum(p * value([s], result.memory.initial(1)) for s, p in enumerate(model.initial) if p)


@pytest.mark.parametrize("seed", range(4))
def test_a_scheduler_with_memory_attains_the_optimum(seed):
    model = runs.random_model(seed, count=5, horizon=4)
    for formula in formulas(seed, 20):
        result = check(model, parse(f"P{('min', 'max')[seed % 2]}=? [{formula.text}]", runs.NAMES))
        attained = played(model, result, truth(formula, model))
        assert attained == pytest.approx(result.lower, abs=1e-9), formula.text


def test_what_is_unknown_widens_the_interval_around_the_truth():
    model = runs.random_model(1)
    cut = dataclasses.replace(
        model, probabilities=model.probabilities * (model.probabilities > 0.3)
    )
    for formula in formulas(7, 30):
        result = check(cut, parse(f"Pmax=? [{formula.text}]", runs.NAMES))
        exact = runs.expectation(model, truth(formula, model), runs.chooser(model, "max"))
        assert result.lower - 1e-15 <= exact <= result.upper + 1e-15, formula.text


@pytest.mark.parametrize("seed", range(4))
def test_model_files_against_storms_own_automata(tmp_path, seed):
    stormpy = pytest.importorskip("stormpy")
    model, compared = runs.random_file_model(seed), 0
    (tmp_path / "m.drn").write_text("".join(drn_lines(model)))
    theirs = stormpy.build_model_from_drn(str(tmp_path / "m.drn"))
    head = f"P{('min', 'max')[seed % 2]}=?"
    for formula in formulas(seed, 20, runs.NAMES):
        try:
            result = check(model, parse_for(model, f"{head} [{formula.text}]"))
        except InputError as error:
            assert "neither a safety nor a co-safety formula" in str(error)
            continue
        (query,) = stormpy.parse_properties(f"{head} [{formula.for_storm}]")
        value, compared = stormpy.model_checking(theirs, query).get_value(0), compared + 1
        assert [result.lower, result.upper] == pytest.approx([value] * 2, abs=1e-4), formula.text
    assert compared >= 8


@pytest.mark.parametrize("text", ['G F "a"', 'F G "a"', '(F "a") & (G "b")', '(F "a") <=> "b"'])
def test_a_model_file_takes_only_safety_and_co_safety_formulas(text):
    with pytest.raises(InputError, match="neither a safety nor a co-safety formula"):
        check(runs.random_file_model(0), parse(f"Pmax=? [{text}]", runs.NAMES))


@pytest.mark.parametrize(
    ("text", "states"),
    [
        ('"a" U[5,1000000] "b"', 1),
        ('G<=1000000 "a" => X "b"', 3),
        ('(F<=1000 "a") & (G<=2000 "b")', 2),
        ('G "a" => F<=1000 "b"', 1001),
        ('F G<=1000 "a"', 1001),
    ],
)
def test_sizes_of_automata(text, states):
    assert automaton_of(parse(f"P=? [{text}]", runs.NAMES).path).size == states


@pytest.mark.parametrize("text", ['F "a"', 'F<=1000000 "a"', '"a" W "b"', 'G[3,9] "a"', 'X "a"'])
def test_one_temporal_operator_needs_no_copy_of_the_model(text):
    model = runs.random_file_model(0)
    found = product.make_product(model, parse_for(model, f"Pmax=? [{text}]"))
    assert found.mdp is model
    assert all(s.matrix is model.transitions for s in (*found.stages, found.forever) if s)


def test_limits(monkeypatch):
    for text in ('G "a" => F<=6000 "b"', 'G "a" => F=40 "b"', 'G F=3000 "a"'):
        with pytest.raises(InputError, match="automaton is too large: the limit is 5,000 states"):
            parse(f"P=? [{text}]", runs.NAMES)
    names = [f"x{index}" for index in range(17)]
    with pytest.raises(InputError, match="16 different state formulas"):
        parse(f"P=? [{' | '.join(f'(F {name})' for name in names)}]", names)
    monkeypatch.setattr(product, "MAX_PRODUCT", 100)
    model = Mdp([0, 1], np.ones((1, 1)), [1], {"a": [True], "b": [False]})
    with pytest.raises(InputError, match="has 201 transitions, and the limit is 100"):
        check(model, parse_for(model, 'P=? [G "a" => F<=200 "b"]'))


def test_a_discount_needs_a_step_at_which_the_goal_holds():
    with pytest.raises(InputError, match="--discount needs one temporal operator"):
        check(runs.random_model(0), parse('P=? [F G "a"]', runs.NAMES), discount=0.9)
