"""The seed of every episode of a run, and the random draws that follow from it."""

import enum

import numpy as np

from wae_support.hashing import uniform_hash

_SEEDS = 2**31
_SCRAMBLE = 1_327_217_885  # odd, so that multiplying by it is one to one


class Purpose(enum.IntEnum):
    """Where each purpose's range of episode numbers starts. The ranges do not overlap."""

    TRAIN = 0
    SHIELD = 2**25
    SELECT = 2**26
    CALIBRATE = 3 * 2**25
    FIT = 2**27
    RANK = 3 * 2**26
    RARE = 7 * 2**25
    HELD_OUT = 2**28


def episode_seeds(run_seed: int, purpose: Purpose, count: int, first: int = 0) -> np.ndarray:
    """[count] seeds. Within a run, no two (purpose, number) pairs share one."""
    offset = int(np.random.default_rng(run_seed).integers(_SEEDS))
    numbers = (offset + purpose + first + np.arange(count, dtype=np.int64)) % _SEEDS
    return numbers * _SCRAMBLE % _SEEDS


def episode_number(seeds: np.ndarray) -> np.ndarray:
    """Consecutive episodes of a purpose have consecutive numbers."""
    return seeds * pow(_SCRAMBLE, -1, _SEEDS) % _SEEDS


def draws(seeds: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
    """A uniform number in [0, 1) for each step of each episode."""
    return uniform_hash(((np.asarray(seeds, np.int64) << 32) + steps + 2).astype(np.uint64))
