"""The actions that a shield may take in place of the teacher's."""

import warnings

import numpy as np
import tensorflow as tf
from scipy.cluster.vq import kmeans2

from policies.spaces.actions import ActionLayout

LATENT_ACTIONS = 8  # that stand for any actions but Discrete ones
SAMPLE = 2000  # of the teacher's actions, and as many uniform ones


def fallbacks(layout: ActionLayout, taught: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[K, ...] every Discrete action, or else the centres of clusters of actions.

    Beside those that were `taught`, the clusters hold uniform ones: what is safer may be something
    that the teacher never does.
    """
    if layout.discrete:
        return np.arange(layout.count)
    sample = np.concatenate([rng.choice(taught, SAMPLE), layout.uniform(rng.random(SAMPLE))])
    if len(distinct := np.unique(sample, axis=0)) <= 2 * LATENT_ACTIONS:
        return distinct
    rows = sample.reshape(len(sample), -1).astype(float)
    scale = rows.std(0) + 1e-12
    with warnings.catch_warnings(action="ignore"):  # of an empty cluster, which keeps its centre
        centres = kmeans2(rows / scale, LATENT_ACTIONS, minit="++", seed=rng)[0] * scale
    return np.unique(layout.nearest(tf.constant(centres.reshape(-1, *layout.shape))), axis=0)
