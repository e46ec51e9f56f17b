"""A label's expression, parsed into array operations. The text is never run as code.

One expression runs on numpy, with the values that the environment gave, and on TensorFlow, as a
bit of the encoder. Every value is [B, W], where W is 1 unless it is a slice.
"""

import ast
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from policies.spaces.leaves import Leaf, TextLeaf
from policies.spaces.observations import ObservationLayout
from reinforcement_learning.labelling.readings import Reading, exact
from wae_support.errors import InputError, unknown

MAX_LENGTH, MAX_DEPTH = 4000, 100
_NUMPY = (np.ndarray, np.generic)


class Inputs(NamedTuple):
    """What an expression can read. A reward or a reading that does not exist is NaN."""

    parts: list[Any]  # [B, size] for each leaf of the observation
    reward: Any = None  # [B, 1]
    readings: Any = None  # [B, W] for each reading


Expression = Callable[[Inputs], Any]


class Compiled(NamedTuple):
    evaluate: Expression
    readings: tuple[int, ...] = ()  # those of the compiler that it uses
    reads_reward: bool = False


_ARITHMETIC: dict[type, Callable] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_LOGIC: dict[type, Callable] = {
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
}
_COMPARISONS: dict[type, Callable] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
}


def _either(on_arrays: Callable, on_tensors: Callable, **options: Any) -> Callable:
    return lambda *x: (on_arrays if isinstance(x[0], _NUMPY) else on_tensors)(*x, **options)


def _reduction(on_arrays: Callable, on_tensors: Callable) -> Callable:
    return _either(on_arrays, on_tensors, axis=1, keepdims=True)


def _extreme(function: Callable) -> Callable:
    """Of an empty list there is none."""
    return lambda x, **options: function(
        x if x.shape[1] else np.full((len(x), 1), np.nan), **options
    )


_UNARY = {
    name: _either(getattr(np, name), getattr(tf.math, name))
    for name in ("abs", "sqrt", "exp", "log", "sin", "cos")
} | {
    "min": _reduction(_extreme(np.min), tf.reduce_min),
    "max": _reduction(_extreme(np.max), tf.reduce_max),
    "sum": _reduction(np.sum, tf.reduce_sum),
}
_BINARY = {
    "min": _either(np.minimum, tf.minimum),
    "max": _either(np.maximum, tf.maximum),
    "atan2": _either(np.arctan2, tf.atan2),
}
_QUANTIFIERS = {"any": _reduction(np.any, tf.reduce_any), "all": _reduction(np.all, tf.reduce_all)}


