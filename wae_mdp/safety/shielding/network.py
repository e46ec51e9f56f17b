"""The shield as a function of an observation, a step and the teacher's action.

A choice is the number of a fallback. To follow the teacher is the choice of its own action where
actions are Discrete, and otherwise one more choice. Two outcomes are predicted: the logit of the
risk, and the return still to come, in units of a typical return.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from policies.networks.layers import Standardiser, mlp
from policies.spaces.actions import ActionLayout
from policies.spaces.observations import ObservationLayout
from wae_mdp.latent.distributions import unpack
from wae_mdp.safety.shielding.saved import arguments, input_names
from wae_support.batching import in_chunks

HIDDEN, OUTCOMES = (64, 64), 2
MAX_FEATURES = 600  # past these, the shield sees the code of the run's encoder in their place
MAX_LOGIT = 16.0
FIRST_LOGIT = -2.0
BIT_SCALE = 0.5  # in place of the deviation, which is tiny for a rare value
ADVANTAGE_SCALE = 0.3  # one action changes little


class Encoder(NamedTuple):
    """A run's signature `encode`, and the size of its codes."""

    encode: Any
    bits: int


class Proposal(NamedTuple):
    """Each [B, ...]."""

    values: Any  # [B, 2] of the state
    q_values: Any  # [B, 2, C]
    choice: Any  # of the best fallback
    gain: Any  # the risk that it removes, for each override that it costs


