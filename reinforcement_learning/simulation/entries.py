"""Takes entries from a step's `info`, in the interpreter that can import their classes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from wae_support.errors import InputError

Path = tuple[Any, ...]  # keys, indices and slices, from `info` down

MAX_KEY_DEPTH = 4  # of the keys that are remembered, for messages
MAX_COPY_DEPTH = 16
_PLAIN = (bool, int, float, str, type(None))


def entry(info: Any, path: Path) -> Any:
    """A copy of the entry, since the environment may reuse it. None where there is none."""
    try:
        for key in path:
            info = getattr(info, key) if _is_field(info, key) else info[key]
    except (LookupError, TypeError):
        return None
    return info if isinstance(info, _PLAIN) or not _is_sequence(info) else np.array(info)


def lane_entries(info: Any, path: Path, lanes: int) -> np.ndarray:
    """A batched `info` has an array for each key, and under "_key" the lanes that have it."""
    rest, present = list(path), np.ones(lanes, bool)
    while rest and isinstance(info, Mapping):
        key = rest.pop(0)
        present, info = present & info.get(f"_{key}", True), info.get(key)
    if info is None:
        return np.full(lanes, None)
    if np.shape(info)[:1] != (lanes,):
        raise InputError(f"{spelled(path)} must have one entry for each lane of the batch")
    if not rest and present.all():
        return np.asarray(info)
    entries = np.full(lanes, None)
    for lane in np.flatnonzero(present).tolist():
        entries[lane] = entry(info[lane], tuple(rest))
    return entries


def of_lane(info: Mapping, lane: int) -> dict:
    """The `info` of one lane of a batch."""
    masks = {f"_{key}" for key in info}
    return {
        key: of_lane(part, lane) if isinstance(part, Mapping) else part[lane]
        for key, part in info.items()
        if key not in masks and (f"_{key}" not in info or info[f"_{key}"][lane])
    }


def spelled(path: Path) -> str:
    def part(key: Any) -> str:
        if isinstance(key, slice):
            return ":".join("" if end is None else str(end) for end in (key.start, key.stop))
        return f'"{key}"' if isinstance(key, str) else str(key)

    return "info" + "".join(f"[{part(key)}]" for key in path)


def keys_of(info: Any, above: Path = ()) -> Iterator[Path]:
    if isinstance(info, Mapping) and len(above) < MAX_KEY_DEPTH:
        for key, part in info.items():
            yield (*above, key)
            yield from keys_of(part, (*above, key))


def snapshot(info: Any, depth: int = MAX_COPY_DEPTH) -> Any:
    """A copy of its dicts, lists and arrays. Other objects are shared."""
    if isinstance(info, np.ndarray):
        return info.copy()
    if depth and isinstance(info, dict):
        copied = info.copy()
        copied.update((key, snapshot(part, depth - 1)) for key, part in info.items())
        return copied
    return [snapshot(part, depth - 1) for part in info] if depth and type(info) is list else info


def _is_sequence(part: Any) -> bool:
    return isinstance(part, (list, tuple)) or hasattr(part, "__array__")


def _is_field(holder: Any, key: Any) -> bool:
    """Of a dataclass or a named tuple."""
    return type(holder) is not dict and (
        key in getattr(holder, "_fields", ())
        or key in list(getattr(holder, "__dataclass_fields__", ()))
    )