class Compiler:
    """Compiles expressions, and gathers in `readings` what they read from `info`."""

    def __init__(self, layout: ObservationLayout) -> None:
        self._layout = layout
        self.readings: list[Reading] = []
        self._used: list[int] = []

    def compile(self, text: str) -> Compiled:
        if len(text) > MAX_LENGTH:
            raise InputError(f"the expression is longer than {MAX_LENGTH} characters")
        try:
            tree = ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise InputError(f"cannot read {text.strip()!r}: {error.args[0]}") from error
        level: list[ast.AST] = [tree]
        depth = 0
        while level := [child for node in level for child in ast.iter_child_nodes(node)]:
            if (depth := depth + 1) > MAX_DEPTH:
                raise InputError(f"the expression nests more than {MAX_DEPTH} deep")
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        self._used = []
        return Compiled(self._condition(tree), tuple(self._used), "reward" in names)

    def _condition(self, node: Any) -> Expression:
        match node:
            case ast.BoolOp(op, values):
                return _fold(_LOGIC[type(op)], [self._condition(value) for value in values])
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as op, right):
                return _fold(_LOGIC[type(op)], [self._condition(left), self._condition(right)])
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return _apply(operator.invert, self._condition(operand))
            case ast.Compare(left, ops, comparators):
                pairs = zip([left, *comparators], ops, comparators, strict=False)
                return _fold(operator.and_, [self._comparison(*pair) for pair in pairs])
            case ast.Call(ast.Name(name), [argument], []) if name in _QUANTIFIERS:
                return _apply(_QUANTIFIERS[name], self._condition(argument))
            case ast.Subscript() | ast.Call(ast.Attribute()) | ast.Name("obs"):
                return _apply(lambda x: abs(x) > 0, self._number(node))
        self._number(node)
        raise InputError(f"{ast.unparse(node)!r} is a number, not a condition; compare it")

    def _comparison(self, left: Any, op: Any, right: Any) -> Expression:
        match left, op, right:
            case _, ast.In(), ast.Tuple(options) | ast.List(options) | ast.Set(options) if options:
                return _fold(operator.or_, [self._comparison(left, ast.Eq(), o) for o in options])
            case _, ast.NotIn() | ast.NotEq(), _:
                opposite = ast.In() if isinstance(op, ast.NotIn) else ast.Eq()
                return _apply(operator.invert, self._comparison(left, opposite, right))
            case (ast.Constant(str(text)), ast.Eq(), other) | (
                other,
                ast.Eq(),
                ast.Constant(str(text)),
            ) if reading := _reading(other):
                reading.text = text
                return _apply(lambda x: x > 0, self._read(reading))
            case (ast.Constant(str(text)), ast.Eq() | ast.In(), other) | (
                other,
                ast.Eq(),
                ast.Constant(str(text)),
            ) if not _reading(other):
                return self._observed_text(other, text.encode(), whole=isinstance(op, ast.Eq))
            case _ if type(op) in _COMPARISONS:
                return _apply(_COMPARISONS[type(op)], self._number(left), self._number(right))
        raise InputError("compare with <, <=, >, >=, ==, != or `in (…)`")

    def _number(self, node: Any) -> Expression:
        if reading := _reading(node):
            if isinstance(reading.default, str):
                raise InputError(f"{reading} is used as a number, but its default is text")
            return self._read(reading)
        match node:
            case ast.Constant(int(value) | float(value)) if abs(value) < 1e38:
                return _constant(value)
            case ast.Name("pi"):
                return _constant(math.pi)
            case ast.Name("reward"):
                return lambda inputs: inputs.reward
            case ast.Name("obs") | ast.Subscript():
                return self._observed(node)
            case ast.Name(name):
                raise unknown("name", name, ("obs", "reward", "info", "pi"))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
                number = self._number(operand)
                return _apply(operator.neg, number) if isinstance(op, ast.USub) else number
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _apply(_ARITHMETIC[type(op)], self._number(left), self._number(right))
            case ast.BinOp(_, ast.BitAnd() | ast.BitOr(), _):
                raise InputError("& and | bind tighter than a comparison; write `and` and `or`")
            case ast.Call(ast.Name(name), [argument], []) if name in _UNARY:
                return _apply(_UNARY[name], self._number(argument))
            case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name in _BINARY:
                return _fold(_BINARY[name], [self._number(argument) for argument in arguments])
            case ast.Call(ast.Name(name)) if name not in _UNARY | _BINARY | _QUANTIFIERS:
                raise unknown("function", name, _UNARY | _BINARY | _QUANTIFIERS)
        raise InputError(f"{ast.unparse(node)!r} is not allowed in a label")

    def _read(self, reading: Reading) -> Expression:
        if reading not in self.readings:
            self.readings.append(reading)
        self._used.append(index := self.readings.index(reading))
        return lambda inputs: inputs.readings[index]

    def _observed(self, node: Any) -> Expression:
        part, columns = self._locate(node)
        if isinstance(part, TextLeaf):
            name = ast.unparse(node)
            raise InputError(f"{name} is text: write {name} == 'some text', or 'word' in {name}")
        leaf = self._layout.leaves.index(part)
        gather = _either(lambda x: exact(x[:, columns]), lambda x: tf.gather(x, columns, axis=1))
        return lambda inputs: gather(inputs.parts[leaf])

    def _observed_text(self, node: Any, text: bytes, whole: bool) -> Expression:
        """Whether a text of the observation is this one, or else contains it."""
        if not isinstance(part := self._locate(node)[0], TextLeaf):
            raise InputError(f"{ast.unparse(node)} is compared with text, but it is a number")
        if not (whole or text) or len(text) > part.room:
            raise InputError(f"the text must have 1 to {part.room} bytes")
        codes = np.frombuffer((text + b"\0" * whole)[: part.room], np.uint8).astype(np.float32)
        starts = np.arange(1 if whole else part.room - len(codes) + 1)
        leaf, windows = self._layout.leaves.index(part), starts[:, None] + np.arange(len(codes))
        matches = _either(
            lambda x: (x[:, windows] == codes).all(2),
            lambda x: tf.reduce_all(tf.gather(x, windows, axis=1) == codes, 2),
        )
        return lambda inputs: _QUANTIFIERS["any"](matches(inputs.parts[leaf]))

    def _locate(self, node: Any) -> tuple[Leaf, np.ndarray]:
        """The leaf that `obs[…]` names, and the columns within it."""
        text, keys = ast.unparse(node), list[Any]()
        names = [name for name in dict.fromkeys(self._layout.column_names()) if name[:3] == "obs"]
        entries = ", ".join(names) if len(names) < 9 else f"{names[0]} to {names[-1]}"
        wrong = InputError(f"{text} is no part of the observation, which has {entries}")
        try:
            while isinstance(node, ast.Subscript):
                key = _key(node.slice)
                keys, node = [key, *keys], node.value
            part = self._layout.raw_structure
            while not isinstance(part, Leaf):
                first, *rest = keys[0] if isinstance(keys[0], tuple) else [keys[0]]
                part, keys = part[first], [tuple(rest), *keys[1:]] if rest else keys[1:]
            columns = np.arange(math.prod(part.shape)).reshape(part.shape)
            columns = np.ravel(functools.reduce(operator.getitem, keys, columns))
        except (LookupError, TypeError, ValueError) as error:
            raise wrong from error
        if not (isinstance(node, ast.Name) and node.id == "obs" and len(columns)):
            raise wrong
        return part, columns


