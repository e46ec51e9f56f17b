"""Copies of an environment in mid-episode, and new seeds for the rest of an episode."""

from __future__ import annotations

import io
import pickle
import types
from typing import Any

import numpy as np

from reinforcement_learning.simulation import generators

_CODE = (type, types.FunctionType)


def copy_of(env: Any) -> Any:
    """A deep copy, several times faster than `copy.deepcopy` on tables. It may be unfaithful."""
    file = io.BytesIO()
    writer = _Writer(file)
    writer.dump(env)
    file.seek(0)
    return _Reader(file, writer.shared).load()


def reseed(env: Any, seed: int) -> list[int]:
    """Seeds each generator that `env` holds and the two global ones.

    Returns what each would have drawn next, which tells whether it was used.
    """
    held = generators.with_global_ones(env)
    drawn = [generators.draw(generator) for generator in held]
    generators.seed_all(held, seed)
    return drawn


def _shared(number: int) -> Any:
    """Stands for the original's own object. `_Reader` replaces it."""


def _bit_generator(kind: Any, state: dict[str, Any]) -> Any:
    bits = kind(0)
    bits.state = state
    return bits


def _is_shared(part: Any) -> bool:
    """Code, the registry's entry, the global generators, and spaces that were never sampled."""
    if isinstance(part, _CODE):
        return part is not _shared
    if type(part).__name__ == "EnvSpec" or any(part is one for one in generators.GLOBAL):
        return True
    is_leaf = ".spaces." in type(part).__module__ and not hasattr(part, "spaces")
    return is_leaf and not generators.has_generator(part)


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.shared: list[Any] = []

    def reducer_override(self, part: Any) -> Any:
        if _is_shared(part):
            self.shared.append(part)
            return _shared, (len(self.shared) - 1,)
        if isinstance(part, np.random.Generator):  # gym's own reducer fails on numpy 1.24 and later
            return type(part), (part.bit_generator,)
        if isinstance(part, np.random.BitGenerator):
            return _bit_generator, (type(part), part.state)
        return NotImplemented


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, shared: list[Any]) -> None:
        super().__init__(file)
        self._shared = shared

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _shared.__name__):
            return self._shared.__getitem__
        return super().find_class(module, name)
