"""The value of a constant expression, in rational arithmetic where it has a rational value."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from lark import Tree

from verification.logic.syntax import LocatedError

_MAX_DENOMINATOR = 10**400  # past it a number is rounded to float64, so that none grows without end
_MAX_EXACT_EXPONENT = 64


def _power(base: Fraction, exponent: Fraction) -> Fraction | float:
    is_exact = exponent.denominator == 1 and abs(exponent) <= _MAX_EXACT_EXPONENT
    return base ** int(exponent) if is_exact else math.pow(base, exponent)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "truediv": operator.truediv,
    "neg": operator.neg,
    "pow": _power,
    "mod": operator.mod,
    "min": lambda *values: min(values),
    "max": lambda *values: max(values),
    "floor": math.floor,
    "ceil": math.ceil,
    "round": lambda value: math.floor(value + Fraction(1, 2)),  # PRISM rounds a tie up
    "log": lambda value, base: math.log(value) / math.log(base),
}


def number(text: str, tree: Tree) -> Fraction:
    """The value of `tree`, which was parsed from `text`."""
    name, *operands = tree.children if tree.data == "call" else (tree.data, *tree.children)
    if name == "name":
        raise LocatedError(text, tree, f"expected a number, but {operands[0]} has no value")
    if name != "number" and name not in _OPERATIONS:
        raise LocatedError(text, tree, "expected a number")
    try:
        if name == "number":
            return _decimal(float(operands[0]))
        value = _OPERATIONS[name](*[number(text, operand) for operand in operands])
        rounded = _decimal(float(value))
    except TypeError as error:
        raise LocatedError(text, tree, f"{name} takes another number of arguments") from error
    except (ArithmeticError, ValueError) as error:
        raise LocatedError(text, tree, "this is not a finite number") from error
    is_exact = not isinstance(value, float) and value.denominator <= _MAX_DENOMINATOR
    return Fraction(value) if is_exact else rounded


def _decimal(value: float) -> Fraction:
    """The shortest decimal that gives this float64, so that 0.1 * 30 is 3."""
    return Fraction(str(value))
