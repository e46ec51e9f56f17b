"""How far a point is from those that the teacher's episodes showed."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from wae_support.batching import in_chunks

MAX_POINTS, ITERATIONS = 30_000, 4
MAX_CLUSTERS, MAX_WIDTH = 64, 768  # the latter is clusters times dimensions
MIN_POINTS = 30  # of a cluster
MIN_DEVIATION = 0.01  # of a feature, so that one which never varied stands out when it does
MIN_VARIANCE = 1e-3  # in any direction of a cluster, as a share of the features' own
RADIUS = 0.99  # the quantile of a cluster's distances that counts as 1


@dataclasses.dataclass(frozen=True)
class Clusters:
    """K ellipsoids in d dimensions, by k-means under each cluster's own Mahalanobis distance."""

    whitening: np.ndarray  # float32 [K, d, d]
    centres: np.ndarray  # float32 [K, d], whitened

    def distances(self, points: Any) -> tf.Tensor:
        """[B, d] -> [B, K], squared."""
        count, size = self.centres.shape
        whitened = tf.matmul(points, self.whitening.reshape(count * size, size), transpose_b=True)
        return tf.reduce_sum(tf.square(tf.reshape(whitened, [-1, count, size]) - self.centres), 2)

    def __call__(self, points: Any) -> tf.Tensor:
        """[B, d] -> [B], the distance to the nearest."""
        return tf.reduce_min(self.distances(points), 1)


def fit_clusters(points: np.ndarray) -> Clusters:
    """`points` [V, d]. Each cluster is scaled by its own tail, since those of impacts are heavy."""
    scale = np.maximum(points.std(0, np.float64), MIN_DEVIATION)
    points = points[np.random.default_rng(0).permutation(len(points))[:MAX_POINTS]]
    size = points.shape[1]
    count = max(min(MAX_CLUSTERS, MAX_WIDTH // size, len(points) // (4 * MIN_POINTS)), 1)
    whitening = np.tile(np.diag(1 / scale), (count, 1, 1))
    clusters = Clusters(whitening.astype(np.float32), (points[:count] / scale).astype(np.float32))
    for _ in range(ITERATIONS):
        nearest = in_chunks(clusters.distances, points).argmin(1)
        groups = [points[nearest == k] for k in np.flatnonzero(np.bincount(nearest) >= MIN_POINTS)]
        fitted = [_ellipsoid(group, scale) for group in groups or [points]]
        clusters = Clusters(*(np.array(part, np.float32) for part in zip(*fitted, strict=True)))
    return clusters


def _ellipsoid(points: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = points.mean(0, np.float64)
    offsets = points - centre
    covariance = offsets.T @ offsets / len(points) + MIN_VARIANCE * np.diag(scale**2)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    whitening /= max(np.quantile(np.linalg.norm(offsets @ whitening.T, axis=1), RADIUS), 1)
    return whitening, whitening @ centre
