"""Fills a teacher's replay buffer with ε-greedy steps."""

import itertools
from collections.abc import Iterator

import numpy as np

from policies.spaces.policy import Policy
from reinforcement_learning import rollout
from reinforcement_learning.learning.replay_buffer import ReplayBuffer
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.simulation.seeds import Purpose, episode_seeds
from reinforcement_learning.teaching.experience import ExtendedEpsilonGreedy, n_step
from reinforcement_learning.teaching.networks import to_unit
from reinforcement_learning.teaching.settings import TeacherSettings

MAX_SLOTS = 32
EPISODES_A_SLOT = 2  # at the least, between two restarts
DQN_EPSILON = 0.05  # SAC explores by itself
SEED_BLOCK = 1024


class Collector:
    """Episodes run on from one call of `collect` to the next, until one of the `restarts`."""

    def __init__(
        self, pool: EnvPool, settings: TeacherSettings, restarts: int, rng: np.random.Generator
    ) -> None:
        self._pool, self._settings, self._rng = pool, settings, rng
        self._seeds = _training_seeds(settings.seed)
        slots = settings.max_steps // (restarts * EPISODES_A_SLOT * pool.horizon)
        self._slots = min(max(slots, 1), MAX_SLOTS)
        self.replay = ReplayBuffer(min(settings.replay_capacity, 2 * settings.max_steps))
        self.steps = 0
        self.restart()

    def restart(self) -> None:
        """Begins new episodes, as is needed after the pool has played others."""
        self._pool.load(self._seeds, self._slots)
        self._pool.reset()
        self._exploration = ExtendedEpsilonGreedy(
            self._pool.actions, self._pool.batch_size, self._rng
        )

    def collect(self, policy: Policy, count: int) -> rollout.Transitions:
        pool, settings = self._pool, self._settings
        exploring = (
            self._exploration.around(policy, self._epsilon())
            if settings.heuristics
            else rollout.mix(policy, rollout.uniform(pool), self._epsilon())
        )
        steps = rollout.stream(pool, exploring, count)
        rows = n_step(steps, settings.n_step, settings.discount)
        self.replay.add(rows._replace(action=to_unit(rows.action, pool.actions)))
        self.steps += len(steps.reward)
        return steps

    def _epsilon(self) -> float:
        settings, final = self._settings, self._settings.epsilon_greedy
        if final is None:
            final = DQN_EPSILON if self._pool.actions.discrete else 0.0
        decay_steps = settings.exploration * settings.max_steps
        return 1 - (min(self.steps / decay_steps, 1) if decay_steps else 1) * (1 - final)


def _training_seeds(seed: int) -> Iterator[int]:
    for first in itertools.count(step=SEED_BLOCK):
        yield from episode_seeds(seed, Purpose.TRAIN, SEED_BLOCK, first)
