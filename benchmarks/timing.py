"""Measures a whole command, start-up included."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil

from benchmarks.pages import ROOT

# A small process starts the command, since a child's peak memory starts from its parent's.
_LAUNCHER = """
import json, resource, subprocess, sys, time
began, status = time.monotonic(), subprocess.call(sys.argv[1:], stdout=sys.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps({
    "status": status,
    "seconds": time.monotonic() - began,
    "cpu_seconds": usage.ru_utime + usage.ru_stime,
    "gigabytes": usage.ru_maxrss * 1024 / 1e9,
}))
"""


def measure(command: list[str], log: Path, checkout: Path = ROOT) -> dict[str, float]:
    """Memory is the peak of its largest process, or of all together at one look a second."""
    paths = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
    with log.open("w") as output:
        launcher = psutil.Popen(
            [sys.executable, "-S", "-c", _LAUNCHER, *command],
            cwd=checkout,
            env=os.environ | {"PYTHONPATH": paths},
            stdout=subprocess.PIPE,
            stderr=output,
        )
    peak = 0
    while launcher.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            family = launcher.children(recursive=True)
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
            launcher.wait(1)
    measured = json.load(launcher.stdout)
    return measured | {"gigabytes": max(measured["gigabytes"], peak / 1e9)}
