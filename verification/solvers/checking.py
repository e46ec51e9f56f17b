"""From a model and a property, through their product and the solvers, to a result."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from verification.logic.formulas import Property, Threshold
from verification.mdp import UNIT, Mdp, rounding
from verification.models.latent import LatentMdp
from verification.models.memory import Memory
from verification.models.product import Product, make_product
from verification.solvers import finite_horizon, watch
from verification.solvers.schedulers import Scheduler, schedule
from verification.solvers.witnesses import Witness, likeliest
from wae_support.errors import InputError

DEFAULT_PRECISION, FINEST_PRECISION = 1e-6, 1e-12
_MAY_BE_ZERO = 1e-100  # a smaller upper end may be rounding alone


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    lower: float  # from the initial distribution
    upper: float
    state_lower: np.ndarray  # [S], for a path that starts there at step 0
    state_upper: np.ndarray
    memory: Memory  # names the scheduler's further states, if a formula needs any
    _schedule: Callable[[], Scheduler] = dataclasses.field(repr=False)
    _has_choices: bool = dataclasses.field(repr=False)

    @functools.cached_property
    def scheduler(self) -> Scheduler | None:
        """One whose value lies in the interval, found on first use. None without choices."""
        return self._schedule() if self._has_choices else None


def check(
    model: LatentMdp | Mdp,
    prop: Property,
    *,
    discount: float = 1.0,
    precision: float = DEFAULT_PRECISION,
) -> Result:
    """`discount` applies to P only. `precision` is the interval's width, relative to the value.

    For rewards of both signs it is absolute below 1. The interval is wider where the model has
    unknown mass, where float64 cannot prove more, or if `watch.watching` has stopped the check.
    """
    if not FINEST_PRECISION <= precision <= 1:
        raise InputError(f"the precision must be from {FINEST_PRECISION} to 1, not {precision}")
    product = make_product(model, prop, discount)
    solve = functools.partial(_solve, product, len(model.initial))
    result = solve(precision)
    if not _is_open(prop.threshold, result):
        return result
    if product.forever is not None and precision > FINEST_PRECISION:
        result = min(result, solve(FINEST_PRECISION), key=lambda found: found.upper - found.lower)
    if prop.threshold and isinstance(model, Mdp) and _is_open(prop.threshold, result):
        from verification.solvers.rational import as_written, exact_value

        value, bound = exact_value(product), prop.threshold.bound
        if value is not None and (1 - value if product.negated else value) == as_written(bound):
            return dataclasses.replace(result, lower=bound, upper=bound)
    return result


def witnesses(
    model: LatentMdp | Mdp, prop: Property, count: int = 1, *, negate: bool = False
) -> list[Witness]:
    """The likeliest paths that satisfy the path formula, or break it if `negate`.

    For min and max they follow the optimal scheduler. There may be fewer than `count`.
    """
    if prop.kind != "P":
        raise InputError(f"{prop.text}: only P has witness paths")
    product, size = make_product(model, prop), len(model.initial)
    scheduler = Scheduler(np.zeros(1, int), np.zeros((1, product.mdp.size), np.uint8))
    if not product.mdp.is_chain:
        scheduler = _solve(product, size, DEFAULT_PRECISION)._schedule()
    return [
        Witness(tuple(state for state in path.states if state < size), path.probability)
        for path in likeliest(product, scheduler, product.negated == negate, count)
    ]


def complemented(product: Product) -> Product:
    """Its stages give the chance that the automaton rejects."""
    stages = tuple(dataclasses.replace(s, values=1 - s.values[::-1]) for s in product.stages)
    return dataclasses.replace(product, stages=stages, maximise=not product.maximise)


def _is_open(threshold: Threshold | None, result: Result) -> bool:
    """Whether more work might still decide the threshold."""
    undecided = threshold and threshold.decide(result.lower, result.upper) == "undecided"
    return bool(undecided) and not watch.current().should_stop()


def _solve(product: Product, size: int, precision: float) -> Result:
    # 1 - p would lose the digits of a small answer, so the complement is solved for directly.
    complement = product.negated and product.discount == 1
    final, unbounded_rows = product.final, None
    if final is None:
        from verification.solvers import infinite_horizon  # runs never need its compiled kernels

        final, unbounded_rows = infinite_horizon.enclose(product, precision, complement)
    elif complement:
        final = 1 - final[::-1]
    if complement:
        product = complemented(product)
    bounds = finite_horizon.enclose(product, final)
    if product.is_probability and (product.stages or product.discount < 1):
        bounds = _with_exact_ends(product, final, np.clip(bounds, 0, 1))
    if product.negated and not complement:
        inexact = (bounds > 0) & (bounds < 1)
        bounds = np.clip(1 - bounds[::-1] + inexact[::-1] * [[-2 * UNIT], [2 * UNIT]], 0, 1)
    return Result(
        *_expectation(product.mdp.initial, bounds),
        bounds[0, :size],
        bounds[1, :size],
        product.memory,
        lambda: schedule(product, final, unbounded_rows() if unbounded_rows else None),
        not product.mdp.is_chain,
    )


def _with_exact_ends(product: Product, final: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Exactly 0 or 1 where the graph says so, if an initial state may have that value."""
    lower, upper = bounds[:, product.mdp.initial > 0]
    if product.stages and np.any((upper > 0) & (upper < _MAY_BE_ZERO)):
        bounds[:, finite_horizon.is_never(product, final, winning=True)] = 0
    if product.stages and product.discount == 1 and np.any((upper == 1) & (lower < 1)):
        bounds[:, finite_horizon.is_never(product, final, winning=False)] = 1
    return bounds


def _expectation(initial: np.ndarray, bounds: np.ndarray) -> tuple[float, float]:
    states, ends = np.flatnonzero(initial > 0), []
    weights = initial[states]
    for values, side in zip(bounds[:, states], (-1, 1), strict=True):
        if np.isinf(values).any():  # with both signs, the mean is undefined
            ends.append(side * np.max(side * values[np.isinf(values)]))
        else:
            mean = weights @ values + side * rounding(len(weights)) * (weights @ abs(values))
            ends.append(np.clip(mean, values.min(), values.max()))
    return float(ends[0]) + 0.0, float(ends[1]) + 0.0
