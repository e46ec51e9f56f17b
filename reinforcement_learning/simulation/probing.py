"""Plays a little before a run, to find the environment's own time limit and its speed."""

import collections
import itertools
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from policies.spaces.policy import Context, Policy
from reinforcement_learning import rollout
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.simulation.seeds import Purpose, draws, episode_seeds
from wae_support.errors import InputError, RunError

MAX_OWN_LIMIT = 10_000  # steps; a longer one must be given
# Steps, of which an episode's start counts as a few. The first is for an environment that has a
# registered limit and has truncated nothing.
FEW_STEPS, MANY_STEPS, STEPS_A_START = 300, 6000, 3
MIN_AGREEING = 3  # episodes that are truncated at one step; they must also have `FEW_STEPS`
BATCHES, TIMED_STEPS = (2, 8, 32), 5  # on which a step is timed, and how often on each
LENGTH_EPISODES, LENGTH_SECONDS = 4, 5.0  # at most
LONG_CALL = 0.02  # seconds, beside which the cost of the driver does not count


class Speed(NamedTuple):
    """In seconds."""

    step: float  # of the simulator and the policy
    reset: float
    instance: float  # to make one


def find_horizon(pool: EnvPool, teacher: Policy | None = None) -> None:
    """A step at which the environment truncates every episode that gets there is its time limit.

    The seeds are fixed, so that it is the same in every run. The pool refuses any later episode
    that outlasts it. A limit that the user gave stands.
    """
    if pool.settings.max_episode_steps:
        return
    registered, steps_taken = pool.time_limit, pool.steps_taken
    pool.set_horizon(min(registered or MAX_OWN_LIMIT + 1, MAX_OWN_LIMIT + 1), own_clock=False)
    found, pool.steps_taken = _own_limit(pool, teacher), steps_taken
    if not (horizon := found or registered):
        name = pool.settings.env_name or "the environment"
        raise InputError(f"{name} has no time limit: give --max_episode_steps")
    pool.set_horizon(horizon, own_clock=bool(found))


def measure_speed(pool: EnvPool, policy: Policy) -> Speed:
    """On ever larger batches, until the time of the simulator and the policy is all that counts."""
    steps_taken, made = pool.steps_taken, 1
    for size in dict.fromkeys(min(size, pool.settings.num_envs) for size in BATCHES):
        times = [time.perf_counter()]
        seeds = episode_seeds(0, Purpose.RANK, size * (1 if pool.lockstep else TIMED_STEPS))
        pool.load(seeds, size)
        times.append(time.perf_counter())
        pool.reset()
        for _ in range(TIMED_STEPS):
            times.append(time.perf_counter())
            rollout.drive(pool, policy, max_steps=1)
        making, resetting, *calls = np.diff([*times, time.perf_counter()])
        instance, made = making / max(size - made, 1), size
        if np.median(calls) > LONG_CALL:
            break
    pool.steps_taken = steps_taken
    return Speed(float(np.median(calls) / size), float(resetting / size), float(instance))


def episode_length(pool: EnvPool, policy: Policy) -> float:
    """The mean of a few. One that takes long to play is taken to last to the horizon."""
    steps_taken, deadline, lengths = pool.steps_taken, time.perf_counter() + LENGTH_SECONDS, []
    while len(lengths) < LENGTH_EPISODES and time.perf_counter() < deadline:
        pool.load(episode_seeds(0, Purpose.RANK, 1, len(lengths)), 1)
        pool.reset()
        while not (over := pool.current_time_step().is_last()) and time.perf_counter() < deadline:
            rollout.drive(pool, policy, max_episodes=1, max_steps=TIMED_STEPS)
        if over or not lengths:
            lengths.append(pool.current_time_step().observation.step[0] if over else pool.horizon)
    pool.steps_taken = steps_taken
    return float(np.mean(lengths))


def _own_limit(pool: EnvPool, teacher: Policy | None) -> int | None:
    longest, effort, truncations = 0, 0, collections.Counter[int]()
    for number, (length, truncated) in enumerate(_endings(pool, teacher), 1):
        if length == pool.horizon:
            return None
        longest, effort = max(longest, length), effort + length + STEPS_A_START
        truncations[length] += truncated
        agreeing = truncations[longest]
        if agreeing >= MIN_AGREEING and agreeing * (longest + STEPS_A_START) >= FEW_STEPS:
            return longest
        most = FEW_STEPS if pool.time_limit and not agreeing else MANY_STEPS
        if number >= MIN_AGREEING * (3 if agreeing else 1) and effort >= most:
            break
    return longest if truncations[longest] >= MIN_AGREEING else None


def _endings(pool: EnvPool, teacher: Policy | None) -> Iterator[tuple[int, bool]]:
    """The length of each episode, and whether it was truncated. The policies take turns.

    The teacher may always end an episode early, so there are also random and constant actions.
    A simulator has the right to fail on those.
    """
    uniform = rollout.uniform(pool)

    def constant(rows: np.ndarray, context: Context) -> np.ndarray:
        return uniform(rows, context._replace(draw=draws(context.seed, 0)))

    policies = collections.deque(filter(None, [teacher, uniform, constant]))
    for number in itertools.count():
        pool.load(episode_seeds(0, Purpose.RANK, 1, number), 1)
        pool.reset()
        policy = policies.popleft()
        try:
            rollout.drive(pool, policy, max_episodes=1)
        except RunError:
            if teacher in (None, policy):
                raise
            continue
        policies.append(policy)
        slots = pool.current_time_step().observation
        yield int(slots.step[0]), bool(slots.truncated[0])
