"""Tells a call that hangs from one that is slow, and interrupts it."""

import collections
import signal
import sys
import threading
import time
from typing import Any

from wae_support.processes import activity
from wae_support.processes.activity import CALLS, CLOSING, IDLE, KIND, LOADING, MAKING, SEED, STEP

HANG_SECONDS = 60.0  # that one call may take by default,
SLOWEST_FACTOR = 20  # or so many times the slowest call of its kind
FIRST_FACTOR = 5  # for calls that may import or compile: making, loading, the first of a kind
LATE_SECONDS, LATE_FACTOR = 3.0, 2  # in place of the first two, once --max_seconds have passed
CLOSING_SECONDS, NOTE_SECONDS = 10.0, 20.0
POLL_SECONDS = 0.2
MAX_GAP = 1.0  # seconds between two looks that count: a job may have been suspended


class Watch:
    """Looks at a record now and then. The limits are those of this process's own record."""

    def __init__(self, fields: Any, slack: float = 0.0) -> None:
        """A watch with `slack` stands behind another one, and prints nothing."""
        self._fields, self._slack = fields, slack
        self._call, self._waited, self._looked = self._current(), 0.0, time.monotonic()
        self._overdue = 0.0
        self._slowest: dict[int, float] = collections.defaultdict(float)

    def hang(self) -> str:
        """The message on a call that has run for too long, if there is one."""
        before, self._looked = self._looked, time.monotonic()
        gap, kind = min(self._looked - before, MAX_GAP), int(self._call[0])
        if not self.is_in_same_call():
            self._slowest[kind] = max(self._slowest[kind], self._waited)
            self._call, self._waited, self._overdue = self._current(), 0.0, 0.0
            return ""
        self._waited += gap
        if kind == IDLE:
            return ""
        (limit, advice), place = self._limit(kind), activity.place(self._fields)
        self._overdue += gap * (self._waited > limit)
        if self._overdue > self._slack:
            return f"{place} did not return in {self._waited:.0f} s, and was stopped; {advice}"
        is_unusual = self._slowest[kind] < NOTE_SECONDS and not self._slack
        if is_unusual and self._waited - gap <= NOTE_SECONDS < self._waited:
            waiting = f"has not returned for {NOTE_SECONDS:.0f} s; it may take {limit:.0f} s"
            print(f"note: {place} {waiting}", file=sys.stderr, flush=True)
        return ""

    def is_in_same_call(self) -> bool:
        return self._current() == self._call

    def _current(self) -> tuple[float, ...]:
        fields = self._fields
        return fields[KIND], fields[SEED], fields[STEP], fields[CALLS + int(fields[KIND])]

    def _limit(self, kind: int) -> tuple[float, str]:
        is_first = kind in (MAKING, LOADING) or self._fields[CALLS + kind] == 1
        factor, slowest = FIRST_FACTOR if is_first else 1, self._slowest[kind]
        seconds = activity.record[activity.HANG_SECONDS] or HANG_SECONDS
        limit = max(factor * seconds, SLOWEST_FACTOR * slowest)
        if kind == CLOSING:
            limit = min(seconds, CLOSING_SECONDS)
        late = max(factor * LATE_SECONDS, LATE_FACTOR * slowest)
        if late < limit and time.time() > activity.record[activity.DEADLINE]:
            return late, "--max_seconds had passed"
        return limit, "if it is only slow, raise --hang_seconds"


def death(status: int) -> str:
    """How a process ended. A negative `status` is a signal."""
    if status >= 0:
        return f"ended its process with status {status}"
    return f"died of signal {-status} ({signal.strsignal(-status)})"


class _Interrupter(threading.Thread):
    """Raises `Stopped` in the main thread. Only a supervisor can stop C code that ignores it."""

    def __init__(self) -> None:
        super().__init__(name="wae-mdp hangs", daemon=True)
        self._watch, self._message = Watch(activity.record), ""
        signal.signal(signal.SIGURG, self._interrupt)

    def run(self) -> None:
        main = threading.main_thread()
        while main.is_alive():
            self._message = self._watch.hang()
            if self._message and main.ident:
                signal.pthread_kill(main.ident, signal.SIGURG)
            time.sleep(POLL_SECONDS)
        activity.record[KIND] = CLOSING  # a thread of the simulator may keep Python from ending

    def _interrupt(self, _: int, frame: Any) -> None:
        if self._message and self._watch.is_in_same_call() and activity.is_in_this_thread():
            raise activity.Stopped(self._message)


def interrupt_hangs(seconds: float | None) -> None:
    """From now on. Python runs signal handlers in its main thread alone."""
    activity.record[activity.HANG_SECONDS] = seconds or 0
    is_running = any(isinstance(thread, _Interrupter) for thread in threading.enumerate())
    if not is_running and threading.current_thread() is threading.main_thread():
        _Interrupter().start()
