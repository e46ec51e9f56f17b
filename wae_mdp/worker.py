"""What a process that plays episodes does. Importing this loads no heavy library."""

import multiprocessing
import os
import signal
import threading
from typing import TYPE_CHECKING, Any

from wae_support.quiet import import_quietly

if TYPE_CHECKING:
    from verification.traces import Traces
    from wae_mdp.source import Source

_players: dict[str, Any] = {}  # the last source's, by its token


def start() -> None:
    """One thread a worker. The parent handles Ctrl-C, and a worker never outlives it."""
    os.environ.update(
        TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", CUDA_VISIBLE_DEVICES=""
    )
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(
        target=_exit_with, args=[multiprocessing.parent_process()], daemon=True
    ).start()
    import_quietly("tensorflow", "gym", "tf_agents")


def _exit_with(parent: Any) -> None:
    parent.join()
    os._exit(1)


def play(source: "Source", policy: str, seeds: Any) -> "Traces":
    if source.token not in _players:
        _players.clear()
        _players[source.token] = source.player(with_teacher=True)
    return _players[source.token].play(policy, seeds).traces()
