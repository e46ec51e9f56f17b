"""A real Ray head and worker node on loopback, which do not have the user's code on their path."""

import contextlib
import csv
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from policies.loading import shipped_teacher
from tests import toy_tasks
from tests.toy_tasks import AGAIN, SWEPT
from wae_mdp import api, certify
from wae_mdp.parallel import cluster
from wae_support.errors import InputError

ROOT = Path(__file__).parents[3]
PATIENCE = 900  # seconds until a driver counts as hung; a slow, busy machine needs over 240
PRIVATE = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | cluster.PRIVATE
PRIVATE |= {"RAY_AUTH_TOKEN": secrets.token_hex()}
# Ray otherwise takes half a minute to give a node up.
PRIVATE |= {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "1000"}
# One switch both keeps Ray on loopback and has `ray start` refuse to join a head. Only the first
# effect is wanted, so the command alone sees it turned on.
RAY = """
import types, ray.scripts.scripts as cli
cli.ray_constants = types.SimpleNamespace(**vars(cli.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
cli.main()
"""


class Cluster:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.folder, self.address, self.processes = folder, f"127.0.0.1:{port}", []
        head = "--head", f"--port={port}", "--include-dashboard=false", "--disable-usage-stats"
        self.node(*head, f"--temp-dir={folder}", "--num-cpus=0")

    def node(self, *flags):
        flags = flags or (f"--address={self.address}", "--num-cpus=1")
        line = [sys.executable, "-c", RAY, "start", "--block", *flags]
        line += ["--node-ip-address=127.0.0.1", "--object-store-memory=100000000"]
        process, log = self._start(line, self.folder)
        self.wait(process, log, lambda: "Ray runtime started" in log.read_text())
        return process

    def driver(self, module, *flags, cwd=ROOT):
        return self._start(
            [sys.executable, "-m", module, *flags, f"--ray_address={self.address}"], cwd
        )

    def _start(self, line, cwd):
        log = Path(self.folder, f"{len(self.processes)}.log")
        with log.open("w") as file:
            process = subprocess.Popen(
                line, cwd=cwd, env=PRIVATE | {"PYTHONUNBUFFERED": "1"}, stdout=file, stderr=file
            )
        self.processes.append(process)
        return process, log

    @staticmethod
    def wait(process, log, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)

    @staticmethod
    def kill(process):
        """With all that it started, as when a machine is lost."""
        if process.poll() is None:
            for doomed in [process, *psutil.Process(process.pid).children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    doomed.send_signal(signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="module")
def head():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # short, for sockets
        started = Cluster(folder)
        yield started
        started.kill(started.processes[0])


@pytest.fixture
def ray(head):
    yield head
    for process in head.processes[1:]:
        head.kill(process)


def test_a_sweep_outlives_its_worker_and_its_driver_and_loses_no_finished_run(ray, tmp_path):
    shutil.copy(toy_tasks.__file__, tmp_path / "my_plant.py")
    flags = [flag.replace("tests.toy_tasks", "my_plant") for flag in SWEPT]
    flags += ["--seeds=1,2,3", "--save_dir=out"]
    # Under another name it counts as the user's, so no process of ours imports the plant.
    flags += [f"--python={Path(sys.executable).with_name('python3.14')}"]
    runs, worker = tmp_path / "out/runs", ray.node()
    driver, log = ray.driver("wae_mdp.sweep", *flags, cwd=tmp_path)

    def finished():
        return sorted(path.parent for path in runs.glob("*/certificate.json"))

    def written(folders):
        return {path: path.stat().st_mtime_ns for run in folders for path in run.rglob("*.*")}

    ray.wait(driver, log, (runs / "0000-seed2/checkpoint.npz").exists)
    ray.kill(worker)
    assert finished() == [runs / "0000-seed1"]
    ray.node()
    ray.wait(driver, log, lambda: len(finished()) == 2)
    driver.kill()
    before = written(early := finished())
    assert len(early) == 2

    driver, log = ray.driver("wae_mdp.sweep", *flags, cwd=tmp_path)
    assert driver.wait(PATIENCE) == 0, log.read_text()
    assert written(early) == before
    with (tmp_path / "out/trials.csv").open() as file:
        rows = sorted((row["seed"], row["state"]) for row in csv.DictReader(file))
    assert rows == [(seed, "finished") for seed in "123"]
    for seed in (1, 2, 3):
        certificate = api.load(runs / f"0000-seed{seed}").certificate
        assert certificate["seed"] == seed
        assert certificate["quantities"]["agreement"]["estimate"] == 1


def test_a_lost_workers_episodes_are_replayed_as_one_process_plays_them(ray, ladder_copy, tmp_path):
    alone = shutil.copytree(ladder_copy, tmp_path / "alone")
    flags = [*AGAIN, "--max_episodes=30000"]
    worker, shards = ray.node(), ladder_copy / "episodes/latent"
    before = len(list(shards.glob("0*")))
    driver, log = ray.driver("wae_mdp.certify", f"--save_dir={ladder_copy}", *flags)
    ray.wait(driver, log, lambda: len(list(shards.glob("0*"))) > before + 1)
    ray.kill(worker)
    kept = len(list(shards.glob("0*")))
    ray.node()
    assert certify.main([f"--save_dir={alone}", *flags, "--workers=1"]) == 1
    assert driver.wait(PATIENCE) == 1, log.read_text()
    assert kept < len(list(shards.glob("0*")))
    spread, single = (api.load(run).certificate for run in (ladder_copy, alone))
    assert spread["episodes"] == {"latent": 30000, "teacher": 30000}
    assert spread["quantities"] == single["quantities"]


def test_a_teacher_file_reaches_the_workers_of_a_sweep_and_of_certify(ray, tmp_path):
    shutil.copytree(shipped_teacher("CartPole-v0"), tmp_path / "mine")
    ray.node()
    flags = ["--env_name=CartPole-v0", f"--flagfile={ROOT}/flags/debug.flags", "--policy_path=mine"]
    driver, log = ray.driver("wae_mdp.sweep", *flags, "--save_dir=out", cwd=tmp_path)
    assert driver.wait(PATIENCE) == 0, log.read_text()
    shutil.rmtree(tmp_path / "mine")
    driver, log = ray.driver(
        "wae_mdp.certify", "--save_dir=out/best", "--max_episodes=80", cwd=tmp_path
    )
    assert driver.wait(PATIENCE) == 0, log.read_text()
    certificate = api.load(tmp_path / "out/best").certificate
    assert certificate["episodes"]["teacher"] == 80
    assert certificate["quantities"]["teacher_return"]["estimate"] == 200


@pytest.mark.parametrize(
    ("address", "message"), [("127.0.0.1:{}", "no Ray head answers"), ("{}", "takes HOST:PORT")]
)
def test_a_wrong_address_is_refused_at_once(address, message):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = address.format(deaf.getsockname()[1])
        with pytest.raises(InputError, match=message), cluster.connected(address, None):
            pass
