"""The one loop that plays held-out episodes, until a verdict, a width or a budget is reached.

The intervals hold at every size at once, so any rule may stop it, any number of times. Episode n
always has the same seed, however many processes play.
"""

import collections
import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Any, NamedTuple

from verification.logic.formulas import Property
from verification.statistical import claims
from verification.statistical.evidence import Evidence, summed
from verification.statistical.traces import Traces, shard_path, write_traces
from wae_mdp.certification.held_out import Batch, Player
from wae_support.processes import activity, hangs

WHOLE_EPISODES = 10_000  # of each policy keep every reward, and so answer any later question
SMALLEST_BATCH, OVERSHOOT = 32, 0.05  # while a verdict is awaited: episodes, and a share of all
GROWTH = 1.01  # of the episodes, between looks at the intervals
EARLY_GROWTH = 1.2  # the same, while a threshold can only turn out violated
AHEAD = 4  # batches of each worker that may wait for an earlier one
FIRST_TIMED_BATCH = 4  # episodes; under --max_seconds, batches double from here
GRACE_SECONDS = 6.0  # past --max_seconds, for the batches under way


class Workers(NamedTuple):
    submit: Callable[[Batch], futures.Future]  # -> its traces
    room: Callable[[], int]  # how many batches should be under way

    @staticmethod
    def here(player: Player) -> Workers:
        def submit(batch: Batch) -> futures.Future:
            future: futures.Future = futures.Future()
            future.set_result(player.play(batch))
            return future

        return Workers(submit, lambda: 1)


class Limits(NamedTuple):
    episodes: int  # of each policy, in all
    batch: int
    deadline: float = math.inf  # on `time.monotonic`; no batch starts after it
    affordable: Callable[[], float] = lambda: math.inf  # how many more a budget of steps allows


class Goal:
    """Reached once the undecided thresholds fall, or the intervals are as narrow as `width`."""

    def __init__(
        self,
        evidence: Evidence,
        watched: Sequence[Property],
        deployed: str,
        width: float | None = None,
        narrowed: Sequence[Property] = (),
    ) -> None:
        self._evidence, self._deployed = evidence, deployed
        self._width, self._narrowed, self.status = width, narrowed, ""
        schedulers = (claims.scheduler_of(evidence, prop) for prop in watched if prop.optimum)
        self.policies = [*claims.deciding(deployed), *dict.fromkeys(filter(None, schedulers))]
        thresholds = [prop for prop in watched if prop.threshold]
        entries = zip(thresholds, self._observe(thresholds), strict=True)
        undecided = (prop for prop, entry in entries if entry["verdict"] == "undecided")
        # Without a range no number of episodes decides a threshold on rewards.
        self.pending = [p for p in undecided if evidence.terms.ranges.of(p, evidence.terms.horizon)]
        self.least = max(map(self._least, self.pending), default=0)

    def reached(self) -> bool:
        if self.pending and claims.exit_status(self._observe(self.pending)) != claims.UNDECIDED:
            return True
        if not self._width:
            return False
        parts = [p for e in self._observe(self._narrowed) for p in _parts(e, self._deployed)]
        width = max((_width(part) for part in parts), default=0)
        self.status = f"width {width:.3g}"
        return width <= self._width

    def _observe(self, asked: Sequence[Property]) -> list[claims.Entry]:
        return claims.observe(self._evidence, asked, 1.0, self._deployed)

    def _least(self, prop: Property) -> int:
        """The episodes after which the threshold holds if none of them counts against it."""
        assert prop.threshold is not None
        sampling = claims.sampling_of(self._evidence, self.policies[0], prop)
        bound = prop.threshold.bound if "<" in prop.threshold.relation else 1 - prop.threshold.bound
        plain = prop.kind == "P" and not prop.optimum and sampling.shares.streak
        return sampling.streak_needed(bound) if plain and 0 < bound < 0.5 else 0


