"""Proves bounds on the values of an endless stage.

With T the Bellman operator of the reduced system, T u <= u shows that no scheduler earns more than
u. For one scheduler that leaves with probability 1, T l >= l shows that it earns at least l. Both
are checked by the engine, with rounding counted against them.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from verification import bounded
from verification.candidates import Search
from verification.engine import backup_bound
from verification.exact import solve_exactly
from verification.mdp import TINY
from verification.plan import Plan
from verification.system import System, reduce

_FALLBACK_WORK = 2_000_000_000  # transitions times sweeps
_FALLBACK_SWEEPS = 20_000


def enclose(plan: Plan, precision: float) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
    """Bounds [2, N], and a function that gives rows [N] whose value lies within them."""
    reduction = reduce(plan)
    system = reduction.system
    bounds, rows = np.zeros((2, 0)), np.zeros(0, int)
    if system.size:
        with np.errstate(all="ignore"):
            bounds, rows = _prove(system, precision, plan.is_probability)
    narrow = _is_narrow(bounds, precision)
    bounds = np.hstack([bounds, np.tile(system.exits, (2, 1))])[:, reduction.places]
    bounds += reduction.infinite
    bounds = bounds if plan.maximise else -bounds[::-1]
    if not narrow and plan.is_probability:
        sweeps = min(_FALLBACK_SWEEPS, _FALLBACK_WORK // plan.mdp.transitions.nnz)
        swept = bounded.enclose(bounded.shortened(plan, sweeps), bounds)
        side, tighter = (1, np.minimum) if plan.maximise else (0, np.maximum)
        bounds[side] = tighter(bounds[side], swept[side])  # the other side is the scheduler's own
    return bounds, functools.partial(reduction.scheduler, rows)


def _prove(system: System, precision: float, is_probability: bool) -> tuple[np.ndarray, np.ndarray]:
    """Bounds [2, n], and the rows [n] that earn the lower one."""
    floor, ceiling = sorted(system.exits) if is_probability else (-np.inf, np.inf)
    bounds = np.repeat([[floor], [ceiling]], system.size, 1)
    search, rows = Search(system), None
    for lower, upper, margin, tolerance in _candidates(search, precision):
        assert search.rows is not None
        lower[:-2] = np.maximum(lower[:-2], floor)
        if _earns(system, search.rows, lower, floor):
            bounds[0], rows = lower[:-2], search.rows
        upper[:-2] = np.minimum(upper[:-2], ceiling)
        if not (proved := _caps(system, upper, ceiling)):
            # Another row is as good and takes longer: solve for the margin as an extra gain.
            upper = Search(system, search.rows).improve(system.gain + margin, upper, tolerance)
            upper[:-2] = np.minimum(upper[:-2], ceiling)
        if proved or _caps(system, upper, ceiling):
            bounds[1] = np.minimum(bounds[1], upper[:-2])
        if rows is not None and _is_narrow(bounds, precision):
            return bounds, rows
    if exact := solve_exactly(system):
        values, rows = exact
        # Room for the file's decimals, each of which float64 has moved by up to half a unit.
        slack = min(precision / 4, 4 * system.size * search.noise) * np.maximum(
            abs(np.nan_to_num(values, posinf=0)), TINY if is_probability else 1
        )
        return np.clip([values - slack, values + slack], floor, ceiling), rows
    return bounds, system.leaving if rows is None else rows


def _candidates(search: Search, precision: float) -> Iterator[tuple]:
    """Lower and upper values [n + 2], the margin [C] they should have, and a tolerance for it.

    They are v -+ scale * w, where a backup lowers w by at least `drift`. So each backup has a margin
    of scale * drift, which must exceed the residual of v and all rounding.
    """
    system, gain = search.system, search.system.gain
    values = np.append(np.zeros(system.size), system.exits)

    def around(spread: np.ndarray, drift: np.ndarray, most: float) -> tuple:
        needed = search.noise * 4 * (abs(gain) + system.matrix @ abs(values)) + 4 * TINY
        residual = gain + system.discount * (system.matrix @ values) - values[system.owners]
        residual[search.rows] = abs(residual[search.rows])
        drifts = drift[system.owners]
        scale = np.max((needed + residual) / drifts)
        scale = max(min(2 * scale, most), 1.1 * scale)
        shift, margin = np.append(scale * spread, [0, 0]), scale * drifts / 2
        return values - shift, values + shift, margin, (margin.min() / 2, 0)

    least = abs(gain).min()
    if system.discount < 1:
        drift, scale = 1 - system.discount, precision / 2.5
        values = search.improve(gain, values, (scale * drift / 2, 0))
        yield around(np.ones(system.size), np.full(system.size, drift), scale)
    elif least > 0 and (gain.min() > 0 or gain.max() < 0):
        values = search.improve(gain, values, (precision / 2.5 * least / 2, 0))
        yield around(abs(values[:-2]), np.full(system.size, least), precision / 2.5)
    scale = precision * 1e-3
    for share in (2.5, 250):
        values = search.improve(gain, values, (scale / 2, scale / 2))
        drift = 1 + abs(values[:-2])
        for _ in range(3):
            rows, spread = search.rows, search.total(drift)
            scale = precision / share * np.min(np.maximum(1, abs(values[:-2])) / spread)
            if not scale > 0:
                return
            values = search.improve(gain, values, (scale / 2, scale / 2))
            if np.array_equal(rows, search.rows):  # type: ignore[arg-type]
                break
        yield around(spread, drift, scale)


def _earns(system: System, rows: np.ndarray, lower: np.ndarray, floor: float) -> bool:
    """Whether these rows are proved to earn `lower`. No value is below `floor`."""
    if not np.isfinite(lower).all() or system.trapped(rows).any():
        return False
    owners, gain = np.arange(system.size), system.gain[rows]
    least = -backup_bound(system.matrix[rows], owners, -gain, system.discount, -lower)
    return bool(np.all(np.maximum(least, floor) >= lower[:-2]))


def _caps(system: System, upper: np.ndarray, ceiling: float) -> bool:
    """Whether no scheduler earns more than `upper`. No value is above `ceiling`."""
    if not np.isfinite(upper).all():
        return False
    most = backup_bound(system.matrix, system.owners, system.gain, system.discount, upper)
    return bool(np.all(np.minimum(most, ceiling) <= upper[:-2]))


def _is_narrow(bounds: np.ndarray, precision: float) -> bool:
    room = 0.99 * precision * np.maximum(1, abs(bounds).min(0))
    lower, upper = bounds[:, bounds[0] != bounds[1]]
    return bool(np.all(np.isfinite(upper - lower) & (upper - lower <= room[bounds[0] != bounds[1]])))
