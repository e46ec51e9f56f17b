"""Plays a little before a run, to find the environment's own time limit and its speed."""

import collections
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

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
    registered = pool.time_limit
    pool.set_horizon(min(registered or MAX_OWN_LIMIT + 1, MAX_OWN_LIMIT + 1), own_clock=False)
    with pool.uncounted():
        found = _own_limit(pool, teacher)
    if not (horizon := found or registered):
        name = pool.settings.env_name or "the environment"
        raise InputError(f"{name} has no time limit: give --max_episode_steps")
    pool.set_horizon(horizon, own_clock=bool(found))


def measure_speed(pool: EnvPool, policy: Policy) -> Speed:
    """On ever larger batches, until the time of the simulator and the policy is all that counts."""
    made = 1
    for size in dict.fromkeys(min(size, pool.settings.num_envs) for size in BATCHES):
        seeds = episode_seeds(0, Purpose.RANK, size * (1 if pool.lockstep else TIMED_STEPS + 2))
        with pool.uncounted():
            making = _seconds(pool.load, seeds, size) / max(size - made, 1)
            resetting = min(_seconds(pool.reset), _seconds(pool.reset))  # the first may set up
            calls = [_seconds(rollout.drive, pool, policy, max_steps=1) for _ in range(TIMED_STEPS)]
        made, call = size, statistics.median(calls)
        if call > LONG_CALL:
            break
    return Speed(call / size, resetting / size, making)


def episode_length(pool: EnvPool, policy: Policy) -> float:
    """The mean of a few. If the first takes long to play, it is taken to last to the horizon."""
    deadline, lengths = time.perf_counter() + LENGTH_SECONDS, list[int]()
    with pool.uncounted():
        for seed in episode_seeds(0, Purpose.RANK, LENGTH_EPISODES):
            pool.load([seed], 1)
            pool.reset()
            while not (now := pool.current_time_step()).is_last():
                if time.perf_counter() > deadline:
                    return statistics.fmean(lengths or [pool.horizon])
                rollout.drive(pool, policy, max_episodes=1, max_steps=TIMED_STEPS)
            lengths.append(now.observation.step[0])
    return statistics.fmean(lengths)


def _seconds(function: Callable, *arguments: Any, **options: Any) -> float:
    began = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - began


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
