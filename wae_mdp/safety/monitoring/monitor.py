"""The monitor, and RUN/monitor: a SavedModel that needs none of our code."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from policies.spaces.observations import ObservationLayout
from wae_mdp.latent.model import LatentModel
from wae_mdp.safety.monitoring.calibration import calibrate_alarm, calibrate_distance
from wae_mdp.safety.monitoring.cells import Cells, fit_cells
from wae_mdp.safety.monitoring.familiarity import Clusters, fit_clusters
from wae_mdp.safety.monitoring.features import Features
from wae_mdp.safety.monitoring.outcomes import Outcomes
from wae_support.batching import in_chunks
from wae_support.files import atomic

STEP = "step"  # an input of `watch`; a key of the observation with this name gets a trailing _


@dataclasses.dataclass(frozen=True)
class Monitor:
    features: Features
    cells: Cells
    clusters: Clusters
    horizon: int
    alarm_threshold: float = 1.0  # of the risk
    distance_threshold: float = np.inf

    @staticmethod
    def fitted(model: LatentModel, outcomes: Outcomes, observations: Any, horizon: int) -> Monitor:
        """`observations` [V, D] are those of the episodes in `outcomes`."""
        features = Features.of(model, outcomes, observations)
        read = in_chunks(features, observations, outcomes.step)
        cells = fit_cells(outcomes, read["root"], read["cells"], horizon)
        return Monitor(features, cells, fit_clusters(read["familiarity"]), horizon)

    def calibrated(
        self, outcomes: Outcomes, observations: Any, recall: float
    ) -> tuple[Monitor, float | None]:
        """With the share of failures that its alarm promises to catch, if it can promise any."""
        scores = in_chunks(self._scores, observations, outcomes.step)
        alarm = calibrate_alarm(outcomes.peaks(scores["risk"]), outcomes.failed, recall)
        radius = calibrate_distance(np.maximum.reduceat(scores["distance"], outcomes.traces.firsts))
        monitor = dataclasses.replace(
            self, alarm_threshold=alarm.threshold, distance_threshold=radius
        )
        return monitor, alarm.promised

    def _scores(self, observations: tf.Tensor, steps: tf.Tensor) -> dict[str, tf.Tensor]:
        """NaN, and labels of the failure that were never seen together, have the risk 1."""
        read = self.features(observations, steps)
        risk, is_known = self.cells(read["root"], read["cells"], steps)
        is_known &= tf.reduce_all(tf.math.is_finite(read["familiarity"]), 1)
        return {
            "risk": tf.where(is_known, risk, 1.0),
            "distance": self.clusters(read["familiarity"]),
            "is_known": is_known,
        }

    def _watch(self, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        *observation, steps = inputs
        scores = self._scores(self.features.model.observations.flatten_tensors(observation), steps)
        is_near = scores["distance"] <= self.distance_threshold
        return {
            "risk": scores["risk"],
            "alarm": scores["risk"] >= self.alarm_threshold,
            "unfamiliar": ~(is_near & scores["is_known"] & (steps >= 0) & (steps <= self.horizon)),
        }

    def save(self, path: Path) -> None:
        own = self.features.model.observations.input_specs()
        specs = [tf.TensorSpec(spec.shape, spec.dtype, _input_name(spec.name)) for spec in own]
        specs.append(tf.TensorSpec([None], tf.int64, STEP))
        watch, root = tf.function(self._watch, autograph=False), tf.Module()
        signature = watch.get_concrete_function(*specs)
        root.weights = list(signature.variables)
        with atomic(path) as scratch:
            options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
            tf.saved_model.save(root, str(scratch), {"watch": signature}, options)


class SavedMonitor:
    """It is the saved one, and not our objects, that the certificate measures."""

    def __init__(self, folder: Path, layout: ObservationLayout) -> None:
        self._saved, self._layout = tf.saved_model.load(str(folder)), layout

    def __call__(self, observations: Any, steps: np.ndarray) -> dict[str, np.ndarray]:
        """[B, D], [B] -> the outputs [B] of `watch`."""
        return in_chunks(self._watch, observations, steps)

    def _watch(self, rows: np.ndarray, steps: np.ndarray) -> dict[str, tf.Tensor]:
        given = {_input_name(key): x for key, x in self._layout.inputs(rows).items()}
        tensors = {key: tf.constant(x) for key, x in (given | {STEP: steps}).items()}
        return self._saved.signatures["watch"](**tensors)


def _input_name(key: str) -> str:
    return key + "_" * (key.rstrip("_") == STEP)
