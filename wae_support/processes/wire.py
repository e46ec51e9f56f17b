"""Messages between two interpreters whose Python, numpy and installed classes differ.

Arrays cross as bytes, and a list of like values as one array for each of their parts. An object
whose class the other side need not have crosses as a stand-in with its names and its text.
"""

from __future__ import annotations

import enum
import functools
import importlib
import io
import operator
import os
import pickle
import types
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

PACKAGES = ("wae_support", "policies", "reinforcement_learning")
PREFIX = __name__.partition("wae_support")[0]  # of our modules' names in the user's interpreter
PROTOCOL, MIN_STACKED, MAX_TEXT = 5, 4, 1000
_SHAPE, _DTYPE = operator.attrgetter("shape"), operator.attrgetter("dtype")
# The attributes that a stand-in keeps. They describe gym's and gymnasium's spaces.
_KEPT = ("shape", "dtype", "low", "high", "n", "start", "nvec", "spaces", "max_length")
_classes: dict[Any, Any] = {}


class Codec:
    """One end's. `references` numbers, by class, the objects that stay on one side."""

    def __init__(
        self, references: Mapping[type, Callable[[Any], int]], resolve: Callable[[int], Any]
    ) -> None:
        self._output = io.BytesIO()
        self._pickler = _Pickler(self._output, references)
        self._found: dict[tuple[str, str], Any] = {("wae_support.processes.wire", "_at"): resolve}

    def encode(self, message: Any) -> bytes:
        try:
            self._pickler.dump(message)
            return self._output.getvalue()
        finally:
            self._pickler.clear_memo()
            self._output.seek(0)
            self._output.truncate()

    def decode(self, content: bytes) -> Any:
        unpickler = _Unpickler(io.BytesIO(content))
        unpickler.found = self._found
        return unpickler.load()


def stacked(value: Any) -> Any:
    """Readies the lists in a tuple of arguments or results. Each arrives as the list it was."""
    if type(value) is list:
        return _column(value) if len(value) >= MIN_STACKED else value
    if not isinstance(value, tuple):
        return value
    parts = [
        stacked(x) if (type(x) is list and len(x) >= MIN_STACKED) or type(x) is tuple and x else x
        for x in value
    ]
    if type(value) is tuple:
        return tuple(parts)
    return _Call(type(value), *parts) if _is_ours(type(value)) else value


