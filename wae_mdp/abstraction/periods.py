"""Makes a counted model's probabilities depend on the step.

A time-homogeneous chain stays in a state for a geometric time, which blurs every deadline. Here
each period weights the successors, by maximum likelihood. In a period of one step that gives the
model the same distribution over states as the episodes have, with no new state or transition.
"""

import dataclasses

import numpy as np
from scipy import sparse

from verification.models.latent import MAX_WEIGHT, LatentMdp
from wae_mdp.abstraction.counting import Transitions

MAX_PERIODS = 256
MAX_ENTRIES = 10_000_000  # periods times transitions, which a check holds in memory
PRIOR_COUNT = 1e-3  # keeps a weight positive, and at 1 where a period says nothing of it
ITERATIONS, MAX_MOMENTUM = 80, 2.0  # the latter as a factor on a weight


def with_periods(mdp: LatentMdp, taken: Transitions, steps: np.ndarray) -> LatentMdp:
    """`steps` [N] says when each transition was taken. After the last, every weight is 1."""
    starts = period_starts(steps, int(np.clip(MAX_ENTRIES // len(mdp.rows), 1, MAX_PERIODS)))
    period = (np.searchsorted(starts, np.arange(steps.max() + 1), "right") - 1)[steps]
    size, visited = len(mdp.states), np.bincount(taken.rows, minlength=mdp.policy.size) > 0
    matrix = sparse.csr_array((mdp.probabilities, (mdp.rows, mdp.columns)), (len(visited), size))

    def counts(index: np.ndarray, height: int) -> np.ndarray:
        cells = np.bincount(index * len(starts) + period, minlength=height * len(starts))
        return cells.reshape(height, len(starts))

    departures = counts((np.cumsum(visited) - 1)[taken.rows], int(visited.sum()))
    weights = _fitted(matrix[np.flatnonzero(visited)], departures, counts(taken.columns, size))
    return dataclasses.replace(
        mdp,
        periods=np.append(starts, steps.max() + 1),
        weights=np.vstack([weights.T, np.ones(size)]).astype(np.float32),
    )


def period_starts(steps: np.ndarray, most: int) -> np.ndarray:
    """At most so many. Each has one step, or about the same share of the transitions."""
    running = np.bincount(steps)  # episodes, at each step
    if len(running) <= most:
        return np.arange(len(running))
    least = int(running.sum() / most) + 1
    # A step that holds more than a period's share is one period, and leaves more to the others.
    while (lower := int(np.minimum(running, least).sum() / most) + 1) < least:
        least = lower
    shares = np.minimum(running, least)
    return np.unique((np.cumsum(shares) - shares) // least, return_index=True)[1]


def _fitted(matrix: sparse.csr_array, departures: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
    """[S, K], by iterative proportional fitting of `matrix` [R, S] to counts [R, K] and [S, K].

    Many weights tend to 0, which is slow without Nesterov's momentum on their logarithms.
    """
    backward, observed = matrix.T.tocsr(), arrivals + PRIOR_COUNT
    weights = ahead = np.ones(arrivals.shape)
    for done in range(ITERATIONS):
        expected = backward @ (departures / (matrix @ ahead)) + PRIOR_COUNT
        before, weights = weights, observed / expected
        ahead = weights * np.clip(weights / before, 1 / MAX_MOMENTUM, MAX_MOMENTUM) ** (
            done / (done + 3)
        )
    return np.clip(weights, 1 / MAX_WEIGHT**0.5, MAX_WEIGHT**0.5)
