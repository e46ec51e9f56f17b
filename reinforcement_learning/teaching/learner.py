"""Many updates of a TF-Agents agent in one compiled call, and a running average of its policy."""

import copy

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import policy_step, time_step, trajectory

from policies.spaces import ActionLayout, Policy
from reinforcement_learning.teaching.agents import Agent
from reinforcement_learning.teaching.experience import Experience
from reinforcement_learning.teaching.networks import Actor, Features
from wae_support.errors import RunError

AVERAGED_UPDATES = 1000  # about how many updates the teacher's weights remember


class Learner:
    """`teacher` is deterministic and has the averaged weights; `explorer` has the newest."""

    def __init__(
        self, agent: Agent, features: Features, actions: ActionLayout, reward_scale: float
    ) -> None:
        agent.trainer.initialize()
        self._agent, self._features, self._reward_scale = agent, features, reward_scale
        self.teacher = Actor(features, copy.deepcopy(agent.body), agent.best, actions)
        self.explorer = Actor(features, agent.body, agent.explore, actions)
        self._compiled = tf.function(self._updates, jit_compile=True)

    def update(self, batches: Experience) -> None:
        """One update for each row of `batches`, whose leading axes are (updates, batch)."""
        if not np.isfinite(self._compiled(batches)):
            raise RunError("the loss is NaN or infinite; try a lower --learning_rate")

    def _updates(self, batches: Experience) -> tf.Tensor:
        trainer, loss = self._agent.trainer, tf.constant(0.0)
        pairs = list(zip(self.teacher.body.variables, self._agent.body.variables, strict=True))
        for i in tf.range(batches.reward.shape[0]):
            loss = trainer.train(self._transition(Experience(*(part[i] for part in batches)))).loss
            count = tf.cast(trainer.train_step_counter, tf.float32)
            share = tf.maximum(10 / (count + 9), 1 / AVERAGED_UPDATES)
            for average, newest in pairs:
                average.assign_add(share * (newest - average))
        return loss

    def _transition(self, batch: Experience) -> trajectory.Transition:
        before = time_step.TimeStep(
            step_type=tf.fill(batch.reward.shape, time_step.StepType.MID),
            reward=batch.reward * self._reward_scale,
            discount=batch.discount,
            observation=self._features(batch.observation),
        )
        after = before._replace(observation=self._features(batch.next_observation))
        return trajectory.Transition(before, policy_step.PolicyStep(batch.action), after)


def as_policy(actor: Actor, observation_size: int) -> Policy:
    act = tf.function(actor).get_concrete_function(tf.TensorSpec([None, observation_size]))
    return lambda observations, draws: act(tf.constant(observations)).numpy()
