"""Exact values in rational arithmetic, for small questions on which float64 proves too little.

Each float stands for the number that a person wrote: a simple fraction, or its shortest decimal.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from scipy import sparse

from verification.models.product import Product
from verification.solvers import watch
from verification.solvers.quotient import Quotient, System

MAX_TRANSITIONS = 20_000
MAX_WORK = 1_000_000  # operations on small fractions; large ones count for more
MAX_DENOMINATOR = 1_000_000  # of a simple fraction
_SMALL_BITS = 400

Exact = Fraction | float  # a float is infinite
_Row = tuple[Exact, dict[int, Fraction]]  # a constant, and the weight of each state


class _TooCostly(Exception):
    pass


class _Budget:
    def __init__(self) -> None:
        self._left, self._watch = MAX_WORK, watch.current()

    def spend(self, operations: int, operand: Exact = 0.0) -> None:
        bits = operand.denominator.bit_length() if isinstance(operand, Fraction) else 0
        self._left -= operations * (1 + (bits // _SMALL_BITS) ** 2)
        if self._left < 0 or self._watch.should_stop("solving in rational arithmetic"):
            raise _TooCostly


@functools.lru_cache(maxsize=4096)
def as_written(number: float) -> Fraction:
    simple = Fraction(number).limit_denominator(MAX_DENOMINATOR)
    return simple if float(simple) == number else Fraction(repr(float(number)))


def solve_exactly(system: System, discount: float) -> tuple[list[Exact], np.ndarray] | None:
    """By policy iteration: the values [n], and optimal rows [n]. None past the limits."""
    if system.matrix.nnz > MAX_TRANSITIONS:
        return None
    rows = [_row(system.matrix, row, reward, discount) for row, reward in enumerate(system.reward)]
    exits: dict[int, _Row] = {
        system.size + index: (as_written(value), {}) for index, value in enumerate(system.exits)
    }
    chosen = system.proper_rows.copy() if discount == 1 else system.starts[:-1].copy()
    unbounded, budget = np.zeros(system.size, bool), _Budget()
    try:
        while True:
            finite = np.flatnonzero(~unbounded).tolist()
            values = _eliminate({state: rows[chosen[state]] for state in finite} | exits, budget)
            better = chosen.copy()
            for state in finite:
                best = values[state]
                for row in range(system.starts[state], system.starts[state + 1]):
                    if (q_value := _q_value(rows[row], values, budget)) > best:
                        best, better[state] = q_value, row
            if np.array_equal(better, chosen):
                return [values.get(state, math.inf) for state in range(system.size)], chosen
            if discount == 1:  # a strict improvement is improper only around a positive cycle
                trapped = np.append(system.trapped(better), [False, False])
                unbounded |= system.graph.can_reach(trapped, np.ones(len(rows), bool))[:-2]
            chosen = np.where(unbounded, system.proper_rows, better)
    except _TooCostly, OverflowError:
        return None


def exact_value(product: Product) -> Exact | None:
    """From the initial distribution of a model file. None past the limits."""
    sign, mdp, budget = 1 if product.maximise else -1, product.mdp, _Budget()
    steps = [stage for stage in product.stages for _ in range(stage.steps)]
    initial = _row(sparse.csr_array(mdp.initial[None]), 0, 0, 1)
    reached: list[dict[int, list[_Row]]] = []  # at each step, the rows of the states reached then
    states = set(initial[1])
    try:
        for stage in steps:
            reached.append({})
            for state in states:
                rows = range(mdp.starts[state], mdp.starts[state + 1])
                budget.spend(10 * int(np.ptp(stage.matrix.indptr[[rows.start, rows.stop]])))
                reached[-1][state] = (
                    [(sign * _exact(stage.values[0, state]), {})]
                    if stage.settled[state]
                    else [
                        _row(stage.matrix, row, sign * product.reward[0, row], product.discount)
                        for row in rows
                    ]
                )
            states = {state for rows in reached[-1].values() for _, row in rows for state in row}
        if (final := _final_values(product)) is None:
            return None
        values = {state: final(state) for state in states}
        for layer in reversed(reached):
            values = {s: max(_q_value(row, values, budget) for row in layer[s]) for s in layer}
        return sign * _q_value(initial, values, budget)
    except _TooCostly, OverflowError:
        return None


def _final_values(product: Product) -> Callable[[int], Exact] | None:
    """Each state's value after the stages, with its sign changed for a minimum."""
    if (final := product.final) is not None:
        return lambda state: (1 if product.maximise else -1) * _exact(final[0, state])
    quotient = Quotient(product)
    system = quotient.system(1.0, self_loops=True)
    if not (solved := solve_exactly(system, product.discount) if system.size else ([], None)):
        return None
    values, infinite = [*solved[0], *map(_exact, system.exits)], quotient.infinite

    def value(state: int) -> Exact:
        is_infinite = infinite is not None and infinite[state]
        return float(infinite[state]) if is_infinite else values[quotient.places[state]]  # type: ignore[index]

    return value


def _exact(number: float) -> Exact:
    return as_written(number) if math.isfinite(number) else float(number)


def _row(matrix: sparse.csr_array, row: int, reward: float, discount: float) -> _Row:
    edges = slice(*matrix.indptr[row : row + 2])
    probabilities = [*map(as_written, matrix.data[edges].tolist())]
    scale, weights = as_written(discount) / sum(probabilities), dict[int, Fraction]()
    for column, probability in zip(matrix.indices[edges].tolist(), probabilities, strict=True):
        weights[column] = weights.get(column, 0) + scale * probability
    return as_written(reward), weights


def _q_value(row: _Row, values: dict[int, Exact], budget: _Budget) -> Exact:
    q_value = row[0] + sum(weight * values[state] for state, weight in row[1].items())
    budget.spend(1 + len(row[1]), q_value)
    return q_value


def _eliminate(equations: dict[int, _Row], budget: _Budget) -> dict[int, Exact]:
    """Solves v[s] = constant + sum of weight * v, writing each state in terms of later ones."""
    solved: dict[int, _Row] = {}
    for state, (constant, given) in equations.items():
        weights = dict(given)
        while (earlier := min(weights, default=state)) < state:
            factor, (offset, parts) = weights.pop(earlier), solved[earlier]
            budget.spend(1 + len(parts), factor)
            constant += factor * offset
            for other, weight in parts.items():
                weights[other] = weights.get(other, 0) + factor * weight
        leaving = 1 - weights.pop(state, Fraction(0))
        solved[state] = constant / leaving, {s: w / leaving for s, w in weights.items()}
    values: dict[int, Exact] = {}
    for state in reversed(solved):
        values[state] = _q_value(solved[state], values, budget)
    return values
