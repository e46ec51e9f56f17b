"""Finds, for each leaf of a forest, the threshold on a feature that removes most error."""

from collections.abc import Sequence

import numpy as np

from wae_mdp.abstraction.criteria import Residuals, means

MIN_VISITS = 5  # of a leaf
BINS, DEVIATIONS = 32, 2  # thresholds tried, within so many deviations of a feature's mean


def best_splits(
    nodes: np.ndarray,
    size: int,
    features: np.ndarray,
    missed: Sequence[Residuals],
    min_visits: int = MIN_VISITS,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`nodes` [N] are the leaves, numbered below `size`, that the steps start in.

    A split's gain is the error that lies in the covariance between its two sides. Returns the best
    one's gain, its row of `features` [K, N] and its threshold, each [size].
    """
    found = [_best_threshold(nodes, size, values, missed, min_visits) for values in features]
    gains, thresholds = np.array(found).transpose(1, 0, 2)
    feature = gains.argmax(0)
    return gains.max(0), feature, thresholds[feature, np.arange(size)]


def _best_threshold(
    nodes: np.ndarray, size: int, values: np.ndarray, missed: Sequence[Residuals], min_visits: int
) -> tuple[np.ndarray, np.ndarray]:
    """Its gain and itself, each [size]."""
    centre = means(nodes, values, size)
    offsets = values - centre[nodes]
    width = 2 * DEVIATIONS * np.sqrt(means(nodes, offsets**2, size)) / BINS + 1e-9
    bins = nodes * BINS + np.clip(offsets / width[nodes] + BINS / 2, 0, BINS - 1).astype(int)

    def below(weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(bins, weights, size * BINS).reshape(size, BINS).cumsum(1)

    left = below()
    right = left[:, -1:] - left
    gain = sum(r.error / (r.first @ r.second) * below(r.first) * below(r.second) for r in missed)
    gain = gain * (left + right) / np.maximum(left * right, 1)
    gain[np.minimum(left, right) < min_visits] = 0
    return gain.max(1), centre + (gain.argmax(1) + 1 - BINS / 2) * width