class _Call:
    """Arrives as the function's result."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.reduced = function, arguments


def _column(values: list[Any]) -> Any:
    kind = type(values[0])
    is_array = kind is np.ndarray or issubclass(kind, (np.number, np.bool_))
    if not (is_array or kind in (dict, tuple)) or not _all_equal(type, values):
        return values
    if is_array:
        is_alike = _all_equal(_DTYPE, values) and _all_equal(_SHAPE, values)
        if not is_alike or values[0].dtype.kind not in "biuf":
            return values
        return _Call(_arrays if kind is np.ndarray else _scalars, np.array(values))
    if kind is dict and values[0] and _all_equal(tuple, values):
        return _Call(_dicts, tuple(values[0]), _columns(map(dict.values, values)))
    if kind is tuple and values[0] and _all_equal(len, values):
        return _Call(_tuples, _columns(values))
    return values


def _columns(rows: Iterable[Iterable[Any]]) -> list[Any]:
    return [_column(list(part)) for part in zip(*rows)]


def _all_equal(key: Callable[[Any], Any], values: list[Any]) -> bool:
    return len(set(map(key, values))) == 1


class _Pickler(pickle.Pickler):
    def __init__(self, file: Any, references: Mapping[type, Callable[[Any], int]]) -> None:
        super().__init__(file, PROTOCOL)
        self._references = references

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray:
            return _reduce_array(value)
        if kind is _Call:
            return value.reduced
        if kind in self._references:
            return _at, (self._references[kind](value),)
        if kind is types.FunctionType and value.__module__ == __name__:
            return NotImplemented
        if isinstance(value, (type, types.FunctionType)):
            if _is_ours(value) or value.__module__ == "builtins" or not PREFIX:
                return NotImplemented
        elif _is_ours(kind) or kind in (slice, range, complex, type(...)):
            return NotImplemented
        return _reduce_foreign(value)


class _Unpickler(pickle.Unpickler):
    found: dict[tuple[str, str], Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self.found:
            plain = module.removeprefix("_wae_mdp.")
            own = PREFIX + plain if plain.partition(".")[0] in PACKAGES else plain
            found = self.found.get((plain, name))
            self.found[module, name] = found or operator.attrgetter(name)(
                importlib.import_module(own)
            )
        return self.found[module, name]


def _is_ours(named: Any) -> bool:
    return _is_our_module(named.__module__ or "")


@functools.cache
def _is_our_module(module: str) -> bool:
    return module.startswith(PREFIX) and module[len(PREFIX) :].partition(".")[0] in PACKAGES


def _reduce_array(array: np.ndarray) -> Any:
    if array.dtype.kind in "OVT":  # objects, records, and numpy 2's text
        return _objects, (array.shape, array.ravel().tolist())
    return _array, (array.dtype.str, array.shape, array.tobytes())


def _reduce_foreign(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, enum.Enum):
        members = [(name, member.value) for name, member in kind.__members__.items()]
        base = next((base for base in (int, str) if issubclass(kind, base)), None)
        return _member, (kind.__module__, kind.__name__, base, members, value.name, value.value)
    if isinstance(value, np.generic):
        return _scalar, (np.asarray(value),)
    if isinstance(value, np.dtype):
        return _dtype, (value.str,)
    if isinstance(value, PurePath):
        return _path, (os.fspath(value),)
    names = tuple((base.__module__, base.__name__) for base in kind.__mro__[:-1])
    is_space = any(name == "Space" for _, name in names)
    if not (is_space or isinstance(value, type)):
        plain: Any
        for plain in (int, float, str, bytes, tuple, list):
            if isinstance(value, plain):
                return plain, (plain(value),)
        if isinstance(value, Mapping):
            return dict, (list(value.items()),)
        if hasattr(value, "__array__"):
            return _reduce_array(np.asarray(value))
    attributes = {name: getattr(value, name) for name in _KEPT if is_space and hasattr(value, name)}
    return _stand_in, (names, repr(value)[:MAX_TEXT], attributes)


def _at(number: int) -> Any:
    """Each end puts its own `resolve` in the place of this."""


def _array(dtype: str, shape: tuple[int, ...], content: bytes) -> np.ndarray:
    return np.ndarray(shape, dtype, bytearray(content))


def _objects(shape: tuple[int, ...], values: list[Any]) -> np.ndarray:
    array = np.full(len(values), None)
    for index, value in enumerate(values):
        array[index] = value
    return array.reshape(shape)


def _arrays(stack: np.ndarray) -> list[np.ndarray]:
    return list(stack) if stack.ndim > 1 else [stack[row, ...] for row in range(len(stack))]


def _scalars(stack: np.ndarray) -> list[Any]:
    return list(stack)


def _dicts(keys: tuple[Any, ...], columns: list[list[Any]]) -> list[dict]:
    return [dict(zip(keys, row)) for row in zip(*columns)]


def _tuples(columns: list[list[Any]]) -> list[tuple]:
    return list(zip(*columns))


def _scalar(array: np.ndarray) -> Any:
    return array[()]


def _dtype(text: str) -> np.dtype:
    return np.dtype(text)


def _path(text: str) -> Path:
    return Path(text)


def _member(module: str, kind: str, base: Any, members: list[Any], name: Any, value: Any) -> Any:
    key = module, kind, tuple(name for name, _ in members)
    if key not in _classes:
        _classes[key] = enum.Enum(kind, members, module=module, type=base)  # type: ignore[misc,call-overload]
    if name in _classes[key].__members__:
        return _classes[key][name]
    combined = base.__new__(_classes[key], value) if base else object.__new__(_classes[key])
    combined._name_, combined._value_ = name or str(value), value  # of several flags
    return combined


def _stand_in(names: tuple[tuple[str, str], ...], text: str, attributes: dict[str, Any]) -> Any:
    """Its class, and each that it inherits from, has the module and the name of the original's."""
    if names not in _classes:
        kind: type = object
        for module, name in reversed(names):
            kind = type(name, (kind,), {"__module__": module, "__repr__": lambda self: self._text})
        _classes[names] = kind
    stand_in = _classes[names]()
    vars(stand_in).update(attributes, _text=text)
    return stand_in
