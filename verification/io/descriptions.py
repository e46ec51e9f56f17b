"""States and paths of a run's models, in terms of the observations that they stand for."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from verification.models.latent import BUILT_IN_LABELS, LatentMdp
from verification.statistical.evidence import Evidence
from wae_support.errors import InputError
from wae_support.files import read_arrays, write_arrays

FILE = "states.npz"


class Table(NamedTuple):
    keys: np.ndarray  # [S] texts, as `key_of` gives them
    columns: np.ndarray  # [C] as a label's expression would write them
    values: np.ndarray  # [S, C] texts


def key_of(state: int, labels: Iterable[str], is_final: bool) -> str:
    """`is_final` is of the observations at which the environment ended an episode."""
    own = (name for name in labels if name not in BUILT_IN_LABELS)
    return " ".join([f"{state}{'.' * is_final}", *own])


def write_descriptions(path: Path, tables: Mapping[str, Table]) -> None:
    """One table for each policy."""
    fields = ((policy, *pair) for policy, t in tables.items() for pair in t._asdict().items())
    write_arrays(path, {f"{policy}/{name}": array for policy, name, array in fields})


def column_names(evidence: Evidence, columns: Iterable[str]) -> list[str]:
    """The user's, where there is one."""
    named = {column: name for name, column in evidence.facts.get("observation_names", {}).items()}
    return [named.get(column, column) for column in map(str, columns)]


def held_labels(model: LatentMdp, state: int) -> list[str]:
    """Those of the state with this index, and its ending."""
    held = itertools.compress(model.label_names, model.labels[state])
    endings = {"terminated": model.terminated, "truncated": model.truncated}
    return [*held, *(name for name, states in endings.items() if states[state])]


class Descriptions:
    """Of one policy's model. A model without its run has none, and neither has format 1."""

    def __init__(self, evidence: Evidence | None, policy: str) -> None:
        self._texts: dict[str, str] = {}
        if evidence and (path := evidence.run / FILE).exists():
            arrays = read_arrays(path)
            try:
                table = Table(*(arrays[f"{policy}/{name}"] for name in Table._fields))
                names = column_names(evidence, table.columns)
                for key, row in zip(table.keys.tolist(), table.values, strict=True):
                    self._texts[key] = ", ".join(map(" ".join, zip(names, row, strict=True)))
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(f"{path}: damaged: {error}") from error

    def of(self, state: int, labels: Sequence[str], is_final: bool = False) -> str:
        """Its usual observations and its labels, or its number if there is nothing else to say."""
        keys = (key_of(state, labels, final) for final in (is_final, not is_final))
        usual = next(filter(None, map(self._texts.get, keys)), None)
        held = " ".join(f'"{name}"' for name in labels)
        return "; ".join(filter(None, [usual or f"state {state}", held]))

    def path(self, steps: Sequence[tuple[int, Sequence[str]]]) -> Iterator[tuple[str, str]]:
        """From the state and the labels at each step: the steps that read alike, and their text."""
        texts = (self.of(*step, is_final=at == len(steps)) for at, step in enumerate(steps, 1))
        for text, alike in itertools.groupby(enumerate(texts), lambda pair: pair[1]):
            first, *later = (at for at, _ in alike)
            yield f"steps {first} to {later[-1]}" if later else f"step {first}", text
