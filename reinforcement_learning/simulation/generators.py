"""Random generators that an environment keeps beside the one that `reset` seeds.

Instances that each start one from the same constant would repeat each other's draws, and the
episodes would not be independent. Seeding them with the episode keeps their distribution.
"""

from __future__ import annotations

import functools
import gc
import random
import types
from collections.abc import Callable
from typing import Any

import numpy as np

MAX_DEPTH, MAX_OBJECTS = 10, 5000  # of the search through an environment's attributes
_SEEDED_BY_RESET = ("_np_random", "np_random")
_SHARED = (type, types.ModuleType, types.CodeType)  # all instances reach these
_GENERATORS = (np.random.BitGenerator, np.random.RandomState, np.random.Generator, random.Random)


def seeder(env: Any) -> Callable[[int], None] | None:
    """Seeds every generator that a new instance holds. None if it holds none."""
    seeders = [_seeder(generator) for generator in _generators(env)]

    def seed_all(seed: int) -> None:
        numbers = np.random.SeedSequence([seed, 1]).generate_state(len(seeders)).tolist()
        for seed_one, number in zip(seeders, numbers):
            seed_one(number)

    return seed_all if seeders else None


def _generators(env: Any) -> list[Any]:
    found, level = [], [env]
    seen = {id(env), id(np.random.seed.__self__), id(random.seed.__self__)}  # type: ignore[attr-defined]
    for _ in range(MAX_DEPTH):
        below = []
        for part in (part for holder in level for part in _parts(holder)):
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


def _parts(holder: Any) -> list[Any]:
    if isinstance(holder, types.FunctionType):
        return list(holder.__closure__ or ())
    attributes = getattr(holder, "__dict__", None) if hasattr(holder, "observation_space") else None
    if isinstance(attributes, dict):
        return [part for name, part in attributes.items() if name not in _SEEDED_BY_RESET]
    return gc.get_referents(holder)


def _seeder(generator: Any) -> Callable[[int], object]:
    if isinstance(generator, np.random.Generator):
        generator = generator.bit_generator
    if isinstance(generator, np.random.BitGenerator):
        return functools.partial(_seed_bits, generator)
    return generator.seed


def _seed_bits(generator: Any, seed: int) -> None:
    generator.state = type(generator)(seed).state
