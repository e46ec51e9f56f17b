"""What a run keeps of an episode, so that a later replay can be compared with it."""

import dataclasses
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from reinforcement_learning.rollout import Episodes
from verification.statistical.evidence import Evidence
from verification.statistical.traces import Traces, shard_firsts
from wae_mdp.inputs.traces import make_traces
from wae_support.errors import InputError

# The teacher's actions are kept for its first episodes, and later for the rarest few of each file.
EARLY_EPISODES, LATER_EPISODES, MAX_ACTION_NUMBERS = 1000, 8, 2**19
EXTREMES = 2  # of the lowest returns, and of the highest, count as rare


class Recorded(NamedTuple):
    """One episode."""

    seed: int
    length: int
    signature: int  # of its observations and rewards
    info_signature: int | None  # of all that `labels` read from info
    labels: dict[str, int]  # a checksum of each one's trace
    actions: np.ndarray | None

    def matches(self, other: Recorded) -> bool:
        """As far as both were recorded."""
        infos = {self.info_signature, other.info_signature} - {None}
        return (
            (self.length, self.signature) == (other.length, other.signature)
            and all(other.labels.get(name, own) == own for name, own in self.labels.items())
            and (len(infos) < 2 or self.labels.keys() != other.labels.keys())
        )


def record(episodes: Episodes, label_names: tuple[str, ...]) -> Traces:
    """With each episode's checksums."""
    observations, rewards = (
        episodes.observations(),
        np.insert(episodes.steps.reward, episodes.starts, np.nan),
    )
    ends = np.cumsum(episodes.lengths + 1).tolist()
    signatures = [
        zlib.crc32(rewards[start:end].data, _checksum(observations[start:end]))
        for start, end in zip([0, *ends], ends, strict=False)
    ]
    weighted = episodes.steps.checksum * (2 * episodes.steps.step + 1).astype(np.uint64)
    folded = np.add.reduceat(weighted, episodes.starts) % np.uint64(2**31 - 1)
    measures = {"signature": np.array(signatures), "info_signature": folded.astype(np.int64)}
    return dataclasses.replace(make_traces(episodes, label_names), measures=measures)


def _checksum(observations: np.ndarray) -> int:
    """Of their numbers as float32, however they are kept."""
    return zlib.crc32(observations.astype(np.float32, copy=False).data)


def with_actions(traces: Traces, episodes: Episodes, first: int) -> Traces:
    """A network's rounding depends on its batch, so only its recorded actions replay exactly."""
    order = rarest_first(outcomes(traces), traces.returns())
    order = order if first < EARLY_EPISODES else order[:LATER_EPISODES]
    numbers = np.cumsum(traces.lengths[order]) * episodes.steps.action[0].size
    kept = np.isin(
        np.arange(len(traces.seeds)), order[: max(2, np.sum(numbers <= MAX_ACTION_NUMBERS))]
    )
    actions = episodes.steps.action[np.repeat(kept, traces.lengths)]
    return dataclasses.replace(
        traces, measures=traces.measures | {"has_actions": kept}, actions=actions
    )


def outcomes(traces: Traces) -> np.ndarray:
    """[N] equal for episodes that end alike, and in which each label is ever and always alike."""
    ever = np.logical_or.reduceat(traces.labels, traces.firsts)
    always = np.logical_and.reduceat(traces.labels, traces.firsts)
    bits = np.column_stack([traces.terminated, ever, always, traces.truncated])
    return bits @ np.random.default_rng(0).integers(2**40, size=bits.shape[1])


def rarest_first(kinds: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """The episodes in an order that takes one of each kind in turn, the rarest kind first."""
    _, kind, counts = np.unique(kinds, return_inverse=True, return_counts=True)
    by_kind, turn = np.argsort(kind, kind="stable"), np.empty(len(kind), int)
    turn[by_kind] = np.arange(len(kind)) - np.repeat(np.cumsum(counts) - counts, counts)
    by_return = np.argsort(returns, kind="stable")
    turn[by_return[:EXTREMES]] = turn[by_return[-EXTREMES:]] = 0
    return np.lexsort((counts[kind], turn))


def unpack(traces: Traces, chosen: Iterable[int]) -> Iterator[Recorded]:
    measures, firsts = traces.measures, traces.firsts
    kept = measures.get("has_actions", np.zeros(len(traces.seeds), bool))
    ends = np.cumsum(traces.lengths * kept)
    for i in chosen:
        length = int(traces.lengths[i])
        columns = traces.labels[firsts[i] : firsts[i] + length + 1].T
        yield Recorded(
            int(traces.seeds[i]),
            length,
            int(measures["signature"][i]),
            int(measures["info_signature"][i]) if "info_signature" in measures else None,
            {
                name: zlib.crc32(x.tobytes())
                for name, x in zip(traces.label_names, columns, strict=True)
            },
            traces.actions[ends[i] - length : ends[i]] if kept[i] else None,
        )


def rarest(evidence: Evidence, policy: str, count: int, need_actions: bool) -> list[Recorded]:
    """Of all the policy's episodes in the run, in that order."""

    def has_actions(traces: Traces) -> np.ndarray:
        return traces.measures.get("has_actions", np.zeros(len(traces.seeds)))

    readers = {"outcome": outcomes, "return": Traces.returns, "has_actions": has_actions}
    kinds, returns, usable = evidence.read(policy, readers)  # type: ignore[arg-type]
    order = rarest_first(kinds, returns)
    return _numbered(
        evidence, policy, (order[usable[order] > 0] if need_actions else order)[:count]
    )


def of_seed(evidence: Evidence, policy: str, seed: int) -> list[Recorded]:
    return _numbered(evidence, policy, np.flatnonzero(evidence.seeds(policy) == seed))


def rarest_batches(evidence: Evidence, policy: str, steps: float) -> Iterator[Traces]:
    """The files that hold the rarest episodes, until they have so many steps."""
    kinds, returns = evidence.read(policy, {"outcome": outcomes, "return": Traces.returns})
    for first in dict.fromkeys(
        _files_of(evidence, policy, rarest_first(kinds, returns)[:EARLY_EPISODES])
    ):
        yield (traces := next(evidence.shards(policy, first))[1])
        if (steps := steps - traces.lengths.sum()) <= 0:
            return


def batch_of(evidence: Evidence, policy: str, seed: int) -> np.ndarray:
    """The seeds that were played together with this one."""
    for first in _files_of(evidence, policy, np.flatnonzero(evidence.seeds(policy) == seed)):
        return next(evidence.shards(policy, first))[1].seeds
    raise InputError(
        f"a batched simulator replays only the run's own episodes, and none has the seed {seed}"
    )


def _files_of(evidence: Evidence, policy: str, numbers: np.ndarray) -> np.ndarray:
    firsts = shard_firsts(evidence.run, policy)
    return firsts[np.searchsorted(firsts, numbers, "right") - 1]


def _numbered(evidence: Evidence, policy: str, numbers: np.ndarray) -> list[Recorded]:
    files, found = _files_of(evidence, policy, numbers), dict[int, Recorded]()
    for first in np.unique(files).tolist():
        mine, (_, traces) = numbers[files == first], next(evidence.shards(policy, first))
        found.update(zip(mine.tolist(), unpack(traces, mine - first), strict=True))
    return [found[number] for number in numbers.tolist()]
