import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from wae_support.quiet import import_quietly

import_quietly("tensorflow", "gym", "tf_agents")

ROOT = Path(__file__).parents[1]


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

    run = tmp_path_factory.mktemp("ladder") / "run"
    assert train.main([*toy_tasks.LADDER, f"--save_dir={run}"]) == 1
    return run


@pytest.fixture
def ladder_copy(ladder_run, tmp_path):
    return Path(shutil.copytree(ladder_run, tmp_path / "moved run"))
