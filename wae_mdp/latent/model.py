"""The latent model that every objective trains.

| paper | network | TensorFlow Probability distribution |
|---|---|---|
| φ | `encoder` | `encoder_distribution`, of the free bits of a code [reset, state labels, free] |
| φ^A | `action_encoder` | `action_distribution`; the identity for discrete actions |
| π̄ | `policy` | `policy_distribution` |
| P̄ | `transitions` | `transition_distribution` |
| ξ̄ | `prior` | `prior_distribution` |
| | `outcome` | `outcome_distribution`: whether a step ends the episode, and its event labels |
| ψ, R̄, G | `action_decoder`, `reward`, `decoder` | none: they return a point |

Each distribution is over a batch. It is discrete at temperature zero, and relaxed above.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from policies.networks.layers import Standardiser, as_module, mlp
from policies.spaces.actions import ActionLayout
from policies.spaces.observations import ObservationLayout
from reinforcement_learning.labelling.labels import Labels
from reinforcement_learning.rollout import Episodes
from wae_mdp.latent.distributions import BitFlow, IndependentBits, bernoulli, categorical, centre
from wae_mdp.latent.images import DIGITS, ImageEncoder, digits, grid_columns, images
from wae_mdp.latent.settings import DEFAULT_LATENT_SIZE, ModelSettings

# (features, free bits) -> a tf.Module or Keras model from [B, features] to logits [B, free bits]
EncoderBuilder = Callable[[int, int], Any]

MIN_FREE_BITS = 4
SMALL = (32,)  # hidden layers of the parts that have little to learn
SOFT_CLIP = 3.0  # the bound on the encoder's logits under --soft_clip
ONE_HOT_SCALE = 0.25  # in place of the deviation, which is tiny for a rare value
IGNORED_SCALE = 1e6  # of the lowest digits of pixels, which are noise
IMAGE_RANK = 16  # of the decoder's last layer, which at full width is half the work of a step
MAX_SCALE_NUMBERS = 2**24  # of the features that their means and deviations are taken from


def latent_size(settings: ModelSettings, labels: Labels) -> int:
    """Labels that leave too few free bits widen the code."""
    exact = 1 + labels.state_count
    return max(settings.latent_size or DEFAULT_LATENT_SIZE, exact + MIN_FREE_BITS)


class LatentModel(tf.Module):
    def __init__(
        self,
        settings: ModelSettings,
        observations: ObservationLayout,
        actions: ActionLayout,
        labels: Labels,
        rng: np.random.Generator,
        *,
        autoregressive: bool = True,
        uniform_prior: bool = False,
        encoder: EncoderBuilder | None = None,
    ) -> None:
        """`autoregressive` is about P̄. A `uniform_prior` learns only the bits of the labels."""
        super().__init__()
        self.settings, self.observations, self.actions = settings, observations, actions
        self.labels = labels
        self.size = n = latent_size(settings, labels)
        self.exact_bits = 1 + labels.state_count
        self.action_count = a = actions.count or settings.number_of_discrete_actions
        plain = settings.plain_images or encoder is not None
        self._grid_columns = np.zeros(0, int) if plain else grid_columns(observations)
        self.feature_size = f = self._raw_features(tf.zeros([1, observations.size])).shape[1]
        self.action_size = width = actions.count or math.prod(actions.shape)
        hidden, build = settings.layers, (settings.activation, rng)
        free = n - self.exact_bits

        self.feature_scale, self.reward_scale = Standardiser(f), Standardiser(1)
        self.action_scale = Standardiser(width)
        # Scales rewards into [−½, ½], the unit of the paper's L_R and value gap.
        self.reward_unit = tf.Variable(1.0, trainable=False)
        self._own_encoder = encoder is None
        if encoder:
            self.encoder = as_module(encoder(f, free), f)
        elif not plain and images(observations):
            self.encoder = ImageEncoder(observations, f, settings.encoder_layers, free, *build)
        else:
            self.encoder = mlp(f, settings.encoder_layers, free, *build)
        self.policy = mlp(n, hidden, a, *build) if a > 1 else None
        continuous = not actions.discrete
        self.action_encoder = mlp(n + width, hidden, a, *build) if continuous and a > 1 else None
        self.action_decoder = mlp(n + a, hidden, width, *build) if continuous else None
        transitions = BitFlow if autoregressive else IndependentBits
        self.transitions = transitions(n, n + a, hidden, *build)
        self.prior = BitFlow(n, 0, SMALL, *build, self.exact_bits if uniform_prior else n)
        self.outcome = BitFlow(1 + labels.event_count, 2 * n + a, SMALL, *build)
        self.reward = mlp(n + a, hidden, 1, *build)
        narrow = [IMAGE_RANK] * isinstance(self.encoder, ImageEncoder)
        self.decoder = mlp(n, [*hidden, *narrow], f, *build)

    def fit_scales(self, teacher: Episodes, random: Episodes) -> None:
        """From the teacher's steps. Random ones show how far a poorer policy may stray."""
        both = (teacher, random)
        self.reward_scale.fit(*(e.steps.reward[:, None] for e in both))
        self.reward_unit.assign(0.5 / (np.abs(teacher.steps.reward).max() or 0.5))
        if not self.settings.standardise:
            return
        self._fit_feature_scale(*(self._some_rows(e.observations()) for e in both))
        if not self.actions.discrete:
            self.action_scale.fit(teacher.steps.action.reshape(-1, self.action_size))

    def _some_rows(self, rows: np.ndarray) -> np.ndarray:
        count = min(len(rows), MAX_SCALE_NUMBERS // self.feature_size)
        return rows[np.arange(count) * len(rows) // count]

    def _fit_feature_scale(self, usual: np.ndarray, possible: np.ndarray) -> None:
        seen = self._raw_features(usual).numpy()
        self.feature_scale.fit(seen, self._raw_features(possible).numpy())
        scale, one_hot = self.feature_scale.scale.numpy(), self.observations.one_hot_columns()
        scale[np.flatnonzero(one_hot)] = ONE_HOT_SCALE
        are_pixels = usual[:, self._grid_columns].max(initial=0) >= 2**DIGITS
        scale[len(one_hot) :] = IGNORED_SCALE if are_pixels else ONE_HOT_SCALE
        if isinstance(self.encoder, ImageEncoder):  # a convolution treats all pixels alike
            for _, own in images(self.observations):
                scale[own] = np.sqrt(seen[:, own].var(0).mean()) or 1
        self.feature_scale.scale.assign(scale)

    def values(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self.variables]

    def features(self, observation: tf.Tensor) -> tf.Tensor:
        """[B, D] -> [B, F], standardised."""
        return self.feature_scale(self._raw_features(observation))

    def _raw_features(self, observation: tf.Tensor) -> tf.Tensor:
        """The layout's, and then the digits of any grids."""
        features = self.observations.features(observation)
        if not len(self._grid_columns):
            return features
        return tf.concat([features, digits(tf.gather(observation, self._grid_columns, axis=1))], 1)

    def action_features(self, action: tf.Tensor) -> tf.Tensor:
        """The environment's actions -> [B, width], one-hot or standardised."""
        if self.actions.discrete:
            return tf.one_hot(action, self.action_count)
        return self.action_scale(tf.cast(tf.reshape(action, [-1, self.action_size]), tf.float32))

    def free_logits(self, features: tf.Tensor) -> tf.Tensor:
        logits = self.encoder(features if self._own_encoder else tf.cast(features, tf.float32))
        return SOFT_CLIP * tf.tanh(logits / SOFT_CLIP) if self.settings.soft_clip else logits

    def code(self, exact: tf.Tensor, free: tf.Tensor) -> tf.Tensor:
        """Joins the two parts [B, ·]. The reset state has one code, with no other bit set."""
        return tf.concat([exact, free * (1 - exact[:, :1])], -1)

    def encoder_distribution(
        self, logits: tf.Tensor, temperature: float = 0, noise: Any = None
    ) -> tfd.Distribution:
        """φ, given `free_logits` z. Relaxed, it is the paper's σ(2z / temperature).

        With `noise`, the scale of logistic noise on z, it is a relaxed Bernoulli.
        """
        if noise is not None:
            return bernoulli(logits, temperature, noise)
        if temperature:
            return tfd.Deterministic(tf.sigmoid(2 * logits / temperature))
        return tfd.Deterministic(tf.cast(logits > 0, logits.dtype))

    def policy_logits(self, code: tf.Tensor) -> tf.Tensor:
        return tf.zeros_like(code[:, :1]) if self.policy is None else self.policy(centre(code))

    def policy_distribution(self, code: tf.Tensor, temperature: float = 0) -> tfd.Distribution:
        return categorical(self.policy_logits(code), temperature)

    def action_distribution(
        self, code: tf.Tensor, action: tf.Tensor, temperature: float = 0
    ) -> tfd.Distribution:
        """φ^A: the latent actions [B, A] that stand for the environment's `action`."""
        if self.actions.discrete:
            return tfd.VectorDeterministic(self.action_features(action))
        if self.action_encoder is None:
            return tfd.VectorDeterministic(tf.ones_like(code[:, :1]))
        logits = self.action_encoder(centre(code), self.action_features(action))
        return categorical(logits, temperature)

    def transition_distribution(
        self, code: tf.Tensor, latent_action: tf.Tensor, temperature: float = 0
    ) -> tfd.Distribution:
        return self.transitions.distribution(context(code, latent_action), temperature)

    def prior_distribution(self, batch_size: Any, temperature: float = 0) -> tfd.Distribution:
        return self.prior.distribution(tf.zeros([batch_size, 0]), temperature)

    def outcome_distribution(
        self, code: tf.Tensor, latent_action: tf.Tensor, next_code: tf.Tensor
    ) -> tfd.Distribution:
        return self.outcome.distribution(context(code, latent_action, next_code))

    def decode_state(self, code: tf.Tensor) -> tf.Tensor:
        """[B, n] -> [B, F], comparable with `features`."""
        return self.decoder(centre(code))

    def decode_action(self, code: tf.Tensor, latent_action: tf.Tensor) -> tf.Tensor:
        """[B, n], [B, A] -> [B, width], comparable with `action_features`."""
        if self.action_decoder is None:
            return latent_action
        return self.action_decoder(context(code, latent_action))

    def predict_reward(self, code: tf.Tensor, latent_action: tf.Tensor) -> tf.Tensor:
        """[B], in the environment's units."""
        standard = self.reward(context(code, latent_action))
        return (standard * self.reward_scale.scale + self.reward_scale.mean)[:, 0]


def context(code: tf.Tensor, latent_action: tf.Tensor, *more_codes: tf.Tensor) -> tf.Tensor:
    """What P̄, R̄, ψ and the outcome are conditioned on."""
    return tf.concat([centre(code), latent_action, *map(centre, more_codes)], -1)
