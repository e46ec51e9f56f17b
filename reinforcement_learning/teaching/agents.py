"""TF-Agents' Double DQN and SAC, over features and actions in [-1, 1]."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras
from tf_agents.agents.dqn import dqn_agent
from tf_agents.agents.sac import sac_agent
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import policy_step, time_step, trajectory

from policies.networks.layers import Mlp, mlp
from reinforcement_learning.learning.update_loop import Losses
from reinforcement_learning.teaching.experience import Experience
from reinforcement_learning.teaching.networks import Network, Preprocessing
from reinforcement_learning.teaching.settings import TeacherSettings

FINAL_RATE = 0.02  # of the initial learning rate
MIN_DEVIATION, DEVIATION_SPAN = 1e-3, 2  # of the actor's normal distribution, before its tanh


class Agent(NamedTuple):
    update: Callable[[Experience], Losses]  # one step, on features and scaled rewards
    variables: list[tf.Variable]  # that it trains
    body: Any  # a module from features to outputs, which the next two turn into actions
    greedy: Callable[[tf.Tensor], tf.Tensor]
    explore: Callable[[tf.Tensor], tf.Tensor]


def dqn(inputs: Preprocessing, settings: TeacherSettings, rng: np.random.Generator) -> Agent:
    features, actions = inputs.features, inputs.actions

    def body() -> Mlp:
        return mlp(features.size, settings.policy_layers, actions.count, settings.activation, rng)

    observation = tf.TensorSpec([features.size])
    q_network = Network(observation, body, tf.identity)
    trainer = dqn_agent.DdqnAgent(
        time_step.time_step_spec(observation),
        actions.spec(),
        q_network,
        optimizer(settings),
        target_update_tau=settings.target_update_rate,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
        td_errors_loss_fn=tf.math.squared_difference,
    )
    trainer.initialize()

    def update(batch: Experience) -> Losses:
        return {"critic": trainer.train(_transition(batch)).loss}

    greedy = functools.partial(tf.argmax, axis=-1)
    return Agent(update, list(q_network.body.variables), q_network.body, greedy, greedy)


def sac(inputs: Preprocessing, settings: TeacherSettings, rng: np.random.Generator) -> Agent:
    return sac_on(inputs.features.size, math.prod(inputs.actions.shape), settings, rng)


def sac_on(features: int, size: int, settings: TeacherSettings, rng: np.random.Generator) -> Agent:
    """For that many features, and actions of `size` dimensions."""

    def actor_body() -> Mlp:
        return mlp(features, settings.policy_layers, 2 * size, settings.activation, rng)

    def critic_body() -> Mlp:
        return mlp(features + size, settings.critic_layers, 1, settings.activation, rng)

    observation, action = tf.TensorSpec([features]), BoundedTensorSpec([size], tf.float32, -1, 1)
    actor = Network(observation, actor_body, squashed_normal)
    critic = Network((observation, action), critic_body, lambda q: q[..., 0])
    trainer = _SeededSac(
        int(rng.integers(2**31)),
        time_step.time_step_spec(observation),
        action,
        critic_network=critic,
        actor_network=actor,
        actor_optimizer=optimizer(settings),
        critic_optimizer=optimizer(settings),
        alpha_optimizer=optimizer(settings),
        target_update_tau=settings.target_update_rate,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
        initial_log_alpha=math.log(settings.initial_temperature),
        target_entropy=settings.target_entropy * size,
    )
    trainer.initialize()

    def update(batch: Experience) -> Losses:
        losses = trainer.train(_transition(batch)).extra
        return {"critic": losses.critic_loss, "actor": losses.actor_loss}

    return Agent(
        update,
        [*actor.body.variables, *critic.body.variables],
        actor.body,
        greedy=lambda outputs: tf.tanh(outputs[:, :size]),
        explore=lambda outputs: trainer.draw(squashed_normal(outputs)),
    )


def squashed_normal(outputs: tf.Tensor) -> Any:
    """[B, 2A] means and raw deviations -> a distribution over (-1, 1)^A."""
    mean, raw = tf.split(outputs, 2, axis=-1)
    normal = tfp.distributions.Normal(mean, DEVIATION_SPAN * tf.sigmoid(raw) + MIN_DEVIATION)
    return tfp.distributions.TransformedDistribution(
        tfp.distributions.Independent(normal, 1), tfp.bijectors.Tanh()
    )


class _SeededSac(sac_agent.SacAgent):
    """XLA ignores the seeds of stateful random ops, so this draws from a counter of its own.

    It overrides `_actions_and_log_probs` and reads `_actor_network`, both private to TF-Agents.
    """

    def __init__(self, seed: int, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        # An int32 variable would stay on the CPU, out of the reach of XLA on a GPU.
        self._seed = tf.Variable([seed, 0], trainable=False, dtype=tf.int64)

    def draw(self, distribution: Any) -> tf.Tensor:
        return distribution.sample(seed=tf.cast(self._seed.assign_add([0, 1]), tf.int32))

    def _actions_and_log_probs(self, time_steps: Any, training: bool = False) -> tuple[Any, Any]:
        distribution, _ = self._actor_network(time_steps.observation, training=training)
        actions = self.draw(distribution)
        return actions, distribution.log_prob(actions)


def _transition(batch: Experience) -> trajectory.Transition:
    """The batch holds the discounts, so the TF-Agents agents keep a `gamma` of 1."""
    kind = tf.fill(batch.reward.shape, time_step.StepType.MID)
    before = time_step.TimeStep(kind, batch.reward, batch.discount, batch.observation)
    after = before._replace(observation=batch.next_observation)
    return trajectory.Transition(before, policy_step.PolicyStep(batch.action), after)


def optimizer(settings: TeacherSettings, share: float = 1) -> Any:
    """Adam, at a share of the learning rate."""
    updates = math.ceil(settings.max_steps * settings.updates_per_step)
    first, final = share * settings.learning_rate, FINAL_RATE if settings.heuristics else 1
    rate = tf_keras.optimizers.schedules.CosineDecay(first, updates, final)
    return tf_keras.optimizers.legacy.Adam(rate)
