"""A parent for a command, which outlives whatever a simulator does to the command's process.

C code can hold Python's lock for ever, or end the process with any status. Then this parent says
in which episode, gives the right exit status, and ends all processes that the command started.
"""

import atexit
import contextlib
import math
import mmap
import os
import resource
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from wae_support.errors import FAULT, INTERRUPTED
from wae_support.processes import activity, hangs, lifetimes

SLACK_SECONDS = 2.0  # for the command to stop a hang itself
SIGNAL_SECONDS = 4.0  # for it to end after Ctrl-C or SIGTERM
ECHO_SECONDS = 1.0  # a terminal signals both processes, so the command hears one Ctrl-C twice
_FORWARDED = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2
_RUNNING, _RETURNED, _EXITING = range(3)  # the stages of the fork


def supervised(job: Callable[[], int]) -> int:
    """Does `job` in a fork, and returns its status there. This process exits when the fork has."""
    if threading.active_count() > 1 or "tensorflow" in sys.modules:  # neither survives a fork
        return job()
    record, (reader, writer), status = activity.record, os.pipe(), mmap.mmap(-1, 2)
    sys.stdout.flush()
    sys.stderr.flush()
    if child := os.fork():
        _Supervisor(child, status).run()
    os.close(writer)
    lifetimes.tie(reader, os.getpid())
    activity.use(record)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt_once())
    status[:] = bytes([_RETURNED, job()])
    atexit.register(status.__setitem__, 0, _EXITING)
    return status[1]


def _interrupt_once() -> Callable[[int, Any], None]:
    last = -math.inf

    def interrupt(_: int, frame: Any) -> None:
        nonlocal last
        if time.monotonic() - last > ECHO_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    return interrupt


class _Supervisor:
    def __init__(self, child: int, status: mmap.mmap) -> None:
        self._child, self._status = child, status
        self._signal, self._patience = 0, math.inf

    def run(self) -> NoReturn:
        lifetimes.adopt_orphans()
        for number in _FORWARDED:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._forward)
        status, message = self._outcome()
        if status < 0 or status in (FAULT, INTERRUPTED) or activity.record[activity.KIND]:
            lifetimes.end_children()
        if message:
            with contextlib.suppress(OSError):
                print(message, file=sys.stderr, flush=True)
        if status < 0:  # this process ends as the command did, but leaves no second core file
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            if -status != signal.SIGKILL:
                signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        os._exit(status if status >= 0 else 128 - status)

    def _forward(self, number: int, frame: Any) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._child, number)
        if number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) and not self._signal:
            self._signal, self._patience = number, time.monotonic() + SIGNAL_SECONDS

    def _outcome(self) -> tuple[int, str]:
        """The exit status, or minus a signal; and what the command could not print itself."""
        ended, hang = self._wait()
        (stage, returned), record = self._status[:], activity.record
        if stage == _EXITING or (stage == _RETURNED and record[activity.KIND] == activity.CLOSING):
            return returned if ended < 0 else ended, ""  # the work was done
        if stage == _RETURNED and ended >= 0 and not record[activity.KIND]:
            return ended, ""
        if self._signal == signal.SIGINT:
            return INTERRUPTED, "interrupted"
        if self._signal:
            return -self._signal, ""
        if hang:
            return FAULT, f"error: {hang}"
        if record[activity.KIND]:
            return FAULT, f"error: {activity.place(record)} {hangs.death(ended)}"
        # Status 0 or 1 would be a verdict.
        return (ended, "") if ended < 0 else (FAULT, f"error: the command {hangs.death(ended)}")

    def _wait(self) -> tuple[int, str]:
        watch, hang = hangs.Watch(activity.record, SLACK_SECONDS), ""
        signals, alarm = os.pipe()
        os.set_blocking(alarm, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(alarm)
        while True:
            process, status = os.waitpid(-1, os.WNOHANG)  # an orphan, too
            if process == self._child:
                return os.waitstatus_to_exitcode(status), hang
            if (hang := hang or watch.hang()) or time.monotonic() > self._patience:
                os.kill(self._child, signal.SIGKILL)
            if not process and select.select([signals], [], [], hangs.POLL_SECONDS)[0]:
                os.read(signals, 512)
