"""Trains a teacher: collect, update and evaluate; then keep the best checkpoint."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from policies.networks.devices import device_for
from policies.spaces.actions import ActionLayout
from policies.spaces.policy import Policy
from reinforcement_learning import rollout
from reinforcement_learning.learning.update_loop import UpdateLoop
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.simulation.seeds import Purpose, episode_seeds
from reinforcement_learning.teaching import agents, bisimulation
from reinforcement_learning.teaching.collector import Collector
from reinforcement_learning.teaching.networks import Actor, Features, Preprocessing, as_policy
from reinforcement_learning.teaching.settings import TeacherSettings
from reinforcement_learning.teaching.updates import AgentUpdate
from wae_support.errors import InputError

ROUND_STEPS = 512  # collected between two bursts of updates
SHORT_ROUND_STEPS = 10  # the same, with --noheuristics
MAX_RANDOM_SHARE = 0.1  # of the steps, played before the first update
MAX_NUMBERS = 2**25  # of the observations that are played, or learned from, at once
CHECKPOINTS = 20
VALIDATED_CHECKPOINTS = 4  # play all the validation episodes
CHECKPOINT_SHARE = 0.1  # of the validation episodes, played by every checkpoint
AGENTS = {"dqn": agents.dqn, "sac": agents.sac, "dbc": bisimulation.dbc}


class Evaluation(NamedTuple):
    """Of E episodes."""

    returns: np.ndarray  # [E]
    lengths: np.ndarray  # [E]
    last_observations: np.ndarray  # [E, D]


class Status(NamedTuple):
    steps: int
    losses: dict[str, float]  # over the last round, or at a checkpoint since the one before
    evaluation: Evaluation | None  # only at a checkpoint


class ScoredWeights(NamedTuple):
    """A checkpoint. Ordered by mean return, then by age: of two equals, the later is better."""

    mean_return: float
    steps: int
    weights: list[np.ndarray]


def choose_algorithm(name: str, actions: ActionLayout) -> str:
    fitting, kind = (("dqn",), "Discrete") if actions.discrete else (("sac", "dbc"), "Box")
    if name not in ("auto", *fitting):
        raise InputError(f"{name} cannot learn {kind} actions; use --algorithm={fitting[0]}")
    chosen = fitting[0] if name == "auto" else name
    if not np.isfinite([actions.low, actions.high]).all():
        raise InputError(f"{chosen} needs an action space with finite bounds")
    return chosen


def train(
    pool: EnvPool, settings: TeacherSettings, report: Callable[[Status], object]
) -> tuple[Actor, Evaluation]:
    """The teacher, and its results in episodes that neither trained nor selected it."""
    layers = settings.policy_layers, settings.critic_layers
    widths = ([pool.observations.size, *hidden] for hidden in layers)
    with tf.device(device_for(settings.batch_size, *widths)):
        training = _Training(pool, settings)
        training.select(training.run(report))
        return training.teacher, training.evaluate(Purpose.HELD_OUT, settings.test_episodes)


class _Training:
    def __init__(self, pool: EnvPool, settings: TeacherSettings) -> None:
        make_agent = AGENTS[choose_algorithm(settings.algorithm, pool.actions)]
        self._pool, self._settings = pool, settings
        self._rng = np.random.default_rng(settings.seed)
        self._collector = Collector(pool, settings, CHECKPOINTS, self._rng)
        inputs = self._play_random_steps()
        agent = make_agent(inputs, settings, self._rng)
        update = AgentUpdate(agent, inputs, averaged=settings.heuristics)
        self._loop, self._updates = UpdateLoop(update, agent.variables), 0
        self.teacher, self._variables = update.teacher, update.teacher.body.variables
        self._behaviour = as_policy(update.behaviour, pool.observations.size)
        self._policy = as_policy(update.teacher, pool.observations.size)

    def run(self, report: Callable[[Status], object]) -> list[ScoredWeights]:
        collector, settings, checkpoints = self._collector, self._settings, []
        episodes = math.ceil(settings.validation_episodes * CHECKPOINT_SHARE)
        for number in range(1, CHECKPOINTS + 1):
            rounds = []
            while collector.steps < settings.max_steps * number / CHECKPOINTS:
                rounds.append(self._round())
                report(Status(collector.steps, rounds[-1], None))
            if not rounds:
                continue
            evaluation = self.evaluate(Purpose.SELECT, episodes)
            weights = [variable.numpy() for variable in self._variables]
            checkpoints.append(ScoredWeights(evaluation.returns.mean(), collector.steps, weights))
            losses = {name: float(np.mean([done[name] for done in rounds])) for name in rounds[0]}
            report(Status(collector.steps, losses, evaluation))
            collector.restart()
        return checkpoints

    def select(self, checkpoints: list[ScoredWeights]) -> None:
        """Validates the last checkpoint and the best others, and gives the teacher the best."""
        *earlier, last = checkpoints
        validated = []
        for checkpoint in [last, *sorted(earlier, reverse=True)[: VALIDATED_CHECKPOINTS - 1]]:
            self._assign(checkpoint.weights)
            evaluation = self.evaluate(Purpose.SELECT, self._settings.validation_episodes)
            validated.append(checkpoint._replace(mean_return=evaluation.returns.mean()))
        self._assign(max(validated).weights)

    def evaluate(self, purpose: Purpose, count: int) -> Evaluation:
        return _play(self._pool, self._policy, episode_seeds(self._settings.seed, purpose, count))

    def _play_random_steps(self) -> Preprocessing:
        """They start the replay buffer, and set the scales of observations and rewards."""
        pool, settings = self._pool, self._settings
        most = min(MAX_RANDOM_SHARE * settings.max_steps, 2 * MAX_NUMBERS / pool.observations.size)
        count = min(settings.random_steps, int(most))
        steps = self._collector.collect(rollout.uniform(pool), count)
        if not settings.heuristics:
            return Preprocessing(Features(pool.observations, None), pool.actions, 1.0)
        features = Features(pool.observations, steps.observation)
        return Preprocessing(features, pool.actions, _reward_scale(steps, settings.discount))

    def _round(self) -> dict[str, float]:
        settings, size = self._settings, self._pool.observations.size
        most = MAX_NUMBERS / (size * max(1, settings.batch_size * settings.updates_per_step))
        longest = ROUND_STEPS if settings.heuristics else SHORT_ROUND_STEPS
        steps = math.ceil(min(longest, settings.max_steps / CHECKPOINTS, most))
        self._collector.collect(self._behaviour, steps)
        updates = math.ceil(steps * settings.updates_per_step)
        batches = self._collector.replay.sample((updates, settings.batch_size), self._rng)
        losses = self._loop(batches, self._updates)
        self._updates += updates
        return losses

    def _assign(self, weights: list[np.ndarray]) -> None:
        for variable, value in zip(self._variables, weights, strict=True):
            variable.assign(value)


def _play(pool: EnvPool, policy: Policy, seeds: np.ndarray) -> Evaluation:
    at_once = max(1, MAX_NUMBERS // (pool.horizon * pool.observations.size))
    parts = []
    for first in range(0, len(seeds), at_once):
        played = rollout.play(pool, policy, seeds[first : first + at_once])
        last = played.observations()[np.cumsum(played.lengths + 1) - 1]
        parts.append((played.returns(), played.lengths, last))
    return Evaluation(*map(np.concatenate, zip(*parts, strict=True)))


def _reward_scale(steps: rollout.Transitions, discount: float) -> float:
    """Brings values to between about 1 and 10, whatever the units of the rewards."""
    typical = math.sqrt(np.mean(steps.reward**2))
    return math.sqrt(1 - discount) / typical if typical > 0 else 1.0
