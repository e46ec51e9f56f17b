"""Splits the states in which the counted model and the environment disagree most.

The model gives a state one future. Real visits to it have many, and where the model misses an
aim, the visits whose futures differ most in that respect are told apart first. The trees may
split on the observation, and on a small network's prediction of those futures.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from scipy import signal

from policies.networks import Standardiser, mlp
from verification import checker, monitor
from verification.latent import LatentMdp
from verification.properties import Property
from verification.quantities import DISCOUNT
from wae_mdp import counting, disagreement
from wae_mdp.latent_policy import LatentPolicy, Walks, make_traces
from wae_mdp.learner import Learner, Objective, Term, Terms, cosine
from wae_mdp.model import LatentModel
from wae_mdp.partition import Forest, Partition
from wae_mdp.settings import ExtractionSettings
from wae_support.batching import in_chunks

GROWTH = 0.4  # most new states in a round, as a share of the present ones
MAX_ROUNDS, PATIENCE = 40, 6
MIN_VISITS = 24  # of a new state
BINS = 24  # thresholds tried, over ±2 deviations
MAX_RAW_FEATURES = 16
MAX_AIMS = 4  # that one round works on
FORECAST_STEPS, FORECAST_BATCH, FORECAST_LAYERS = 5000, 256, (64, 64)


class Aims:
    """The value gap, each deadline, and each declared probability, in that order."""

    def __init__(
        self,
        walks: Walks,
        names: tuple[str, ...],
        asked: Sequence[Property],
        settings: ExtractionSettings,
    ) -> None:
        self._walks, episodes = walks, walks.episodes
        self._asked = [p for p in asked if p.kind == "P" and p.optimum is None]
        traces = make_traces(episodes, names, walks.labels)
        self._outcomes = [monitor.evaluate(prop, traces) for prop in self._asked]
        self._waits = disagreement.steps_to_events(walks)
        rewards = abs(episodes.steps.reward) * DISCOUNT**episodes.steps.step
        deadline = settings.max_deadline_error
        self._tolerances = (
            1e-9
            + np.r_[
                settings.max_value_gap * rewards.sum() / len(episodes.seeds),
                np.full(self._waits.shape[1], deadline),
                [
                    np.clip(min(o.mean(), 1 - o.mean()), 0.03, 10 * deadline) / 10
                    for o in self._outcomes
                ],
            ]
        )

    def misses(self, mdp: LatentMdp) -> np.ndarray:
        """Each error, in units of its tolerance."""
        errors = np.r_[
            disagreement.value_gap(mdp, self._walks),
            disagreement.deadline_errors(mdp, self._waits[self._walks.firsts]),
            [
                abs(checker.check(mdp, prop).upper - outcome.mean())
                for prop, outcome in zip(self._asked, self._outcomes, strict=True)
            ],
        ]
        return errors / self._tolerances

    def future(self, aim: int) -> tuple[np.ndarray, np.ndarray]:
        """For each observation, what really followed, and how much that matters to the aim."""
        walks, visits = self._walks, self._walks.episodes.lengths + 1
        step = np.arange(visits.sum()) - np.repeat(walks.firsts, visits)
        if aim == 0:
            rewards = np.zeros(len(step))
            rewards[walks.sources] = walks.episodes.steps.reward
            ahead = signal.lfilter([1], [1, -DISCOUNT], rewards[::-1])[::-1]
            left = np.repeat(visits - 1, visits) - step
            ahead = ahead - DISCOUNT**left * np.repeat(ahead[walks.lasts], visits)
            return ahead, DISCOUNT**step
        if aim > self._waits.shape[1]:
            return np.repeat(self._outcomes[aim - 1 - self._waits.shape[1]], visits), step >= 0
        waits = self._waits[:, aim - 1]
        first = waits[walks.firsts]
        scale = 3 + np.quantile(np.r_[first[np.isfinite(first)], 0], 0.9)
        return np.exp(-waits / scale), step < np.repeat(first, visits)


class Forecast(tf.Module, Objective):
    """Predicts futures from an observation. Called, it gives the features that trees split on."""

    learning_rate = 5e-3
    variables: Sequence[tf.Variable] = ()

    def __init__(self, model: LatentModel, futures: np.ndarray, rng: np.random.Generator) -> None:
        super().__init__()
        self._model, self._scale = model, Standardiser(futures.shape[1])
        self._scale.fit(futures)
        self._network = mlp(model.feature_size, FORECAST_LAYERS, futures.shape[1], "silu", rng)
        self.variables = self._network.variables

    def rate(self, step: tf.Tensor) -> tf.Tensor:
        return self.learning_rate * cosine(step / FORECAST_STEPS)

    def terms(self, batch: tuple[tf.Tensor, tf.Tensor], step: tf.Tensor, seed: tf.Tensor) -> Terms:
        error = self._network(self._model.features(batch[0])) - self._scale(batch[1])
        return {"forecast": Term(tf.reduce_mean(tf.sqrt(tf.square(error) + 0.01)))}

    def __call__(self, observations: tf.Tensor) -> tf.Tensor:
        raw = tf.cast(self._model.features(observations), tf.float64)
        return tf.concat([self._network(raw), raw[:, :MAX_RAW_FEATURES]], -1)


@dataclasses.dataclass(frozen=True)
class Round:
    forest: Forest
    states: int
    excess: float  # how far the aims are missed, in all


def refine(
    policy: LatentPolicy,
    horizon: int,
    walks: Walks,
    asked: Sequence[Property],
    settings: ExtractionSettings,
    rng: np.random.Generator,
) -> tuple[Partition, list[Round]]:
    """Splits and recounts until the aims or the budget are met, or splitting stops helping."""
    aims = Aims(walks, policy.model.labels.names, asked, settings)
    codes, nodes = np.unique(walks.codes, return_inverse=True)
    forest, rounds, forecast = Forest.of_roots(codes), [], None
    while True:
        states = forest.states(walks.codes, nodes).numpy()
        misses = aims.misses(counting.count(policy, horizon, [walks], [states]))
        size = int((forest.left == 0).sum())
        rounds.append(Round(forest, size, float(np.maximum(misses - 1, 0).sum())))
        room = min(settings.max_states - size, 8 + int(GROWTH * size))
        stalled = _smallest_good(rounds) < len(rounds) - PATIENCE
        if misses.max() <= 1 or room <= 0 or stalled or len(rounds) > MAX_ROUNDS:
            break
        if forecast is None:
            forecast = _fit_forecast(policy.model, walks, aims, misses, rng)
            features = in_chunks(forecast, walks.observations)
        worst = [aim for aim in np.argsort(-misses)[:MAX_AIMS] if misses[aim] > 1]
        futures = [(*aims.future(aim), misses[aim]) for aim in worst]
        gain, feature, threshold = best_splits(nodes, len(forest.left), features, futures)
        leaves = np.argsort(-gain)[:room]
        leaves = leaves[gain[leaves] > 0.25 * gain[leaves].mean()]
        if not len(leaves):
            break
        forest = forest.split(leaves, feature[leaves], threshold[leaves])
        nodes = forest.descend(nodes, features).numpy()
    rounds = rounds[: _smallest_good(rounds) + 1]
    return Partition(rounds[-1].forest, forecast), rounds


def _smallest_good(rounds: list[Round]) -> int:
    excess = np.array([r.excess for r in rounds])
    return int(np.argmax(excess <= 1.05 * excess.min()))


def _fit_forecast(
    model: LatentModel, walks: Walks, aims: Aims, misses: np.ndarray, rng: np.random.Generator
) -> Forecast:
    chosen = {0, *(aim for aim in np.argsort(-misses)[: 2 * MAX_AIMS] if misses[aim] > 0.7)}
    futures = np.column_stack([aims.future(aim)[0] for aim in sorted(chosen)]).astype(np.float32)
    forecast = Forecast(model, futures, rng)
    learner, steps = Learner(forecast, 0), 250
    for first in range(0, FORECAST_STEPS, steps):
        rows = rng.integers(len(futures), size=(steps, FORECAST_BATCH))
        learner.update((walks.observations[rows], futures[rows]), first)
    return forecast


def best_splits(
    nodes: np.ndarray,
    size: int,
    features: np.ndarray,
    futures: list[tuple[np.ndarray, np.ndarray, float]],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each node, the split that explains most of the futures: its gain, feature and threshold.

    A future is its values [V], how much each matters [V], and the weight of its aim.
    """
    visits = np.maximum(np.bincount(nodes, minlength=size), 1)

    def node_means(values: np.ndarray) -> np.ndarray:
        return np.bincount(nodes, values, size) / visits

    residuals = []
    for values, relevance, weight in futures:
        residual, matters = values - node_means(values)[nodes], node_means(relevance)
        spread = (matters * node_means(residual**2) * visits).sum()
        residuals.append((residual, weight * matters / (spread + 1e-12)))

    best = np.zeros(size), np.zeros(size, np.int64), np.zeros(size)
    for column, values in enumerate(np.ascontiguousarray(features.T)):
        centre = node_means(values)
        offsets = values - centre[nodes]
        width = 4 * np.sqrt(node_means(offsets**2)) / BINS + 1e-9
        bins = np.clip(offsets / width[nodes] + BINS / 2, 0, BINS - 1).astype(np.int64)
        cells = nodes * BINS + bins
        below = np.bincount(cells, minlength=size * BINS).reshape(size, BINS).cumsum(1)
        above = visits[:, None] - below
        gains = sum(
            weight[:, None] * np.bincount(cells, r, size * BINS).reshape(size, BINS).cumsum(1) ** 2
            for r, weight in residuals
        ) * (visits[:, None] / np.maximum(below * above, 1))
        gains[np.minimum(below, above) < MIN_VISITS] = 0
        found = gains.max(1), column, centre + (gains.argmax(1) + 1 - BINS / 2) * width
        best = tuple(
            np.where(found[0] > best[0], new, old) for new, old in zip(found, best, strict=True)
        )  # type: ignore[assignment]
    return best
