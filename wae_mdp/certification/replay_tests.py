"""Tests that an episode follows from its seed, as the intervals assume.

Recorded episodes are played again with the policy in the loop: side by side in another order,
and then one after the other in a single instance.
"""

import itertools
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from policies.formats.functions import FunctionPolicy
from policies.spaces.policy import Context, Policy
from reinforcement_learning import rollout
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.rollout import Episodes
from verification.statistical.traces import Traces
from wae_mdp.certification.recording import Recorded, record, unpack
from wae_support.errors import InputError
from wae_support.processes import activity

ALONE_STEPS, ALONE_SHARE = 1500, 0.3  # at most, and of all the steps of a test
TIME_SHARE, LEAST_SECONDS = 0.3, 2.0  # in the simulator, of what --max_seconds has left
ROUNDING = 1e-3  # of an action's size: a network's result moves so far with the size of its batch
MAX_TIES = 0.005  # the share of a network's actions that such rounding may flip
FALSE_ALARM = 1e-7  # the chance that independent lanes are refused
MAX_ASKED_AGAIN = 50_000  # observations

SEEDING = "Make the environment draw all its randomness from the seed of reset()"
SHARING = (
    f"{SEEDING}; if its instances share state, give --num_envs=1, and if reset() leaves some of "
    "the last episode, --new_instances"
)
MEMORY = (
    "Give a controller with memory as module:Class, which is made anew for each episode, and let "
    "it draw from np.random or random"
)


class Fault(NamedTuple):
    what: str
    advice: str
    seed: int | None = None  # of an episode that does not replay


class Guided:
    """Asks the policy at each step, but takes the recorded action, and counts where they differ."""

    def __init__(self, policy: Policy, episodes: Sequence[Recorded]) -> None:
        self._policy = policy
        self._actions = {e.seed: e.actions for e in episodes if e.actions is not None}
        self.steps, self.differing = 0, list[int]()  # the seed of each step that differs

    def __call__(self, observations: np.ndarray, context: Context) -> np.ndarray:
        own = np.array(self._policy(observations, context))
        taken = own.copy()
        for row, (seed, step) in enumerate(
            zip(context.seed.tolist(), context.step.tolist(), strict=True)
        ):
            if step < len(actions := self._actions.get(seed, ())):
                taken[row] = actions[step]
        self.steps += len(own)
        self.differing += context.seed[_differ(own, taken)].tolist()
        return taken


def replay_faults(
    pool: EnvPool, policy: Policy, episodes: Sequence[Recorded], steps: float
) -> list[Fault]:
    """Replays the first of `episodes`, for about `steps` steps in all, or what time allows."""
    seconds = max(TIME_SHARE * (activity.record[activity.DEADLINE] - time.time()), LEAST_SECONDS)
    steps = min(steps, seconds / max(pool.seconds_a_step, 1e-9))
    alone = min(ALONE_STEPS, ALONE_SHARE * steps)
    together = within(episodes, steps - alone, least=2)
    rounds = [(together[::-1], len(together))] if together else []
    while episodes and alone > 0:  # an instance may go wrong only after many episodes
        rounds.append((chosen := within(episodes, alone, least=1), 1))
        alone -= sum(episode.length for episode in chosen)
    guided = Guided(policy, episodes)
    for chosen, slots in rounds:
        again = rollout.play(pool, guided, np.array([e.seed for e in chosen]), slots=slots)
        replayed = unpack(record(again, pool.labels.names), range(len(chosen)))
        for old, new in zip(chosen, replayed, strict=True):
            if not old.matches(new):
                return [
                    Fault(f"the episode with seed {old.seed} does not replay", SHARING, old.seed)
                ]
    allowed = 0 if isinstance(policy, FunctionPolicy) else MAX_TIES * guided.steps
    if len(guided.differing) > allowed:
        what = f"the teacher acts otherwise when the seed {guided.differing[0]} is replayed"
        return [Fault(what, MEMORY)]
    return []


def batch_faults(pool: EnvPool, policy: Policy, batches: Iterable[Traces]) -> list[Fault]:
    """The episodes of a batched simulator replay with their whole batch, and then exactly."""
    for old in batches:
        new, everyone = (
            record(rollout.play(pool, policy, old.seeds), pool.labels.names),
            range(len(old.seeds)),
        )
        for before, after in zip(unpack(old, everyone), unpack(new, everyone), strict=True):
            if not before.matches(after):
                return [Fault(f"the episode with seed {before.seed} does not replay", SEEDING)]
    return []


def lane_faults(batches: Sequence[Episodes]) -> list[Fault]:
    """Kruskal and Wallis's test: lanes that share a draw are alike within their batch."""
    from scipy import stats  # which takes half a second

    def features(episodes: Episodes) -> np.ndarray:
        steps, starts = episodes.steps, episodes.starts
        means = np.add.reduceat(steps.next_observation, starts) / episodes.lengths[:, None]
        ever = np.logical_or.reduceat(steps.next_labels, starts)
        return np.column_stack([steps.observation[starts], means, ever, episodes.returns()])

    columns = np.concatenate([features(batch) for batch in batches])
    columns = columns[:, np.ptp(columns, axis=0) > 0]
    groups = np.split(columns, np.cumsum([len(batch.seeds) for batch in batches])[:-1])
    if not columns.size or stats.kruskal(*groups).pvalue.min() * columns.shape[1] > FALSE_ALARM:
        return []
    return [
        Fault("the lanes of a batch are not independent", "Give each lane its own random draws")
    ]


def memory_faults(teacher: Policy, episodes: Episodes) -> list[Fault]:
    """A function must answer the same whether it sees observations in order or shuffled."""
    if type(teacher) is not FunctionPolicy or teacher.has_memory:
        return []
    steps = episodes.steps.take(slice(MAX_ASKED_AGAIN))
    order = np.random.default_rng(0).permutation(len(steps.seed))
    in_order = teacher(steps.observation, steps.context)
    shuffled = teacher(steps.observation[order], steps.context.take(order))
    differ = _differ(in_order[order], shuffled).any()
    return [Fault("the teacher keeps state between calls", MEMORY)] if differ else []


def variety_faults(signatures: np.ndarray) -> list[Fault]:
    what = f"{len(signatures)} different seeds all give one trace"
    return [Fault(what, SEEDING)] if np.all(signatures == signatures[0]) else []


def overridden(faults: Sequence[Fault], assumed: bool) -> list[str]:
    """Refuses any fault, unless the user assumes independence. Returns those that passed so."""
    for fault in () if assumed else faults:
        raise InputError(
            f"cannot certify: {fault.what}. {fault.advice}. "
            "--assume_independent goes on, and the certificate records it"
        )
    return [fault.what for fault in faults]


def within(episodes: Sequence[Recorded], steps: float, least: int) -> Sequence[Recorded]:
    totals = itertools.accumulate(episode.length for episode in episodes)
    return episodes[: max(least, sum(total <= steps for total in totals))]


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[B] for two batches of actions."""
    tolerance = ROUNDING if first.dtype.kind == "f" else 0
    return ~np.isclose(first, second, tolerance, tolerance**2 * 10).reshape(len(first), -1).all(1)
