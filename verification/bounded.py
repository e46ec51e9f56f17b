"""Backward induction through a plan's stages, with a bound on all that rounding can do."""

import numpy as np

from verification.engine import sweep
from verification.mdp import TINY, rounding, rows_of
from verification.plan import Plan

UNDERFLOW = TINY**0.5 * 1e20  # more than all that underflow, or raising tiny entries, can change


def enclose(plan: Plan, final: np.ndarray) -> np.ndarray:
    """[2, N], bounds on the values at step 0, from bounds [2, N] at the end of the stages."""
    if not plan.stages:
        return final
    lower, error = _induct(plan, final, 0)
    given = (final, plan.gain, *(stage.values for stage in plan.stages))
    upper, upper_error = lower, error
    if not all(np.array_equal(*pair) for pair in given):
        upper, upper_error = _induct(plan, final, 1)
    bounds = np.stack([lower - error, upper + upper_error])
    if not plan.is_probability:  # a sum keeps the sign that all its terms share
        bounds[0] = np.maximum(bounds[0], 0 if plan.gain[0].min() >= 0 else -np.inf)
        bounds[1] = np.where(
            (plan.gain[1].max() <= 0) & (upper <= 0), np.minimum(bounds[1], 0), bounds[1]
        )
    first = next((stage for stage in plan.stages if stage.steps), None)
    return bounds if first is None else np.where(first.settled, first.values, bounds)


def is_never(plan: Plan, final: np.ndarray, winning: bool) -> np.ndarray:
    """bool [N]: where the graph alone shows that a probability is 0, or else that it is 1."""
    sign = 1 if plan.maximise == winning else -1

    def possible(bounds: np.ndarray) -> np.ndarray:
        return sign * (bounds[1] > 0 if winning else bounds[0] < 1).astype(float)

    values, ones = possible(final), np.ones(plan.mdp.transitions.nnz)
    for stage in reversed(plan.stages):
        edges = rows_of(ones, stage.matrix.indices, stage.matrix.indptr, plan.mdp.size)
        settled = (stage.settled, possible(stage.values))
        values, _ = sweep(edges, plan.mdp.owners, plan.gain[0], 1, values, stage.steps, settled, 1)
    return values == 0


def _induct(plan: Plan, final: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """One side's values [N], and the bound on their error.

    A backup never enlarges an error, so errors add up over the steps. Where all terms have one
    sign nothing cancels, and each step's error is relative to the value itself.
    """
    sign, gain = 1 if plan.maximise else -1, plan.gain[side]
    values, largest = sign * final[side], 0.0
    for stage in reversed(plan.stages):
        settled = (stage.settled, sign * stage.values[side])
        values, reached = sweep(
            stage.matrix, plan.mdp.owners, sign * gain, plan.discount, values, stage.steps, settled
        )
        largest = max(largest, reached)
    episodes = plan.episodes
    terms = np.diff(plan.mdp.transitions.indptr).max() + (episodes.mixed if episodes else 0)
    steps = 2.0 + sum(stage.steps for stage in plan.stages)
    cancelling = episodes.mixed_reward if episodes and not plan.is_probability else 0
    if cancelling or gain.min() < 0 < gain.max():
        scale = np.full(len(values), largest + max(cancelling, abs(gain).max()))
        steps = min(steps, 2 + 1 / max(1 - plan.discount, TINY))
    else:
        scale = np.where(np.isfinite(values), abs(values), 0)
    return sign * values, np.expm1(2 * steps * rounding(terms)) * scale + UNDERFLOW * (1 + largest)
