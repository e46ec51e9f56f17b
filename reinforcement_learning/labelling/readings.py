"""The entries of `info` that labels read, as numbers that have lost nothing."""

import dataclasses
import difflib
import enum
from typing import Any

import numpy as np

from reinforcement_learning.simulation.entries import Path, spelled
from wae_support.errors import InputError

NEAR = 0.8  # how alike two names must be for one to pass for a misspelling of the other
MAX_NAMES = 1000  # of the keys and texts that are remembered, for messages


@dataclasses.dataclass
class Reading:
    """The number at `path`, or with `text`, whether the entry there is that text."""

    path: Path
    text: str | None = None
    optional: bool = False  # written with .get(), so it may never come
    default: Any = None
    at_start: bool = True  # whether the `info` of `reset` counts
    seen: set[str] = dataclasses.field(default_factory=set, compare=False)  # names of types
    texts: set[str] = dataclasses.field(default_factory=set, compare=False)

    def __str__(self) -> str:
        return spelled(self.path)

    def numbers(self, entries: Any) -> np.ndarray | None:
        """[B] entries -> [B, W], with NaN where there is none. None if they differ in size."""
        if isinstance(entries, np.ndarray) and entries.dtype.kind in "biuf" and self.text is None:
            self.seen.add(entries.dtype.name)
            return exact(entries.reshape(len(entries), -1))
        kinds = set(map(type, entries))
        self.seen.update(kind.__name__ for kind in kinds - {type(None)})
        if self.default is not None and type(None) in kinds:
            entries = [self.default if entry is None else entry for entry in entries]
        if self.text is not None:
            return np.array([self._is_text(entry) for entry in entries], float)[:, None]
        if kinds <= {bool, float, np.bool_, np.float64, type(None)}:
            return np.array(entries, float)[:, None]
        rows = [self._number(entry) for entry in entries]
        return np.array(rows) if len({len(row) for row in rows}) == 1 else None

    def fault(self, keys: set[Path]) -> str | None:
        """Why this reading looks misspelt or mistyped, given the keys that `info` has had."""
        if not self.seen:
            names = [key for key in self.path if isinstance(key, str)]
            own = (self.path, (*self.path[:-1], f"_{self.path[-1]}"))  # the second masks lanes
            others = {key for key in keys if all(key != path[: len(key)] for path in own)}
            near = [key for key in others if difflib.get_close_matches(
                names[-1].lower(), [str(key[-1]).lower()], cutoff=NEAR
            )]  # fmt: skip
            if near:
                return f"{self} never appears; nearest: {spelled(min(near, key=str))}"
        elif self.text is not None and self.text not in self.texts:
            for text in sorted(self.texts):
                if text.strip().lower() == self.text.strip().lower():
                    return f"{self} is never {self.text!r}; nearest: {text!r}"
        return None

    def absence(self) -> str | None:
        """Why this reading cannot have been true so far."""
        if not self.seen:
            return f"{self} never appears"
        if self.text is not None and not self.texts:
            return f"{self} is never text, but {' or '.join(sorted(self.seen))}"
        return None

    def _is_text(self, entry: Any) -> float:
        assert self.text is not None
        if entry is None:
            return np.nan
        if isinstance(entry, enum.Enum):
            if not any(_is_named(member, self.text) for member in type(entry)):
                names = ", ".join(type(entry).__members__)
                raise InputError(f"{self} is never {self.text!r}: it is one of {names}")
            self.texts.add(self.text)
            return _is_named(entry, self.text)
        if isinstance(entry, np.ndarray) and entry.size == 1:
            entry = entry.item()
        entry = entry.decode(errors="replace") if isinstance(entry, bytes) else entry
        if isinstance(entry, str) and (len(self.texts) < MAX_NAMES or entry == self.text):
            self.texts.add(str(entry))
        return isinstance(entry, str) and entry == self.text

    def _number(self, entry: Any) -> np.ndarray:
        entry = entry.value if isinstance(entry, enum.Enum) else entry
        array = np.ravel(np.nan if entry is None else entry)
        if array.dtype.kind not in "biuf":
            shown = " ".join(repr(entry).split())
            raise InputError(f"{self} is used as a number, but it is {shown:.60}")
        return exact(array)


def exact(array: np.ndarray) -> np.ndarray:
    """Floats keep their precision. Integers become floats that hold them, and cannot overflow."""
    if array.dtype.kind == "f":
        return array.astype(np.promote_types(array.dtype, np.float32), copy=False)
    floats = array.astype(float)
    return array.astype(np.longdouble) if abs(floats).max(initial=0) >= 2**53 else floats


def _is_named(member: enum.Enum, text: str) -> bool:
    names = (member.name, f"{type(member).__name__}.{member.name}")
    return member.value == text or text.lower() in map(str.lower, names)
