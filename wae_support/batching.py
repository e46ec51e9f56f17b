"""Keeps memory flat when a network is applied to many rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

MAX_ROWS, MAX_NUMBERS = 16384, 2**22  # in one call


def in_chunks(function: Callable[..., Any], *arrays: np.ndarray) -> Any:
    """Calls `function` on slices of its arguments. It returns an array, or a dict of them."""
    rows = max(1, min(MAX_ROWS, MAX_NUMBERS // max(1, arrays[0][:1].size)))
    starts = range(0, max(len(arrays[0]), 1), rows)
    parts = [function(*(array[start : start + rows] for array in arrays)) for start in starts]
    if isinstance(parts[0], dict):
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return np.concatenate(parts)
