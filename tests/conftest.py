import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import filelock
import pytest

from wae_support.quiet import import_quietly

# Tests run side by side: spinning threads waste their time, and a niced Ray worker gets none.
os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "RAY_worker_niceness": "0"}
# A background job ignores Ctrl-C, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)
import_quietly("tensorflow", "gym", "tf_agents")

ROOT = Path(__file__).parents[1]
LONGEST = "test_cluster.py", "test_docs.py", "test_run.py", "test_sweep.py", "test_objectives.py"


def pytest_collection_modifyitems(items):
    """The longest files go first, so that none is left running alone at the end."""
    items.sort(key=lambda item: item.path.name not in LONGEST)


@pytest.fixture(scope="session")
def python():
    """Runs Python in a fresh process, in the root of the repository."""

    def run(*arguments, cwd=ROOT):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)

    return run


@pytest.fixture(scope="session")
def ladder_run(tmp_path_factory):
    """A finished run on a task with known answers. Tests that change it take `ladder_copy`."""
    from tests import toy_tasks
    from wae_mdp import train

    own = tmp_path_factory.getbasetemp()
    run = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "ladder/run"
    with filelock.FileLock(run.parent.with_suffix(".lock")):  # one worker makes it for all
        if not (run / "certificate.json").exists():
            assert train.main([*toy_tasks.LADDER, f"--save_dir={run}"]) == 1
    return run


@pytest.fixture
def ladder_copy(ladder_run, tmp_path):
    return Path(shutil.copytree(ladder_run, tmp_path / "moved run"))
