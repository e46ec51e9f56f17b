"""Backward induction through a product's stages, with a bound on all that rounding can do."""

from collections.abc import Callable, Iterator

import numpy as np

from verification.mdp import TINY, rounding, rows_of
from verification.models.product import Product, Stage
from verification.solvers import watch
from verification.solvers.engine import Operator

UNDERFLOW = TINY**0.5 * 1e20  # more than all that underflow, or raising tiny entries, can change
_STEPS_PER_CALL, _WORK_PER_CALL = 32, 100_000_000  # of the engine; work is steps times transitions


def enclose(product: Product, final: np.ndarray) -> np.ndarray:
    """[2, N], bounds on the values at step 0, from bounds [2, N] at the end of the stages."""
    first = next((stage for stage in product.stages if stage.steps), None)
    if first is None:
        return final
    bounds = _induct(product, final, 0)
    given = (final, product.reward, *(stage.values for stage in product.stages))
    if not all(np.array_equal(*pair) for pair in given):
        bounds[1] = _induct(product, final, 1)[1]
    if not product.is_probability:  # a sum keeps the sign that all its terms share
        if product.reward[0].min() >= 0 and final[0].min() >= 0:
            bounds[0] = np.maximum(bounds[0], 0)
        if product.reward[1].max() <= 0 and not np.any(np.isfinite(final[1]) & (final[1] > 0)):
            bounds[1] = np.where(np.isfinite(bounds[1]), np.minimum(bounds[1], 0), bounds[1])
    return np.where(first.settled, first.values, bounds) + 0.0  # no -0.0


def is_never(product: Product, final: np.ndarray, winning: bool) -> np.ndarray:
    """bool [N]: where the graph alone shows that a probability is 0, or else that it is 1."""
    sign = 1 if product.maximise == winning else -1

    def possible(bounds: np.ndarray) -> np.ndarray:
        return sign * (bounds[1] > 0 if winning else bounds[0] < 1).astype(float)

    values = possible(final)  # each then counts the paths that are possible
    for stage, backup in _operators(product, product.reward[0], 1, possible, np.ones_like):
        for steps in _calls(stage):
            if watch.current().should_stop("looking for probabilities that are exactly 0 or 1"):
                return np.zeros(len(values), bool)
            before, values = values, np.sign(backup(values, steps)[0])
            repeats = np.array_equal(before, values)  # perhaps with a period above 1
            if repeats and np.array_equal(np.sign(backup(values, 1)[0]), values):
                break
    return values == 0


def _operators(
    product: Product,
    reward: np.ndarray,
    discount: float,
    fixed: Callable[[np.ndarray], np.ndarray],
    weights: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Iterator[tuple[Stage, Operator]]:
    """From the last stage to the first. `fixed` and `weights` read its values and probabilities."""

    def structure(stage: Stage) -> tuple[np.ndarray, ...]:
        return stage.matrix.indices, stage.settled, stage.values

    later: tuple[Stage, Operator] | None = None
    for stage in (stage for stage in reversed(product.stages) if stage.steps):
        data, edges = weights(stage.matrix.data), stage.matrix
        if later and all(map(np.array_equal, structure(stage), structure(later[0]), strict=True)):
            (backup := later[1]).set_probabilities(data)
        else:
            edges = rows_of(data, edges.indices, edges.indptr, product.mdp.size)
            backup = Operator(
                product.mdp, edges, reward, discount, stage.settled, fixed(stage.values)
            )
        yield (later := (stage, backup))


def _calls(stage: Stage) -> Iterator[int]:
    """The stage's steps, in parts between which a check can be stopped."""
    most = int(np.clip(_WORK_PER_CALL // stage.matrix.nnz, 1, _STEPS_PER_CALL))
    return (min(most, stage.steps - done) for done in range(0, stage.steps, most))


def _induct(product: Product, final: np.ndarray, side: int) -> np.ndarray:
    """Bounds [2, N] on the values that follow from one side of the product's inputs."""
    ends, largest = _backward(product, final, side)
    largest += _STEPS_PER_CALL * abs(product.reward[side]).max()  # it was seen between calls only
    ends += _error(product, side, ends, max(largest, _largest(ends))) * [[-1], [1]]
    return ends if product.maximise else -ends[::-1]


def _backward(product: Product, final: np.ndarray, side: int) -> tuple[np.ndarray, float]:
    """Bounds [2, N], equal unless the check is stopped, and the largest value seen on the way.

    They leave out rounding, and have their sign changed for a minimum.
    """
    sign, watching = 1 if product.maximise else -1, watch.current()
    values, reward = sign * final[side], sign * product.reward[side]
    total = left = sum(stage.steps for stage in product.stages)
    largest = _largest(values)
    for stage, backup in _operators(product, reward, product.discount, lambda v: sign * v[side]):
        earlier = left - stage.steps
        for steps in _calls(stage):
            values, converged = backup(values, steps)
            largest, left = max(largest, _largest(values)), earlier if converged else left - steps
            progress = f"step {total - left:,} of {total:,}"
            if left > _STEPS_PER_CALL and watching.should_stop(progress):
                following = None if earlier or converged else backup(values, 1)[0]
                return _unfinished(product, side, values, following, left), largest
            if converged:
                break
    return np.stack([values, values]), largest


def _unfinished(
    product: Product, side: int, values: np.ndarray, following: np.ndarray | None, steps: int
) -> np.ndarray:
    """Bounds [2, N] on what so many more backups make of `values`.

    `following` is the next backup, if all the others apply the same operator. That is monotone, so
    values that all rise, or all fall, keep doing so.
    """
    sign = 1 if product.maximise else -1
    reward = sign * product.reward[side]
    known = [values, *(sign * stage.values[side, stage.settled] for stage in product.stages)]
    reached, ends = np.concatenate([*known, [0]]), np.empty((2, len(values)))
    ends[0] = reached.min() + steps * min(reward.min(), 0)
    ends[1] = reached.max() + steps * max(reward.max(), 0)
    if following is not None and np.all(following >= values):
        ends[0] = values
    if following is not None and np.all(following <= values):
        ends[1] = values
    return ends


def _error(product: Product, side: int, values: np.ndarray, largest: float) -> np.ndarray:
    """A bound on the rounding error of `values`, where no value on the way exceeded `largest`.

    A backup never enlarges an error, so errors add up over the steps. Where all terms have one
    sign nothing cancels, and each step's error is relative to the value itself.
    """
    episodes, reward = product.episodes, product.reward[side]
    terms = np.diff(product.mdp.transitions.indptr).max() + (episodes.mixed if episodes else 0)
    steps = 2.0 + sum(stage.steps for stage in product.stages)
    cancelling = episodes.mixed_reward if episodes and not product.is_probability else 0
    if cancelling or reward.min() < 0 < reward.max():
        scale = np.full(values.shape, largest + max(cancelling, abs(reward).max()))
        steps = min(steps, 2 + 1 / max(1 - product.discount, TINY))
    else:
        scale = np.where(np.isfinite(values), abs(values), 0)
    return np.expm1(2 * steps * rounding(terms)) * scale + UNDERFLOW * (1 + largest)


def _largest(values: np.ndarray) -> float:
    """Of the finite absolute values."""
    sizes = abs(values)
    largest = sizes.max()
    return float(largest if largest < np.inf else sizes[sizes < np.inf].max(initial=0))