def _key(node: Any) -> Any:
    match node:
        case ast.Slice(lower, upper, step):
            return slice(*(end and int(ast.literal_eval(end)) for end in (lower, upper, step)))
        case ast.Tuple(parts):
            return tuple(map(_key, parts))
    return ast.literal_eval(node)


def _reading(node: Any) -> Reading | None:
    """`info["a"]["b"]` or `info.get("a", 0)`, to any depth."""
    try:
        match node:
            case ast.Subscript(ast.Name("info"), ast.Constant(str(key))):
                return Reading((key,))
            case ast.Subscript(holder, key) if above := _reading(holder):
                return Reading((*above.path, _key(key)), optional=above.optional)
            case ast.Call(ast.Attribute(holder, "get"), [ast.Constant(str(key)), *rest], []):
                is_info = isinstance(holder, ast.Name) and holder.id == "info"
                if (above := Reading(()) if is_info else _reading(holder)) and len(rest) < 2:
                    default = ast.literal_eval(rest[0]) if rest else None
                    default = default if isinstance(default, int | float | str) else None
                    return Reading((*above.path, key), optional=True, default=default)
    except (TypeError, ValueError) as error:
        raise InputError(f"{ast.unparse(node)!r} needs constants for keys and defaults") from error
    return None


def _constant(value: float) -> Expression:
    number = exact(np.array(value))[()] if abs(value) < 2**63 else np.float64(value)
    return lambda inputs: (
        number if isinstance(inputs.parts[0], _NUMPY) else tf.constant(float(value))
    )


def _apply(function: Callable, *operands: Expression) -> Expression:
    return lambda inputs: _call(function, *[operand(inputs) for operand in operands])


def _fold(function: Callable, operands: list[Expression]) -> Expression:
    combine = functools.partial(_call, function)
    return lambda inputs: functools.reduce(combine, [operand(inputs) for operand in operands])


def _call(function: Callable, *values: Any) -> Any:
    """A constant takes the precision of the array that it meets, so float32's 0.1 equals 0.1."""
    match values:
        case np.ndarray() as array, np.floating() as number:
            return function(array, array.dtype.type(number))
        case np.floating() as number, np.ndarray() as array:
            return function(array.dtype.type(number), array)
    return function(*values)
