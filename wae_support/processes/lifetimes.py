"""Makes processes end with the one that started them. Most of this only Linux can do."""

import contextlib
import ctypes
import fcntl
import os
import signal
import sys
import time
from pathlib import Path

TERMINATION_SECONDS = 0.5  # between SIGTERM and SIGKILL
_SET_CHILD_SUBREAPER = 36  # of prctl


def tie(reader: int, owner: int) -> None:
    """The kernel kills `owner` when the other end of this pipe closes, however that comes about.

    A negative owner is a process group. This needs no thread, which C code could keep from running.
    """
    if sys.platform == "linux":
        fcntl.fcntl(reader, fcntl.F_SETOWN, owner)
        fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(reader, fcntl.F_SETFL, fcntl.fcntl(reader, fcntl.F_GETFL) | os.O_ASYNC)


def adopt_orphans() -> None:
    """A descendant whose parent ends becomes a child of this process."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_children() -> None:
    """And theirs, as they are adopted."""
    patience = time.monotonic() + TERMINATION_SECONDS
    while children := _children():
        late = time.monotonic() - patience
        for child in children:
            with contextlib.suppress(OSError):
                os.kill(child, signal.SIGKILL if late > 0 else signal.SIGTERM)
                os.waitpid(child, os.WNOHANG)
        if late > 10 * TERMINATION_SECONDS:  # another user's, or stuck in the kernel
            return
        time.sleep(0.01)


def _children() -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(path.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(path.parent.name))
    return found
