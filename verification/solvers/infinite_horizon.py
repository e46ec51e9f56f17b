"""Proves bounds on the values of an unbounded question. Importing this compiles the kernels.

With T the Bellman operator of the quotient's system, T u <= u shows that no proper scheduler earns
more than u. For one proper scheduler, T l >= l shows that it earns at least l. The engine checks
both, with rounding counted against them.
"""

import concurrent.futures
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from verification.mdp import TINY, rounding
from verification.models.product import Product
from verification.solvers import searches, value_iteration, watch
from verification.solvers.compilation import indices
from verification.solvers.engine import QBounds
from verification.solvers.quotient import Quotient, System
from verification.solvers.rational import MAX_TRANSITIONS, solve_exactly

LEAST_SCALE = 1e20 * TINY  # precision is relative down to values of this size
MAX_ROUNDS = 2_000_000  # of sweeps over one component
ROUNDS_BEFORE_RATIONALS = 20_000
_USED_PRECISION = 0.9  # the rest is left to components without cycles, and to rounding
_TINY_SYSTEM = 500  # transitions; up to so many, all the digits that can be proved cost nothing
_POLL_SECONDS = 0.05
_BLOCK = 1 << 16  # entries in one part of a proof, which keeps its working memory in the cache


def enclose(
    product: Product, precision: float, complement: bool = False
) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
    """Bounds [2, N], and a function that gives rows [N] whose value lies within them.

    With `complement`, the bounds are on 1 minus the probability, and as precise for that.
    """
    quotient = Quotient(product, -1.0 if complement else 0.0)
    system = quotient.system(product.discount, self_loops=False)
    bounds, rows, origins = np.tile(system.exits, (2, 1)), np.zeros(0, int), system.origins
    if system.size:
        with np.errstate(all="ignore"):
            bounds, rows, origins = _solve(product, quotient, system, precision)
    everywhere = np.empty((2, len(quotient.places)))
    value_iteration.expand(bounds, quotient.places, product.maximise == complement, everywhere)
    if quotient.infinite is not None:
        everywhere += quotient.infinite if product.maximise else -quotient.infinite
    return everywhere, lambda: quotient.scheduler(origins[rows])


class _Solution(NamedTuple):
    bounds: np.ndarray  # [2, n + 2]
    rows: np.ndarray  # [n], those of a system that earn the lower bound
    origins: np.ndarray  # of that system's rows


def _solve(product: Product, quotient: Quotient, system: System, precision: float) -> _Solution:
    slack = rounding(np.diff(product.mdp.transitions.indptr).max() + 1)
    task = _task(system, product.is_probability, slack)

    def attempt(precision: float, max_rounds: int) -> _Solution:
        own = task._replace(max_rounds=max_rounds, rows=np.empty(system.size, np.uint32))
        bounds = _iterate(own, system, quotient.groups, precision)
        rows = _prove(system, own, bounds, slack, quotient.may_be_improper)
        return _Solution(bounds, rows, system.origins)

    def width(solution: _Solution) -> float:
        return value_iteration.widest(solution.bounds, task.least_scale)

    def is_final(solution: _Solution) -> bool:
        return width(solution) <= precision or watch.current().should_stop()

    if system.matrix.nnz <= MAX_TRANSITIONS:
        asked = precision if system.matrix.nnz > _TINY_SYSTEM else 0
        if is_final(found := attempt(asked, ROUNDS_BEFORE_RATIONALS)):
            return found
        if exact := _rational(product, quotient, task, slack):
            return exact
    found = attempt(precision, MAX_ROUNDS)
    if task.floor < 0 < task.ceiling and not is_final(found):  # large values cancel
        return min(found, attempt(0, MAX_ROUNDS), key=width)
    return found


def _task(system: System, is_probability: bool, slack: float) -> value_iteration.Task:
    floor, ceiling = sorted(system.exits)
    if not is_probability:
        floor = 0.0 if system.reward.min() >= 0 else -np.inf
        ceiling = 0.0 if system.reward.max() <= 0 else np.inf
    return value_iteration.Task(
        starts=indices(system.starts),
        row_starts=indices(system.matrix.indptr),
        successors=indices(system.matrix.indices),
        probabilities=system.matrix.data,
        reward=system.reward,
        floor=float(floor),
        ceiling=float(ceiling),
        least_scale=1.0 if floor < 0 < ceiling else LEAST_SCALE,
        rounding=1.5 * slack,  # the engine's margin, and what both sides' arithmetic can lose
        max_rounds=MAX_ROUNDS,
        status=np.zeros(value_iteration.SWEEPS + 1),
        rows=np.empty(0, np.uint32),
        best_rows=np.empty(system.size, np.uint32),
    )


