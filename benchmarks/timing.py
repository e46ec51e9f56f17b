"""Times a whole Python command, start-up included."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.pages import ROOT


def timed(
    arguments: list[str], checkout: Path = ROOT, statuses: tuple[int, ...] = (0,)
) -> tuple[float, float, str]:
    """Seconds, the peak memory in GB of the command and its workers together, and its output."""
    began, peak = time.monotonic(), 0
    with tempfile.TemporaryFile("w+") as output:
        command, environment = (
            [sys.executable, *arguments],
            os.environ | {"PYTHONPATH": str(checkout)},
        )
        process = psutil.Popen(
            command, cwd=checkout, env=environment, stdout=output, stderr=subprocess.DEVNULL
        )
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
                process.wait(1)
            except (psutil.NoSuchProcess, psutil.TimeoutExpired):
                continue
        seconds = time.monotonic() - began
        assert process.wait() in statuses, command
        output.seek(0)
        return seconds, peak / 1e9, output.read()
