"""How far a point is from those that the teacher's episodes showed."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from wae_support.batching import in_chunks

MAX_POINTS, ITERATIONS = 30_000, 8
MAX_CLUSTERS, MAX_WIDTH = 64, 768  # the latter is clusters times dimensions
MIN_POINTS = 30  # of a cluster
MIN_DEVIATION = 0.01  # of a feature, so that one which never varied stands out when it does
MIN_VARIANCE = 1e-3  # in any direction of a cluster, as a share of the features' own
RADIUS = 0.99  # the quantile of a cluster's distances that counts as 1

type Ellipsoid = tuple[np.ndarray, np.ndarray]  # its whitening [d, d], and its whitened centre


@dataclasses.dataclass(frozen=True)
class Clusters:
    """K ellipsoids in d dimensions, from a Gaussian mixture that is fitted by hard EM."""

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
    clusters = _clusters([(np.diag(1 / scale), point / scale) for point in points[:count]])
    log_weights = np.zeros(count)
    for _ in range(ITERATIONS):
        # By distance alone, a wide cluster would swallow its narrow neighbours.
        log_densities = log_weights + np.linalg.slogdet(clusters.whitening).logabsdet
        owners = (in_chunks(clusters.distances, points) - 2 * log_densities).argmin(1)
        kept = np.flatnonzero(np.bincount(owners) >= MIN_POINTS)
        groups = [points[owners == k] for k in kept] or [points]
        normals = [_normal(group, scale) for group in groups]
        clusters, log_weights = _clusters(normals), np.log([len(group) for group in groups])
    return _clusters(list(map(_scaled, normals, groups, strict=True)))


def _clusters(ellipsoids: list[Ellipsoid]) -> Clusters:
    return Clusters(*(np.array(part, np.float32) for part in zip(*ellipsoids, strict=True)))


def _normal(points: np.ndarray, scale: np.ndarray) -> Ellipsoid:
    centre = points.mean(0, np.float64)
    offsets = points - centre
    covariance = offsets.T @ offsets / len(points) + MIN_VARIANCE * np.diag(scale**2)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    return whitening, whitening @ centre


def _scaled(normal: Ellipsoid, points: np.ndarray) -> Ellipsoid:
    whitening, centre = normal
    radius = max(np.quantile(np.linalg.norm(points @ whitening.T - centre, axis=1), RADIUS), 1)
    return whitening / radius, centre / radius
