"""Calls a teacher that is a Python function or class, in the interpreter that can import it."""

from __future__ import annotations

import contextlib
import copy
import inspect
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from wae_support.errors import InputError, describe
from wae_support.importing import import_function
from wae_support.processes import activity
from wae_support.processes.hosts import Kept

INFO, MASKS = "info", ("action_mask", "action_masks")  # the parameters that a teacher may have


class Steps(NamedTuple):
    """B steps to act at."""

    observations: Any  # each as the environment gave it; for `together`, one of the whole batch
    seeds: list[int]  # of the episodes
    steps: list[int]
    draws: list[int]  # seeds for the global generators
    infos: Sequence[Any] | None = None  # each may be `Kept`
    masks: np.ndarray | None = None  # [B, M]


class Controller:
    """Each call finds `random` and `np.random` seeded from its draw, so that an episode replays.

    Seeding costs more than most functions, so it starts with the first batch that used either
    generator, which is asked again. Of a class, each episode has its own instance.
    """

    def __init__(self, source: str | Callable[..., Any], shapes: str) -> None:
        """`shapes` are an observation's, for messages."""
        self._function: Any = find(source)
        self._shapes = shapes
        self._is_class = isinstance(self._function, type)
        bases = getattr(self._function, "__mro__", ())
        if self._is_class and not any("__call__" in vars(base) for base in bases):
            name = self._function.__name__
            raise InputError(f"the teacher {name} needs a method __call__(observation)")
        self._asked = _parameters(self._function)
        self._is_random = self._is_class  # an instance cannot be asked twice
        self._running: dict[int, Callable[..., Any]] = {}  # by the episode's seed

    def facts(self) -> tuple[bool, list[str]]:
        """Whether it is a class, and the parameters that it has beside the observation."""
        return self._is_class, self._asked

    def probe(self, zeros: Any) -> np.ndarray | None:
        """Zeros may be no state of the environment, so the teacher has the right to fail."""
        answer = None
        with _generators_restored(), contextlib.suppress(Exception), np.errstate(all="ignore"):
            answer = None if self._asked else self._fresh()(zeros)
        return None if answer is None else _numbers(answer)

    def act(self, *fields: Any) -> Any:
        """The fields of `Steps` -> the numbers of each answer, in one array if they stack."""
        given = Steps(*fields)
        with _generators_restored() as untouched, activity.Running(activity.ACTING):
            if not self._is_random:
                answers = self._answers(given)
                self._is_random = not untouched()
            if self._is_random:
                answers = self._answers(given)
        with contextlib.suppress(TypeError, ValueError):
            return np.asarray(answers).astype(float, casting="same_kind")
        return [_numbers(answer) for answer in answers]

    def together(self, given: Steps) -> np.ndarray:
        with _generators_restored(), activity.Running(activity.ACTING, len(given.seeds)):
            activity.at(given.seeds[0], given.steps[0])
            _seed(given.draws[0])
            return _numbers(self._ask(self._function, given.observations, given, slice(None)))

    def _answers(self, given: Steps) -> list[Any]:
        before, self._running, answers = self._running, {}, []
        at, act = activity.at, self._function
        for row, (raw, seed, step) in enumerate(zip(*given[:3])):
            at(seed, step)
            if self._is_random:
                _seed(given.draws[row])
            if self._is_class:
                act = self._running[seed] = before[seed] if step else self._fresh()
            answers.append(self._ask(act, raw, given, row))
        return answers

    def _fresh(self) -> Any:
        """What acts in a new episode."""
        if not self._is_class:
            return self._function
        try:
            return self._function()
        except Exception as error:
            name = self._function.__name__
            raise InputError(f"the teacher's {name}() raised {describe(error)}") from error

    def _ask(self, act: Callable[..., Any], raw: Any, given: Steps, row: Any) -> Any:
        try:
            if not self._asked:
                return copy.copy(act(raw))
            return copy.copy(act(raw, **{n: _argument(n, given, row) for n in self._asked}))
        except Exception as error:
            raise InputError(
                f"{activity.place(activity.record)} raised {describe(error)}, "
                f"on an observation of shape {self._shapes}"
            ) from error


def find(source: str | Callable[..., Any]) -> Callable[..., Any]:
    if isinstance(source, str):
        return import_function(source)
    return source


def source_text(source: str | Callable[..., Any]) -> str:
    """A function's name, and its module's text."""
    function = getattr(found := find(source), "func", found)  # inside a functools.partial
    named = function if hasattr(function, "__qualname__") else type(function)
    try:
        text = inspect.getsource(inspect.getmodule(named))  # type: ignore[arg-type]
    except (OSError, TypeError):  # built in, or typed at a prompt
        text = ""
    return f"{named.__qualname__}\n{text}"


def _parameters(function: Callable[..., Any]) -> list[str]:
    is_class = isinstance(function, type)
    try:
        names = list(inspect.signature(function.__call__ if is_class else function).parameters)  # type: ignore[operator]
    except (TypeError, ValueError):  # built in
        return []
    return [name for name in names[1 + is_class :] if name in (INFO, *MASKS)]


def _argument(name: str, given: Steps, row: Any) -> Any:
    if name != INFO:
        return None if given.masks is None else given.masks[row]
    assert given.infos is not None
    info = given.infos[row]
    return info.value if isinstance(info, Kept) else info


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


def _numbers(answer: Any) -> np.ndarray:
    try:
        return np.asarray(answer).astype(float, casting="same_kind")
    except (TypeError, ValueError) as error:
        shown = " ".join(repr(answer).split())
        raise InputError(f"the teacher returned {shown:.80}, which is no action") from error


@contextlib.contextmanager
def _generators_restored() -> Iterator[Callable[[], bool]]:
    """Yields a test of whether both are still as they were."""
    python, numpy = random.getstate(), np.random.get_state()

    def untouched() -> bool:
        states: tuple[Any, Any] = np.random.get_state(), numpy
        return random.getstate() == python and all(map(np.array_equal, *states))

    try:
        yield untouched
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
