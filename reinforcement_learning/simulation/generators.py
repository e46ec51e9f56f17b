"""Random generators that an environment keeps beside the one that `reset` seeds.

Instances that each start one from the same constant would repeat each other's draws, and the
episodes would not be independent. Seeding them with the episode keeps their distribution.
"""

from __future__ import annotations

import functools
import gc
import random
import types
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

MAX_DEPTH, MAX_OBJECTS = 10, 5000  # of the search through an environment's attributes
GLOBAL = (np.random.random.__self__, random.seed.__self__)  # type: ignore[attr-defined]
_SEEDED_BY_RESET = ("_np_random", "np_random")
_SHARED = (type, types.ModuleType, types.CodeType)  # all instances reach these
_GENERATORS = (np.random.BitGenerator, np.random.RandomState, np.random.Generator, random.Random)


def seeder(env: Any) -> Callable[[int], None] | None:
    """Seeds every generator that a new instance holds. None if it holds none."""
    held = _generators(env, _SEEDED_BY_RESET)
    return functools.partial(seed_all, held) if held else None


def with_global_ones(env: Any) -> list[Any]:
    """Every generator that `env` may draw from now, that of `reset` too."""
    return [*GLOBAL, *_generators(env, ())]


def has_generator(space: Any) -> bool:
    return any(vars(space).get(name) is not None for name in _SEEDED_BY_RESET)


def seed_all(generators: list[Any], seed: int) -> None:
    numbers = np.random.SeedSequence([seed, 1]).generate_state(len(generators)).tolist()
    for generator, number in zip(map(_source, generators), numbers):
        if isinstance(generator, np.random.BitGenerator):
            generator.state = type(generator)(number).state  # type: ignore[abstract]
        else:
            generator.seed(number)


def draw(generator: Any) -> int:
    source = _source(generator)
    if isinstance(source, np.random.BitGenerator):
        return int(source.random_raw())
    return int(source.random() * 2**53)


def _source(generator: Any) -> Any:
    return generator.bit_generator if isinstance(generator, np.random.Generator) else generator


def _generators(env: Any, skipped: Collection[str]) -> list[Any]:
    found, level = [], [env]
    seen = {id(env), *map(id, GLOBAL)}
    for _ in range(MAX_DEPTH):
        below = []
        for part in (part for holder in level for part in _parts(holder, skipped)):
            if id(part) not in seen and len(seen) < MAX_OBJECTS and not isinstance(part, _SHARED):
                if isinstance(part, _GENERATORS):
                    found.append(part)
                elif gc.is_tracked(part):
                    below.append(part)
                else:
                    continue
                seen.add(id(part))
        level = below
    return found


def _parts(holder: Any, skipped: Collection[str]) -> list[Any]:
    if isinstance(holder, types.FunctionType):
        return list(holder.__closure__ or ())
    attributes = getattr(holder, "__dict__", None) if hasattr(holder, "observation_space") else None
    if isinstance(attributes, dict):
        return [part for name, part in attributes.items() if name not in skipped]
    return gc.get_referents(holder)