class Shield(tf.Module):
    """It overrides where the gain reaches `threshold`.

    To lose the reward of a typical step costs as much as one override.
    """

    def __init__(
        self,
        layouts: tuple[ObservationLayout, ActionLayout],
        horizon: int,
        encoder: Encoder | None,
        fallbacks: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.observations, self.actions = observations, actions = layouts
        self._horizon, self.fallbacks = horizon, fallbacks
        self._encode: Any = encoder.encode if encoder else None
        self._bits = encoder.bits if encoder else 0
        self._encoder_variables = list(self._encode.variables) if self._encode else []
        self._categorical = np.r_[
            np.ones(self._bits, bool) if encoder else observations.one_hot_columns(),
            True,  # the step, as a share of the horizon
            np.zeros(0 if actions.discrete else math.prod(actions.shape), bool),
        ]
        self.size, self.choices = len(self._categorical), len(fallbacks) + (not actions.discrete)
        self.scale = Standardiser(self.size)
        self.critic = mlp(self.size, HIDDEN, OUTCOMES, "silu", rng)
        self.critic.biases[-1].assign([FIRST_LOGIT, 0])
        self.advantage = mlp(self.size, HIDDEN, OUTCOMES * self.choices, "silu", rng)
        self.advantage.kernels[-1].assign(0 * self.advantage.kernels[-1])
        self.typical_length = tf.Variable(1.0, trainable=False)
        self.threshold = tf.Variable(np.inf, dtype=tf.float64, trainable=False)

    def specs(self) -> list[tf.TensorSpec]:
        """Of what it is given: the step, the teacher's action, and the parts of the observation."""
        names, parts = input_names(self.observations), self.observations.input_specs()
        shapes = [[None], [None, *self.actions.shape], *(part.shape for part in parts)]
        kinds = [tf.int64, self.actions.dtype, *(part.dtype for part in parts)]
        return list(map(tf.TensorSpec, shapes, kinds, names, strict=True))

    def fit_scales(self, rows: np.ndarray, steps: np.ndarray, actions: np.ndarray) -> None:
        def of_rows(rows: np.ndarray, *given: np.ndarray) -> tf.Tensor:
            return self._features(*arguments(self.observations, rows, *given))

        self.scale.fit(in_chunks(of_rows, rows, steps, actions))
        self.scale.scale.assign(tf.where(self._categorical, BIT_SCALE, self.scale.scale))

    def _features(self, steps: tf.Tensor, actions: tf.Tensor, *parts: tf.Tensor) -> tf.Tensor:
        layout = self.observations
        if self._encode:
            named = {spec.name: x for spec, x in zip(layout.input_specs(), parts, strict=True)}
            found = [unpack(self._encode(**named)["state"], self._bits)]
        else:
            found = [layout.features(layout.flatten_tensors(parts))]
        found.append(tf.cast(steps, tf.float32)[:, None] / self._horizon)
        if not self.actions.discrete:
            width = math.prod(self.actions.shape)
            found.append(tf.cast(tf.reshape(actions, [-1, width]), tf.float32))
        return tf.concat(found, 1)

    def following(self, actions: Any) -> tf.Tensor:
        """[B] the choices that leave the teacher's `actions` as they are."""
        if self.actions.discrete:
            return tf.cast(actions, tf.int64)
        return tf.fill(tf.shape(actions)[:1], tf.constant(len(self.fallbacks), tf.int64))

    def allowed(self, rows: Any) -> tf.Tensor:
        """bool [B, C]."""
        everything = tf.ones([tf.shape(rows)[0], self.choices], tf.bool)
        if (masks := self.observations.masks(rows)) is None:
            return everything
        sizes, values = self.actions.mask_sizes, self.fallbacks - self.actions.low.astype(int)
        needed = values.reshape(len(values), -1) + np.cumsum(sizes) - sizes
        fallbacks = tf.reduce_all(tf.gather(masks, needed, axis=1), -1)
        return tf.concat([fallbacks, everything[:, len(self.fallbacks) :]], 1)

    def values(self, features: tf.Tensor) -> tf.Tensor:
        """[B, 2]."""
        logit, returns = tf.unstack(self.critic(features), axis=1)
        return tf.stack([MAX_LOGIT * tf.tanh(logit / MAX_LOGIT), returns], 1)

    def advantages(self, features: tf.Tensor) -> tf.Tensor:
        """[B, 2, C], what each choice adds to `values`."""
        return ADVANTAGE_SCALE * tf.reshape(self.advantage(features), [-1, OUTCOMES, self.choices])

    def propose(self, features: tf.Tensor, following: tf.Tensor, allowed: tf.Tensor) -> Proposal:
        values = self.values(features)
        q_values = natural(values[:, :, None] + self.advantages(features))
        risks, returns = tf.unstack(
            q_values - tf.gather(q_values, following, axis=2, batch_dims=1)[:, :, None], axis=1
        )
        costs = 1 + tf.cast(self.typical_length, returns.dtype) * tf.nn.relu(-returns)
        gains = -risks / costs * tf.cast(allowed, costs.dtype)
        return Proposal(natural(values), q_values, tf.argmax(gains, 1), tf.reduce_max(gains, 1))

    def decide(
        self, steps: tf.Tensor, actions: tf.Tensor, *parts: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """In float64, so that an episode replays alone as it played among others."""
        features, following = (
            self.scale(self._features(steps, actions, *parts)),
            self.following(actions),
        )
        allowed = self.allowed(self.observations.flatten_tensors(parts))
        best = self.propose(tf.cast(features, tf.float64), following, allowed)
        return {
            "features": features,
            "following": following,
            "allowed": allowed,
            "proposed": best.choice,
            "choice": tf.where(best.gain >= self.threshold, best.choice, following),
        }

    def actions_of(self, choices: Any, taught: Any) -> tf.Tensor:
        if self.actions.discrete:
            return choices
        follows = tf.reshape(choices == len(self.fallbacks), [-1, *[1] * len(self.actions.shape)])
        chosen = tf.gather(self.fallbacks, tf.minimum(choices, len(self.fallbacks) - 1))
        return tf.where(follows, taught, chosen)

    def correct(self, steps: tf.Tensor, actions: tf.Tensor, *parts: tf.Tensor) -> dict[str, Any]:
        return {"action": self.actions_of(self.decide(steps, actions, *parts)["choice"], actions)}


def natural(predicted: tf.Tensor) -> tf.Tensor:
    """[B, 2, ...] with the risk in place of its logit."""
    return tf.stack([tf.sigmoid(predicted[:, 0]), predicted[:, 1]], 1)


def needs_encoder(observations: ObservationLayout) -> bool:
    """Otherwise the shield does without it: a code's jumps hide what one action changes."""
    return len(observations.one_hot_columns()) > MAX_FEATURES
