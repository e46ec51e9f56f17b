"""The latent model at temperature zero, where states and latent actions are integers."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from policies.spaces.policy import Context
from wae_mdp.latent.distributions import pack, unpack
from wae_mdp.latent.model import LatentModel, context


def vectors(*types: tf.DType) -> list[tf.TensorSpec]:
    return [tf.TensorSpec([None], kind) for kind in types]


class LatentPolicy(tf.Module):
    """The model's networks as functions of codes. It shares the model's variables.

    The networks that decide an action run in float64. In float32 their rounding depends on the
    size of the batch, and an episode would not replay alone as it played among others.
    """

    def __init__(self, model: LatentModel, greedy: bool) -> None:
        super().__init__()
        self.model, self._greedy = model, greedy
        rows = tf.TensorSpec([None, model.observations.size])

        def compiled(method: Any, *specs: tf.TensorSpec) -> Any:
            return tf.function(method, input_signature=specs, autograph=False)

        self.encode = compiled(self._encode, rows)
        self.probabilities = compiled(self._probabilities, *vectors(tf.int64))
        self.choose = compiled(self._choose, *vectors(tf.int64, tf.float64))
        self.decode = compiled(self._decode, *vectors(tf.int64, tf.int64))
        self.take = compiled(self._take, rows, *vectors(tf.int64, tf.int64))
        self.network_step = compiled(self._network_step, *vectors(*[tf.int64] * 3))
        self.describe = compiled(self._describe, *vectors(tf.int64))
        self.unfamiliarity = compiled(self._unfamiliarity, *vectors(tf.int64))
        self.play = compiled(self._play, rows, *vectors(tf.float64))

    def __call__(self, observations: tf.Tensor) -> tf.Tensor:
        return self._play(
            observations, tf.random.uniform(tf.shape(observations)[:1], 0, 1, "float64")
        )

    def act(self, observations: np.ndarray, context: Context) -> np.ndarray:
        """This is a `Policy`."""
        rows = tf.constant(observations.astype(np.float32, copy=False))
        return self._traced_play(rows, tf.constant(context.draw)).numpy()

    @functools.cached_property
    def _traced_play(self) -> Any:
        """Skips the dispatch of a `tf.function`, which costs as much as a small batch."""
        return self.play.get_concrete_function()

    def _play(self, observations: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        codes = self._encode(observations)
        return self._take(observations, codes, self._choose(codes, draws))

    def _take(self, observations: tf.Tensor, states: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
        """The environment's actions for the `chosen` latent ones, within any mask of the rows."""
        return self.decode_within(states, chosen, self.model.observations.masks(observations))

    def decode_within(self, states: tf.Tensor, chosen: tf.Tensor, masks: Any) -> tf.Tensor:
        """An action that `masks` [B, M] forbids gives way to one that it allows."""
        actions = self._decode(states, chosen)
        if masks is None:
            return actions
        scores = self.model.policy_logits(self._bits(states))
        return self.model.actions.allowed(actions, masks, scores)

    def _encode(self, observations: tf.Tensor) -> tf.Tensor:
        """[B, D] -> codes [B]. The reset bit, which is the lowest, is 0."""
        free = self.model.free_logits(tf.cast(self.model.features(observations), tf.float64)) > 0
        return 2 * pack(tf.concat([self.model.labels.of_states(observations), free], -1))

    def _bits(self, states: tf.Tensor) -> tf.Tensor:
        return tf.cast(unpack(states, self.model.size), tf.float64)

    def _probabilities(self, states: tf.Tensor) -> tf.Tensor:
        logits = self.model.policy_logits(self._bits(states))
        if self._greedy:
            return tf.one_hot(tf.argmax(logits, -1), self.model.action_count, dtype=tf.float64)
        return tf.nn.softmax(logits)

    def _choose(self, states: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        cumulative = tf.cumsum(self._probabilities(states), -1)
        passed = cumulative[:, :-1] <= draws[:, None] * cumulative[:, -1:]
        return tf.reduce_sum(tf.cast(passed, tf.int64), -1)

    def _decode(self, states: tf.Tensor, latent_actions: tf.Tensor) -> tf.Tensor:
        model = self.model
        if model.actions.discrete:
            return latent_actions
        one_hot = tf.one_hot(latent_actions, model.action_count, dtype=tf.float64)
        standard = tf.cast(model.decode_action(self._bits(states), one_hot), tf.float32)
        action = standard * model.action_scale.scale + model.action_scale.mean
        return model.actions.nearest(tf.reshape(action, [-1, *model.actions.shape]))

    def _describe(self, states: tf.Tensor) -> tf.Tensor:
        """[B] -> [B, D], the decoder's typical observation of each, in the environment's units."""
        model = self.model
        decoded = model.decode_state(unpack(states, model.size))
        features = decoded * model.feature_scale.scale + model.feature_scale.mean
        return model.observations.nearest(features)

    def _unfamiliarity(self, states: tf.Tensor) -> tf.Tensor:
        """[B] −log ξ̄ in nats: high for a code that training seldom saw."""
        prior = self.model.prior_distribution(tf.shape(states)[0])
        return -prior.log_prob(unpack(states, self.model.size))

    def _network_step(
        self, states: tf.Tensor, latent_actions: tf.Tensor, next_states: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """P̄ given that the next state is not reset, since a time limit is no transition."""
        model = self.model
        code, next_code = unpack(states, model.size), unpack(next_states, model.size)
        one_hot = tf.one_hot(latent_actions, model.action_count)
        bits = model.transitions.conditionals(next_code, context(code, one_hot))
        log_probability = tf.reduce_sum(bits.log_prob(next_code)[:, 1:], -1)
        return {
            "probability": tf.exp(log_probability),
            "reward": model.predict_reward(code, one_hot),
        }