def _iterate(
    task: value_iteration.Task, system: System, groups: np.ndarray, precision: float
) -> np.ndarray:
    """Candidate bounds [2, n + 2]. The kernel has its own thread, so that this one can stop it."""
    bounds, sizes = np.empty((2, system.size + 2)), np.diff(groups)
    bounds[:, -2:], groups = system.exits, indices(groups)
    share = _USED_PRECISION * precision / max(int((sizes > 1).sum()), 1)
    scratch = np.empty((value_iteration.SCRATCH_ROWS, sizes.max()))
    status, watching = task.status, watch.current()
    status[value_iteration.STOP] = watching.should_stop()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        try:
            job = pool.submit(value_iteration.solve, task, groups, share, bounds, scratch)
            while concurrent.futures.wait([job], _POLL_SECONDS).not_done:
                _, done, size, sweeps = status
                status[value_iteration.STOP] = watching.should_stop(
                    f"{done:,.0f} of {system.size:,} states solved; "
                    f"sweep {sweeps:,.0f} of a component of {size:,.0f}"
                )
        finally:
            status[value_iteration.STOP] = True
    job.result()
    return bounds


def _prove(
    system: System,
    task: value_iteration.Task,
    bounds: np.ndarray,
    slack: float,
    may_be_improper: bool,
) -> np.ndarray:
    """Replaces an end that fails its proof by the trivial one. Returns rows that earn the lower."""
    (lower, upper), q_bounds, earned, capped = bounds, QBounds(bounds, slack), True, True
    for states in _blocks(system):
        starts = system.starts[states.start : states.stop + 1]
        row_starts = task.row_starts[starts[0] : starts[-1] + 1]
        entries = np.empty((row_starts[-1] - row_starts[0], 2), np.int32)
        searches.coordinates(row_starts, task.successors, indices(entries.ravel()))
        probabilities = task.probabilities[row_starts[0] : row_starts[-1]]
        least, most = q_bounds(entries, probabilities, system.reward[starts[0] : starts[-1]])

        own = upper[states]
        own = own if len(own) == len(most) else np.repeat(own, np.diff(starts))
        rest = np.flatnonzero(~(most <= own))
        capped &= _bounded_by_successors(system, starts[0] + rest, upper, own[rest], task.ceiling)
        own, rows = lower[states], task.rows[states].astype(np.intp)
        rest = np.flatnonzero(~(least[rows - starts[0]] >= own))
        earned &= _bounded_by_successors(system, rows[rest], lower, own[rest], task.floor, side=-1)
    # Where no reward is positive, the inequality itself shows that the rows are proper.
    if earned and may_be_improper and task.ceiling > 0:
        earned = not np.any(system.trapped(task.rows) & (lower[:-2] > -np.inf))
    if not capped:
        upper[:-2] = task.ceiling
    if not earned:
        lower[:-2] = task.floor
    return task.rows if earned else system.proper_rows


def _blocks(system: System) -> Iterator[slice]:
    """The states, in parts of about `_BLOCK` entries."""
    marks = np.arange(0, system.matrix.nnz, _BLOCK, dtype=system.matrix.indptr.dtype)
    rows = np.searchsorted(system.matrix.indptr, marks).astype(system.starts.dtype)
    cuts = np.unique([*np.searchsorted(system.starts, rows), system.size])
    return itertools.starmap(slice, itertools.pairwise(cuts))


def _bounded_by_successors(
    system: System,
    rows: np.ndarray,
    values: np.ndarray,
    own: np.ndarray,
    limit: float,
    side: int = 1,
) -> bool:
    """Whether `own` bounds these rows' values without arithmetic, from above if `side` is 1.

    A mean lies between its terms, and no value passes `limit`.
    """
    inner = ~(side * own >= side * limit)
    if not inner.any():
        return True
    chosen = system.matrix[rows[inner]]
    extreme = np.maximum.reduceat(side * values[chosen.indices], chosen.indptr[:-1])
    return bool(np.all((extreme <= side * own[inner]) & (side * system.reward[rows[inner]] <= 0)))


def _rational(
    product: Product, quotient: Quotient, task: value_iteration.Task, slack: float
) -> _Solution | None:
    system = quotient.system(1.0, self_loops=True)
    if not (exact := solve_exactly(system, product.discount)):
        return None
    values = np.array([*map(float, exact[0]), *system.exits])
    # Room for the file's decimals, each of which float64 has moved by up to half a unit.
    room = system.size * slack * np.maximum(abs(np.nan_to_num(values, posinf=0)), task.least_scale)
    room[-2:] = 0
    bounds = np.clip([values - room, values + room], task.floor, task.ceiling)
    return _Solution(bounds, exact[1], system.origins)
