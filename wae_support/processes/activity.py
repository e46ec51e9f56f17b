"""Which call of the user's code this process is in, kept in memory that others can read.

So a call that hangs, or that takes its process down, can be reported with its seed.
"""

from __future__ import annotations

import contextlib
import math
import mmap
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

from wae_support.errors import RunError

IDLE, MAKING, RESETTING, STEPPING, LOADING, ACTING, CLOSING = KINDS = range(7)
# The fields of a record. Times are those of `time.time`; CALLS is followed by one for each kind.
KIND, SEED, STEP, EPISODES, HANG_SECONDS, DEADLINE, CUTOFF, CALLS = range(8)
SIZE = 8 * (CALLS + len(KINDS))
_PLACES = {
    MAKING: "while it was being made, the environment",
    LOADING: "while it was being loaded, the teacher",
    CLOSING: "while it was being closed, the environment",
}


class Stopped(BaseException):
    """Raised within a call that hangs. It is no Exception, which that call might catch."""


class OutOfTime(BaseException):
    """Raised between two calls, once the cutoff has passed."""


def new_record(file: int = -1) -> Any:
    """It is shared with this process's forks, and with whoever maps the same file."""
    fields: Any = memoryview(mmap.mmap(file, SIZE)).cast("d")
    fields[DEADLINE] = fields[CUTOFF] = math.inf
    return fields


record, _thread = new_record(), 0


def use(fields: Any) -> None:
    global record
    record = fields


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: use(new_record()))


class Running:
    """Marks calls of one kind. A batched call serves many `episodes`, and names the first."""

    def __init__(self, kind: int, episodes: int = 1) -> None:
        self._kind, self._episodes = kind, episodes

    def __enter__(self) -> None:
        global _thread
        self._outer, _thread = record[KIND], threading.get_ident()
        record[CALLS + self._kind] += 1
        record[EPISODES], record[KIND] = self._episodes, self._kind

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        try:
            if isinstance(error, Stopped):
                raise RunError(str(error)) from error
            if isinstance(error, SystemExit):
                raise RunError(f"{place(record)} called exit({error.code!r})") from error
        finally:
            record[KIND] = self._outer


def is_in_this_thread() -> bool:
    return _thread == threading.get_ident()


def at(seed: int, step: int) -> None:
    """The call that follows is for this step of this episode."""
    record[SEED], record[STEP] = seed, step
    require_time()


def require_time() -> None:
    if time.time() > record[CUTOFF]:
        raise OutOfTime


def place(fields: Any) -> str:
    """The start of a sentence on the call that this record shows."""
    kind, episodes = int(fields[KIND]), int(fields[EPISODES])
    if kind in _PLACES:
        return _PLACES[kind]
    who = "teacher" if kind == ACTING else "environment"
    batch = f" (the first of a batch of {episodes})" if episodes > 1 else ""
    return (
        f"at step {fields[STEP]:.0f} of the episode with seed {fields[SEED]:.0f}{batch}, the {who}"
    )


@contextlib.contextmanager
def until(field: int, moment: float) -> Iterator[None]:
    """Brings the DEADLINE or the CUTOFF forward. Past the deadline, hangs are found sooner."""
    before = record[field]
    record[field] = min(before, moment)
    try:
        yield
    finally:
        record[field] = before
