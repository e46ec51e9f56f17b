"""Held-out episodes as traces of labels and rewards, and the files that keep them."""

import dataclasses
from pathlib import Path

import numpy as np

from verification.models.endings import Endings
from wae_support.errors import InputError
from wae_support.files import read_arrays, write_arrays

_MEASURE = "measure/"


@dataclasses.dataclass(frozen=True, eq=False)
class Traces(Endings):
    """N episodes, one after the other."""

    label_names: tuple[str, ...]
    seeds: np.ndarray  # int64 [N]
    lengths: np.ndarray  # int64 [N], in steps
    terminated: np.ndarray  # bool [N]: it reached a terminal state
    labels: np.ndarray  # bool [steps + N, L], of every observation
    rewards: np.ndarray  # float64 [steps]; empty in traces that keep only sums of them, as measures
    measures: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # each [N]
    # [·, ...] those of the episodes whose measure "has_actions" is true, for replaying them
    actions: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    # bool [N], by default false: the environment ended it elsewhere, before its time limit
    truncated: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, bool))

    @property
    def endings(self) -> np.ndarray:
        """[N] the built-in label that says how each one ended."""
        return np.select([self.terminated, self.truncated], ["terminated", "truncated"], "timeout")

    @property
    def firsts(self) -> np.ndarray:
        """[N] the row of `labels` at which each episode starts."""
        return np.cumsum(self.lengths + 1) - (self.lengths + 1)

    def returns(self) -> np.ndarray:
        if not len(self.rewards):
            return self.measures["return"]
        return np.add.reduceat(self.rewards, np.cumsum(self.lengths) - self.lengths)

    def suffixes(self, step: int) -> Traces:
        """What remains from `step` on, of the episodes that go on past it."""
        kept = self.lengths > step

        def rest(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
            place = np.arange(len(values)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
            return values[np.repeat(kept, sizes) & (place >= step)]

        return Traces(
            self.label_names,
            self.seeds[kept],
            self.lengths[kept] - step,
            self.terminated[kept],
            rest(self.labels, self.lengths + 1),
            rest(self.rewards, self.lengths),
            truncated=self.truncated[kept],
        )


def shard_path(run: Path, policy: str, first: int) -> Path:
    """The file of a policy's episodes from number `first` on."""
    return run / "episodes" / policy / f"{first:010d}.npz"


def shard_firsts(run: Path, policy: str) -> np.ndarray:
    """The number of the first episode in each of a policy's files, in order."""
    files = shard_path(run, policy, 0).parent.glob("[0-9]" * 10 + ".npz")
    return np.array(sorted(int(file.stem) for file in files), np.int64)


def write_traces(path: Path, traces: Traces, owner: str) -> None:
    """`owner` is the hash of the policy that played them."""
    arrays = dict(vars(traces), owner=owner, label_names=np.array(traces.label_names, str))
    arrays |= {_MEASURE + name: values for name, values in traces.measures.items()}
    del arrays["measures"]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_arrays(path, arrays)


def read_traces(path: Path, owner: str) -> Traces:
    arrays = read_arrays(path)
    try:
        if arrays.pop("owner") != owner:
            raise InputError(f"{path}: these episodes belong to another policy")
        named = [key for key in arrays if key.startswith(_MEASURE)]
        measures = {key.removeprefix(_MEASURE): arrays.pop(key) for key in named}
        traces = Traces(tuple(arrays.pop("label_names").tolist()), measures=measures, **arrays)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path}: damaged: {error}") from error
    steps, count = traces.lengths.sum(), len(traces.seeds)
    if not count or len(traces.rewards) not in (0, steps) or len(traces.labels) != steps + count:
        raise InputError(f"{path}: damaged: its arrays do not fit each other")
    return traces
