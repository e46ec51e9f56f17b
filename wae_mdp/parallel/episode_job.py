"""What a process that plays episodes does. Importing this loads no heavy library."""

from __future__ import annotations  # Ray would evaluate them

import contextlib
import math
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wae_support.processes import activity, choosing, lifetimes
from wae_support.quiet import import_quietly

if TYPE_CHECKING:
    from verification.statistical.traces import Traces
    from wae_mdp.certification.finished_run import FinishedRun
    from wae_mdp.certification.held_out import Batch

ONE_THREAD = dict.fromkeys(
    ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"), "1"
)

_players: dict[str, Any] = {}  # the last source's, by its token


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def start() -> None:
    """The parent handles Ctrl-C, and a worker never outlives it."""
    os.environ.update(ONE_THREAD)
    signal.signal(signal.SIGINT, lambda *_: None)  # what it starts would inherit SIG_IGN
    parent: Any = multiprocessing.parent_process()
    lifetimes.tie(parent.sentinel, os.getpid())
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()
    # The user's program has run again here, and no other process has what it may have registered.
    choosing.isolate(not {"gym", "gymnasium"} & sys.modules.keys())
    with environment({"CUDA_VISIBLE_DEVICES": ""}):  # the user's own code may need a GPU
        import_quietly("tensorflow", "gym", "tf_agents")


def _exit_with(parent: Any) -> None:
    parent.join()
    os._exit(1)


def play(source: FinishedRun, batch: Batch, deadline: float = math.inf) -> Traces:
    """`deadline` is that of --max_seconds, on `time.time`."""
    with activity.until(activity.DEADLINE, deadline):
        if source.token not in _players:
            _load(source)
        return _players[source.token].play(batch)


def play_packed(token: str, packed: list[Any], batch: Batch, deadline: float) -> Traces:
    """On a Ray node, which need not see the run folder. In a list, Ray fetches nothing unasked."""
    with activity.until(activity.DEADLINE, deadline):
        if token not in _players:
            import_quietly("tensorflow", "gym", "tf_agents")
            import ray

            choosing.isolate()
            folder = tempfile.TemporaryDirectory()
            _load(ray.get(packed[0]).unpacked(Path(folder.name)))
            _players["folder"] = folder  # models load on first use; it is deleted with the player
        return _players[token].play(batch)


def _load(source: FinishedRun) -> None:
    _players.clear()
    if source.factory or callable(source.teacher):  # those live in this process
        choosing.isolate(False)
    _players[source.token] = source.player(with_teacher=True)


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
