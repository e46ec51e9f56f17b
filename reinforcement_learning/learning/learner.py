"""Objectives made of named loss terms, and their minimisation."""

import abc
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras

from reinforcement_learning.learning.update_loop import Losses, UpdateLoop


class Term(NamedTuple):
    """A named part of a loss. Its value is logged, and its weighted value minimised."""

    value: tf.Tensor
    weight: Any = 1.0


Terms = dict[str, Term]


class Objective(abc.ABC):
    """Named loss terms of a batch, and the variables that minimise their sum."""

    variables: Sequence[tf.Variable]
    learning_rate: Any
    betas = (0.9, 0.999)
    # A critic takes `steps_per_update` steps for each one of this objective.
    critic: Objective | None = None
    steps_per_update = 1

    @abc.abstractmethod
    def terms(self, batch: Any, step: tf.Tensor, seed: tf.Tensor) -> Terms:
        """`step` is a float32 scalar, and `seed` a stateless one."""

    def rate(self, step: tf.Tensor) -> tf.Tensor:
        return tf.constant(self.learning_rate)


def cosine(progress: tf.Tensor) -> tf.Tensor:
    """From 1 to 0 as `progress` goes from 0 to 1."""
    return 0.5 + 0.5 * tf.cos(math.pi * progress)


class Learner:
    """Minimises an objective, and its critic's if it has one, with Adam."""

    def __init__(self, objective: Objective, seed: int) -> None:
        model = _AdamStep(objective, seed)
        critic = _AdamStep(objective.critic, seed) if objective.critic else None
        # Everything that an update changes
        self.state: list[tf.Variable] = model.state + (critic.state if critic else [])
        variables = model.variables + (critic.variables if critic else [])
        self._loop = UpdateLoop(model, variables, critic, objective.steps_per_update)

    def update(self, batches: Any, first_step: int) -> dict[str, float]:
        """Takes a step for each batch, [steps, B, ...], and returns the mean of each term."""
        return self._loop(batches, first_step)


class _AdamStep:
    def __init__(self, objective: Objective, seed: int) -> None:
        self._objective, self._seed = objective, seed
        self.variables = list(objective.variables)
        self._rate = tf.Variable(0.0, trainable=False)
        # The legacy class updates a variable in one kernel, where the newer one takes a dozen.
        self._adam = tf_keras.optimizers.legacy.Adam(self._rate, *objective.betas)
        _ = self._adam.beta_1  # makes its variables now; made in a trace, they force a second one
        moments = [self._adam.add_slot(v, name) for v in self.variables for name in ("m", "v")]
        self.state = [*self.variables, self._adam.iterations, *moments]

    def __call__(self, batch: Any, step: tf.Tensor) -> Losses:
        seed, step = tf.stack([self._seed, step]), tf.cast(step, tf.float32)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.variables)
            terms = self._objective.terms(batch, step, seed)
            total = tf.add_n([term.weight * term.value for term in terms.values()])
        gradients = tape.gradient(total, self.variables, unconnected_gradients="zero")
        self._rate.assign(self._objective.rate(step))
        pairs = zip(gradients, self.variables, strict=True)
        self._adam.apply_gradients(pairs, experimental_aggregate_gradients=False)
        return {"total": total} | {name: term.value for name, term in terms.items()}


def split_seed(seed: tf.Tensor, count: int) -> list[tf.Tensor]:
    return tfp.random.split_seed(seed, count)
