"""Chooses the host of the user's code."""

import sys

from wae_support.processes import hangs
from wae_support.processes.hosts import Host
from wae_support.processes.interpreter import Interpreter
from wae_support.processes.settings import HostSettings

_isolated = False


def isolate(wanted: bool = True) -> None:
    """For a worker, which no supervisor watches: the user's code gets a process of its own."""
    global _isolated
    _isolated = wanted


def host_for(settings: HostSettings) -> Host:
    hangs.interrupt_hangs(settings.hang_seconds)
    python = settings.python or (sys.executable if _isolated else None)
    return Interpreter(python, polls=not _isolated) if python else Host()
