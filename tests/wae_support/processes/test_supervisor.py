"""A command ends, says why, and leaves no process, whatever its simulator does.

The command here plays as the real ones do, and imports no TensorFlow.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[3]
COMMAND = """
import sys
from reinforcement_learning.settings import EnvSettings
from wae_support import command
from wae_support.processes import choosing, hangs, supervisor

supervisor.SLACK_SECONDS = supervisor.SIGNAL_SECONDS = 0.5

def play(settings):
    from reinforcement_learning.simulation.batch import Simulators

    host = choosing.host_for(settings.host)
    simulators = host.create(Simulators, settings)
    simulators.reset([0], [77])
    for _ in range(3):
        simulators.step([0], [0])
    return 1

sys.exit(command.run("", EnvSettings, play))
"""
AT_STEP = "error: at step 3 of the episode with seed 77, the environment "
HOSTS = pytest.mark.parametrize("host", [[], [f"--python={sys.executable}"]], ids=["here", "there"])


def start(tmp_path, trouble, *flags):
    (tmp_path / "trouble").write_text(trouble)
    task = "--env_name=tests.guest_tasks:Troubled-v0", "--env_suite=gymnasium"
    return subprocess.Popen(
        [sys.executable, "-c", COMMAND, *task, *flags],
        cwd=ROOT,
        env=os.environ | {"TROUBLE": str(tmp_path / "trouble")},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    raise AssertionError("it never happened")


def pids(tmp_path):
    path = tmp_path / "trouble.pids"
    wait_until(lambda: path.exists() and path.read_text())
    return list(map(int, path.read_text().split()))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def ending(process, tmp_path):
    """Standard error closes only once all that inherited it have ended."""
    said = process.communicate(timeout=120)[1]
    wait_until(lambda: all(map(is_gone, pids(tmp_path))))
    return process.returncode, said.strip()


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("step:exits", AT_STEP + "ended its process with status 0"),
        (
            "reset:segfaults",
            "step 0 of the episode with seed 77, the environment died of signal 11",
        ),
        ("constructor:segfaults", "while it was being made, the environment died of signal 11"),
    ],
)
def test_a_death_in_our_own_process_is_reported(trouble, message, tmp_path):
    status, said = ending(start(tmp_path, trouble), tmp_path)
    assert status == 4 and message in said and said.count("\n") == 0


@HOSTS
def test_a_hang_in_c_is_stopped(host, tmp_path):
    status, said = ending(start(tmp_path, "step:hangs in C", "--hang_seconds=2", *host), tmp_path)
    assert status == 4 and said.startswith(AT_STEP + "did not return in")


@HOSTS
@pytest.mark.parametrize("how", ["hangs", "hangs in C"])
def test_one_ctrl_c_ends_it(host, how, tmp_path):
    process = start(tmp_path, f"step:{how}", *host)
    pids(tmp_path)
    os.killpg(process.pid, signal.SIGINT)
    assert ending(process, tmp_path) == (130, "interrupted")


def test_the_users_interpreter_ends_with_a_command_that_is_killed(tmp_path):
    process = start(tmp_path, "step:hangs in C", f"--python={sys.executable}")
    pids(tmp_path)
    process.kill()
    assert ending(process, tmp_path) == (-signal.SIGKILL, "")


def test_a_verdict_is_the_exit_status(tmp_path):
    process = start(tmp_path, "")
    assert (process.communicate()[1], process.returncode) == ("", 1)
