"""Fits the shield's predictions to all its experience, as values of the present shield.

The critic learns from the returns of Q(λ) (Harutyunyan et al., 2016). What one action changes is
far smaller than the noise of those, so the advantages learn from the critic's value a step later.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from reinforcement_learning.learning.learner import Learner, Objective, Term, Terms, cosine
from wae_mdp.safety.shielding.experience import Experience
from wae_mdp.safety.shielding.network import Proposal, Shield, natural
from wae_support.batching import in_chunks

SWEEPS, UPDATES, BATCH = 4, 500, 256  # the targets are renewed for each sweep of so many updates
LEARNING_RATE, LAST_RATE = 2e-3, 0.1  # the latter as a share
TRACE, OFF_POLICY_TRACE = 0.9, 0.6  # λ, after a step that the shield would and would not take
TRACE_DOUBLINGS = 7  # a trace of 2^7 steps has died out
RETURN_WEIGHT = 0.2


class _Regression(Objective):
    """A batch ends in the targets [B, 2], and in whether the risk is still open [B]."""

    def __init__(self, network: tf.Module, predict: Callable[..., tf.Tensor]) -> None:
        self.variables, self._predict = network.trainable_variables, predict

    def terms(self, batch: Any, step: tf.Tensor, seed: tf.Tensor) -> Terms:
        *inputs, targets, is_open = batch
        predicted = self._predict(*inputs)
        risk = tf.nn.sigmoid_cross_entropy_with_logits(targets[:, 0], predicted[:, 0])
        returns = tf.square(predicted[:, 1] - targets[:, 1])
        return {
            "risk": Term(tf.reduce_mean(tf.where(is_open, risk, 0))),
            "return": Term(tf.reduce_mean(returns), RETURN_WEIGHT),
        }

    def rate(self, step: tf.Tensor) -> tf.Tensor:
        return LEARNING_RATE * (LAST_RATE + (1 - LAST_RATE) * cosine(step / (SWEEPS * UPDATES)))


class Critic:
    def __init__(self, shield: Shield, typical_return: float, rng: np.random.Generator) -> None:
        self._shield, self._typical_return, self._rng = shield, typical_return, rng

        def q_value(features: tf.Tensor, values: tf.Tensor, choice: tf.Tensor) -> tf.Tensor:
            taken = tf.one_hot(choice, shield.choices)[:, None]
            return values + tf.reduce_sum(shield.advantages(features) * taken, 2)

        self._value_learner = Learner(_Regression(shield.critic, shield.values), 0)
        self._advantage_learner = Learner(_Regression(shield.advantage, q_value), 0)
        specs = (
            tf.TensorSpec([None, shield.size]),
            tf.TensorSpec([None], tf.int64),
            tf.TensorSpec([None, shield.choices], tf.bool),
        )
        self._values = tf.function(shield.values, specs[:1], autograph=False)
        self._propose = tf.function(lambda *x: shield.propose(*x)._asdict(), specs, autograph=False)

    def propose(self, seen: Experience) -> Proposal:
        return Proposal(**in_chunks(self._propose, seen.features, seen.following, seen.allowed))

    def fit(self, seen: Experience) -> None:
        rewards = np.stack([seen.fails, seen.reward / self._typical_return], 1).astype(np.float32)
        goes_on = np.stack([seen.is_open & ~seen.settles, ~seen.is_last], 1)
        for first in range(0, SWEEPS * UPDATES, UPDATES):
            predicted = self.propose(seen)
            targets = self._returns(seen, predicted, rewards, goes_on)
            at = self._sample(predicted)
            self._value_learner.update((seen.features[at], targets[at], seen.is_open[at]), first)
            at = self._sample(predicted)
            before, after = (self._values_at(seen.features, at + later) for later in (0, 1))
            after = natural(after.reshape(-1, 2)).numpy().reshape(after.shape)
            inputs = seen.features[at], before, seen.choice[at]
            targets = rewards[at] + goes_on[at] * after
            self._advantage_learner.update((*inputs, targets, seen.is_open[at]), first)

    def _values_at(self, features: np.ndarray, at: np.ndarray) -> np.ndarray:
        rows = features.take(at.ravel(), axis=0, mode="clip")
        return in_chunks(self._values, rows).reshape(*at.shape, 2)

    def _sample(self, predicted: Proposal) -> np.ndarray:
        """Half of the rows go by the deviation of the outcome, since a rare failure says most."""
        risk = predicted.values[:, 0].astype(float)
        deviation = np.sqrt(risk * (1 - risk)) + 1e-9
        weights = deviation + deviation.mean()
        return self._rng.choice(len(risk), (UPDATES, BATCH), p=weights / weights.sum())

    def _returns(
        self, seen: Experience, predicted: Proposal, rewards: np.ndarray, goes_on: np.ndarray
    ) -> np.ndarray:
        """[N, 2]."""
        overrides = predicted.gain >= self._shield.threshold.numpy()
        usual, steps = (
            np.where(overrides, predicted.choice, seen.following),
            np.arange(len(rewards)),
        )
        correction = predicted.q_values[steps, :, usual] - predicted.q_values[steps, :, seen.choice]
        traces = np.where(seen.choice == usual, TRACE, OFF_POLICY_TRACE).astype(np.float32)
        carried = goes_on * np.roll(traces, -1)[:, None]
        later = np.roll(predicted.values, -1, axis=0)
        return backward_sums(rewards + correction + (goes_on - carried) * later, carried)


def backward_sums(terms: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """G[t] = terms[t] + carried[t] G[t + 1], in which nothing is carried into the last step."""
    sums, carried = terms.copy(), carried.copy()
    for span in 2 ** np.arange(TRACE_DOUBLINGS):
        sums[:-span] += carried[:-span] * sums[span:]
        carried[:-span] *= carried[span:]
    return sums