def play(
    evidence: Evidence,
    workers: Workers,
    policies: Sequence[str],
    limits: Limits,
    properties: Sequence[Property],
    bar: Any,
    goal: Goal | None = None,
) -> None:
    """Adds to the run's episodes. Late ones keep the sums of rewards that `properties` need."""
    counts = {policy: len(evidence.seeds(policy)) for policy in policies}
    look = sum(counts.values())
    if goal and look and goal.reached():
        return
    for batch, traces in _in_time(_in_order(workers, _batches(counts, limits, goal)), counts):
        keep(evidence, batch, traces, properties)
        counts[batch.policy] += batch.size
        bar.update(batch.size)
        if goal and (sum(counts.values()) >= look or min(counts.values()) == goal.least):
            growth = EARLY_GROWTH if min(counts.values()) < goal.least else GROWTH
            look = math.ceil(growth * sum(counts.values()))
            if goal.reached():
                return
            bar.set_postfix_str(goal.status)


def keep(evidence: Evidence, batch: Batch, traces: Traces, asked: Sequence[Property]) -> None:
    evidence.terms.ranges.require(traces)
    if batch.first >= max(evidence.terms.planned_episodes, WHOLE_EPISODES):
        traces = summed(traces, asked)
    write_traces(
        shard_path(evidence.run, batch.policy, batch.first), traces, evidence.owner(batch.policy)
    )


def _batches(kept: dict[str, int], limits: Limits, goal: Goal | None) -> Iterator[Batch | None]:
    """None while the batches under way may well decide. `kept` counts those that are done.

    Whatever the limits, each policy gets the two episodes that an interval needs.
    """
    planned, least = dict(kept), goal.least if goal else 0
    while True:
        policy = min(planned, key=planned.__getitem__)
        first = planned[policy]
        if first == least > min(kept.values()):
            yield None
            continue
        size = min(
            limits.batch - first % limits.batch, limits.episodes - first, limits.affordable()
        )
        if goal and first < least:  # doubling finds a frequent failure early
            size = min(size, max(SMALLEST_BATCH, first), least - first)
        elif goal and goal.pending:
            size = min(size, max(SMALLEST_BATCH, OVERSHOOT * first))
        if activity.record[activity.DEADLINE] < math.inf:  # a batch that is cut off is lost
            size = min(size, max(FIRST_TIMED_BATCH, first))
        if first >= 2 and (size < 1 or time.monotonic() >= limits.deadline):
            return
        planned[policy] += (size := max(int(size), 2 - first, 1))
        yield Batch(policy, first, size)


def _in_time(results: Iterator[Any], kept: dict[str, int]) -> Iterator[Any]:
    """Gives up the batches that outlast --max_seconds, once each policy has two episodes."""
    while True:
        has_enough = min(kept.values()) >= 2
        try:
            with cut_off() if has_enough else contextlib.nullcontext():
                result = next(results)
        except StopIteration:
            return
        except activity.OutOfTime:
            if has_enough:
                return
            raise
        yield result


def cut_off() -> contextlib.AbstractContextManager:
    """Within this, playing raises `OutOfTime` soon after --max_seconds."""
    return activity.until(activity.CUTOFF, activity.record[activity.DEADLINE] + GRACE_SECONDS)


def _in_order(workers: Workers, batches: Iterator[Batch | None]) -> Iterator[tuple[Batch, Traces]]:
    """Results come in the order of the seeds, so that quick episodes are not counted first."""
    waiting: collections.deque[tuple[Batch, futures.Future]] = collections.deque()
    while True:
        running, most = [future for _, future in waiting if not future.done()], workers.room()
        has_room = len(running) < most and len(waiting) < AHEAD * most
        if has_room and (batch := next(batches, None)) is not None:
            waiting.append((batch, workers.submit(batch)))
            if not waiting[-1][1].done():
                continue
        if not waiting:
            return
        if waiting[0][1].done():
            batch, future = waiting.popleft()
            yield batch, future.result()
        else:
            futures.wait(running, hangs.POLL_SECONDS, futures.FIRST_COMPLETED)
            activity.require_time()


def _parts(entry: claims.Entry, deployed: str) -> list[claims.Entry | None]:
    if entry["real"] and "attained_by" in entry["real"]:
        return [entry["real"]]
    return [entry[claims.KEYS[policy]] for policy in claims.deciding(deployed)]


def _width(part: claims.Entry | None) -> float:
    if part is None:
        return math.inf
    if "attained_by" in part:  # only its attained end narrows
        return 2 * min(
            abs(float(part[end]) - float(part["estimate"])) for end in ("lower", "upper")
        )
    return 0 if part["lower"] == part["upper"] else float(part["upper"]) - float(part["lower"])
