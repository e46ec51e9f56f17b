"""What the monitor reads from an observation and a step."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from wae_mdp.abstraction.partition import MAX_RAW_FEATURES
from wae_mdp.latent.distributions import pack
from wae_mdp.latent.model import LatentModel
from wae_mdp.safety.monitoring.outcomes import Outcomes, draw
from wae_support.batching import MAX_NUMBERS

BLOCKS = 16  # of neighbouring features, whose means stand for a wide observation
COMPARED_ROWS, MIN_VARIANCE = 2000, 0.1  # to choose among a wide observation's features


@dataclasses.dataclass(frozen=True)
class Features:
    model: LatentModel
    labels: list[int]  # the state labels that the failure depends on
    chosen: np.ndarray  # the standardised features that cells may be split on

    @staticmethod
    def of(model: LatentModel, outcomes: Outcomes, observations: Any) -> Features:
        names = model.labels.names[: model.labels.state_count]
        labels = [i for i, name in enumerate(names) if name in outcomes.failure.prop.labels]
        chosen = np.arange(model.feature_size)
        if (
            len(chosen) > MAX_RAW_FEATURES
            and (weights := outcomes.before_failure(outcomes.shortly)).any()
        ):
            chosen = np.argsort(-_divergences(model, observations, weights, outcomes.is_open))
        return Features(model, labels, chosen[:MAX_RAW_FEATURES])

    def __call__(self, observations: tf.Tensor, steps: tf.Tensor) -> dict[str, tf.Tensor]:
        """[B, D], [B] -> the `root` [B] of its tree, and [B, ·] for `cells` and `familiarity`."""
        model = self.model
        raw = model.features(observations)
        logits = tf.cast(model.free_logits(raw), tf.float32)
        held = tf.gather(model.labels.of_states(observations), np.array(self.labels, int), axis=1)
        elapsed = tf.math.log1p(tf.cast(tf.maximum(steps, 0), tf.float32))[:, None]
        summary = [raw] if model.feature_size <= MAX_RAW_FEATURES else [logits, _block_means(raw)]
        return {
            "root": pack(held),
            "cells": tf.concat([tf.gather(raw, self.chosen, axis=1), logits], 1),
            "familiarity": tf.concat([*summary, elapsed], 1),
        }


def _block_means(raw: tf.Tensor) -> tf.Tensor:
    sizes = [len(block) for block in np.array_split(np.arange(raw.shape[1]), BLOCKS)]
    return tf.stack([tf.reduce_mean(block, 1) for block in tf.split(raw, sizes, 1)], 1)


def _divergences(model: LatentModel, observations: Any, *weights: np.ndarray) -> np.ndarray:
    """[F] Kullback and Leibler's, between normal fits of each feature under two weights [V]."""
    count = min(COMPARED_ROWS, 4 * MAX_NUMBERS // model.feature_size)
    one, other = (model.features(observations[draw(w, count)]).numpy() for w in weights)
    variance, usual = one.var(0) + MIN_VARIANCE, other.var(0) + MIN_VARIANCE
    return ((one.mean(0) - other.mean(0)) ** 2 + variance) / usual - np.log(variance / usual)
