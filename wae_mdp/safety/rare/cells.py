"""Cells that refine the encoder's states, and reach as far as any observation has been."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

RIDGE = 1e-6
MIN_RADIUS = 0.05  # in standard deviations; anything finer is taken for noise
MAX_STRETCH, MAX_DIRECTIONS = 8, 3
OTHER_STATE = 1e4  # added to the squared distance from a centre in another state of the encoder


class Sample(NamedTuple):
    points: np.ndarray  # [N, D]
    weights: np.ndarray

    def moments(self, features: Features) -> np.ndarray:
        """[F, F] the second ones."""
        values = features(self.points).astype(float)
        return (values.T * self.weights) @ values / self.weights.sum()


class Features(NamedTuple):
    """A linear map of observations, which takes their mean to 0."""

    mean: np.ndarray  # [D]
    matrix: np.ndarray  # [D, F]

    @staticmethod
    def forecast(usual: Sample, after: np.ndarray) -> Features:
        """Of what comes next [N, F], in its standard deviations. Pure noise drops out of it."""
        (inputs, spread), (targets, _) = _standardised(usual.points), _standardised(after)
        gram = inputs.T @ inputs + RIDGE * len(inputs) * np.eye(inputs.shape[1])
        matrix = np.linalg.solve(gram, inputs.T @ targets) / spread[:, None]
        return Features(np.average(usual.points, 0, usual.weights), matrix)

    def whitened(self, usual: Sample) -> Features:
        """Their norm is Mahalanobis's distance from the usual."""
        covariance = usual.moments(self) + MIN_RADIUS**2 * np.eye(self.matrix.shape[1])
        variances, directions = linalg.eigh(covariance)
        return Features(self.mean, self.matrix @ directions / np.sqrt(variances))

    def stretched(self, usual: Sample, failing: Sample) -> Features:
        """Along the directions in which the `failing` points lie farthest from the usual."""
        white = self.whitened(usual)
        ratios, directions = linalg.eigh(failing.moments(white))
        spreads = np.maximum((white(usual.points) @ directions).std(0), 1)
        added = (directions / spreads * ratios / max(ratios[-1], 1))[:, -MAX_DIRECTIONS:]
        shrunk = self.matrix / np.clip(ratios[-1], 1, MAX_STRETCH)
        return Features(self.mean, np.hstack([shrunk, white.matrix @ added]))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return ((points - self.mean) @ self.matrix).astype(np.float32)


class Cells(NamedTuple):
    """A cell holds what is nearest to its centre, among the centres in the same encoder state."""

    features: Features
    centres: np.ndarray  # [K, F]
    states: np.ndarray  # [K]

    @staticmethod
    def fit(features: Features, points: np.ndarray, states: np.ndarray, most: int) -> Cells:
        """Gonzalez's farthest-first traversal, which gives the outliers cells of their own."""
        columns = np.ascontiguousarray(features(points).T)
        distances, chosen = np.full(len(points), np.inf, np.float32), [0]
        while True:
            last = chosen[-1]
            new = np.square(columns - columns[:, last, None]).sum(0)
            new += (states != states[last]) * np.float32(OTHER_STATE)
            farthest = int(np.minimum(distances, new, out=distances).argmax())
            if len(chosen) >= most or distances[farthest] < MIN_RADIUS**2:
                return Cells(features, columns.T[chosen], states[chosen])
            chosen.append(farthest)

    def of(self, points: np.ndarray, states: np.ndarray) -> np.ndarray:
        """[B] numbers of cells."""
        distances = self.features(points) @ (-2 * self.centres.T)
        distances += np.square(self.centres).sum(1)
        if self.states.any():
            distances += (states[:, None] != self.states) * np.float32(OTHER_STATE)
        return distances.argmin(1)


def _standardised(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the spread of each column, which is infinite for a constant one."""
    values = values.astype(float)
    spread = np.where(np.ptp(values, axis=0) > 0, values.std(0), np.inf)
    return (values - values.mean(0)) / spread, spread
