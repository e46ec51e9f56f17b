"""Where the user's code runs: in this process, or in their own interpreter.

What a host runs must import with numpy and the standard library alone, in Python 3.9.
pyproject.toml lists those modules.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

GREETING = b"ready"  # of an interpreter that has started


class Kept:
    """A value that stays with its host. Elsewhere it can only be passed back."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class Host:
    """This process. Arguments and results should be plain data, arrays, or what `create` gave."""

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function` is one of this package, at the top of its module."""
        return function(*arguments)

    def create(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result stays with the host. Its methods can be called, but no attribute read."""
        return function(*arguments)

    def begin(self, target: Any, method: str, *arguments: Any) -> Callable[[], Any]:
        """Calls a method of what `create` gave. The result waits for its answer.

        Until then another interpreter works alongside this one, and takes no other call.
        """
        return functools.partial(getattr(target, method), *arguments)

    @staticmethod
    def values(kept: list[Kept]) -> list[Any]:
        """Through `call` they arrive as stand-ins, where their classes are the user's."""
        return [each.value for each in kept]

    def close(self) -> None:
        """Ends whatever process the host has started."""
