"""Compiles loops over sparse arrays with numba, when the module that holds them is imported."""

import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any

import numba
import numpy as np

_OPTIONS = {"nogil": True, "error_model": "numpy"}
_SCALARS = {bool: numba.boolean, int: numba.int64, float: numba.float64}

# Contiguous arrays. Indices are unsigned, which spares numba its test for negative ones.
Bools = Annotated[np.ndarray, numba.boolean[::1]]
Floats = Annotated[np.ndarray, numba.float64[::1]]
Indices = Annotated[np.ndarray, numba.uint32[::1]]
signed: Any = np.int64  # casts within a kernel
unsigned: Any = np.uint32


def kernel[F: Callable](function: F) -> F:
    """Compiles for the annotated types now, or loads the code that an earlier import stored."""
    hints = typing.get_type_hints(function, include_extras=True)
    signature = tuple(_numba_type(hints[name]) for name in inspect.signature(function).parameters)
    try:
        return numba.njit(signature, cache=True, **_OPTIONS)(function)
    except RuntimeError:  # numba can write neither beside the source nor in the user's cache
        return numba.njit(signature, **_OPTIONS)(function)


def subroutine[F: Callable](function: F) -> F:
    """For kernels in the same file only: numba's cache does not see changes to other files.

    It cannot allocate, so that a call need not count references to the arrays that it is given.
    """
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(_nrt=False, **wrappers, **_OPTIONS)(function)


def indices(array: np.ndarray) -> np.ndarray:
    """Non-negative integers as `Indices`, without a copy if they have 32 bits."""
    kind = np.uint32 if array.dtype == np.uint32 else np.int32
    return np.require(array, kind, ("C", "W")).view(np.uint32)


def floats(array: np.ndarray) -> np.ndarray:
    """As `Floats`, without a copy if possible."""
    return np.require(array, float, ("C", "W"))


def _numba_type(hint: Any) -> Any:
    if hint in _SCALARS:
        return _SCALARS[hint]
    if typing.get_origin(hint) is Annotated:
        return hint.__metadata__[0]
    fields = typing.get_type_hints(hint, include_extras=True)  # of a NamedTuple
    return numba.types.BaseTuple.from_types([_numba_type(part) for part in fields.values()], hint)
