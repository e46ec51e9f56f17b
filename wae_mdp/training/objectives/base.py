"""What the objectives over the latent model share."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from reinforcement_learning.learning.learner import Objective, Term, Terms
from reinforcement_learning.learning.replay_buffer import ReplayBuffer
from wae_mdp.latent.distributions import pack
from wae_mdp.latent.images import images
from wae_mdp.latent.model import LatentModel
from wae_mdp.training.samples import Samples
from wae_mdp.training.settings import ObjectiveSettings, TrainingSettings
from wae_support.batching import in_chunks

PRIORITY_POOL_SIZE = 60_000  # uniform rows, from which a call's batches are drawn by priority


class Encoded(NamedTuple):
    """A batch in the latent space. Gradients flow through it into the encoders."""

    code: tf.Tensor  # [B, n]
    latent_action: tf.Tensor  # [B, A]
    next_code: tf.Tensor  # [B, n]


# A researcher's own terms: names of scalars, which are logged and added to the loss.
ExtraLoss = Callable[[LatentModel, Samples, Encoded], dict[str, tf.Tensor]]


class ModelObjective(Objective):
    """Adds to a subclass's own terms the outcome's likelihood, and the user's terms."""

    greedy = False  # whether the deployed policy takes its likeliest action
    restarts = False  # whether each cycle is a whole schedule, so that a longer code may begin one
    autoregressive, uniform_prior = True, False  # as `LatentModel` takes them

    def __init__(
        self,
        model: LatentModel,
        settings: ObjectiveSettings,
        training: TrainingSettings,
        rng: np.random.Generator,
        extra_loss: ExtraLoss | None = None,
    ) -> None:
        self.model, self.settings, self.training = model, settings, training
        self.batch_size = training.batch(bool(images(model.observations)))
        self._extra_loss = extra_loss
        self.variables = [*model.trainable_variables, *self._build(rng)]
        self.learning_rate = settings.learning_rate
        self.betas = (settings.adam_beta_1, settings.adam_beta_2)

    def _build(self, rng: np.random.Generator) -> list[tf.Variable]:
        """Makes what the objective needs beside the model, and returns what it trains of that."""
        return []

    @abc.abstractmethod
    def _terms(self, batch: Samples, step: tf.Tensor, seed: tf.Tensor) -> tuple[Terms, Encoded]: ...

    def terms(self, batch: Samples, step: tf.Tensor, seed: tf.Tensor) -> Terms:
        terms, encoded = self._terms(batch, step, seed)
        hard = Encoded(*(tf.stop_gradient(tf.round(part)) for part in encoded))
        likelihood = self.model.outcome_distribution(*hard).log_prob(batch.outcome)
        terms["outcome"] = Term(mean(-likelihood, batch.real))
        if self._extra_loss:
            extra = self._extra_loss(self.model, batch, encoded)
            terms |= {f"extra/{name}": Term(value) for name, value in extra.items()}
        return terms

    def sample(
        self, replay: ReplayBuffer, steps: int, first_step: int, rng: np.random.Generator
    ) -> Samples:
        """The batches [steps, B] of the next call to the learner."""
        shape = (steps, self.batch_size)
        exponent, correction = self.priority_exponents(first_step)
        if not exponent:
            return replay.sample(shape, rng)
        pool = rng.integers(len(replay), size=min(PRIORITY_POOL_SIZE, steps * shape[1]))
        rows = replay.take(pool)
        codes = in_chunks(self._codes, rows.observation, rows.exact)
        _, bucket, counts = np.unique(codes, return_inverse=True, return_counts=True)
        priority = counts[bucket] ** -exponent
        repeats = rng.multinomial(np.prod(shape), priority / priority.sum())
        chosen = rng.permuted(np.repeat(np.arange(len(codes)), repeats)).reshape(shape)
        weight = (priority**-correction).astype(np.float32)
        return replay.take(pool[chosen])._replace(weight=weight[chosen])

    @tf.function(reduce_retracing=True, autograph=False)
    def _codes(self, observations: tf.Tensor, exact: tf.Tensor) -> tf.Tensor:
        free = self.model.free_logits(self.model.features(observations)) > 0
        return pack(self.model.code(exact, tf.cast(free, tf.float32)))

    def priority_exponents(self, step: int) -> tuple[float, float]:
        """How strongly replay favours rare codes, and how far `weight` undoes that, from 0 to 1."""
        return 0.0, 0.0


class Endpoints(NamedTuple):
    """Both ends of B transitions in one batch of 2B rows, so that a network runs once."""

    features: tf.Tensor  # [2B, F]
    exact: tf.Tensor  # [2B, exact bits]
    logits: tf.Tensor  # [2B, free bits]

    @staticmethod
    def of(model: LatentModel, batch: Samples) -> Endpoints:
        exact = tf.concat([batch.exact, batch.next_exact], 0)
        features = model.features(tf.concat([batch.observation, batch.next_observation], 0))
        features *= 1 - exact[:, :1]
        return Endpoints(features, exact, model.free_logits(features))


def mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values * weights) / (tf.reduce_sum(weights) + 1e-6)


def squared_norm(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.square(x), -1)
