"""Plays large observations a few episodes at a time.

A policy that fails may run to the time limit, far longer than the episodes that were planned.
"""

from collections.abc import Callable, Iterator

import numpy as np

from policies.spaces.policy import Policy
from reinforcement_learning import rollout
from reinforcement_learning.pool import EnvPool

MAX_BATCH_BYTES = 2**27  # of the observations of a batch, if every episode reaches the time limit


def seed_batches(pool: EnvPool, seeds: np.ndarray, max_steps: float) -> Iterator[np.ndarray]:
    """The caller plays each. None follows once they have taken `max_steps` together."""
    unit = pool.settings.num_envs if pool.lockstep else 1  # lanes that start together
    size = unit * max(1, MAX_BATCH_BYTES // (unit * pool.horizon * pool.observations.row_bytes))
    end = pool.steps_taken + max_steps
    for first in range(0, len(seeds), size):
        yield seeds[first : first + size]
        if pool.steps_taken >= end:
            return


def play_within(
    pool: EnvPool,
    policy: Policy,
    seeds: np.ndarray,
    max_steps: float,
    on_episodes: Callable[[int], object] | None = None,
) -> rollout.Episodes:
    """The episodes of the first `seeds`: all, or as many batches as take about `max_steps`."""
    batches = seed_batches(pool, seeds, max_steps)
    return rollout.Episodes.joined([rollout.play(pool, policy, x, on_episodes) for x in batches])
