"""Whole commands with --python, with simulators that hang, and with ones that need renewing."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from wae_mdp import api, certify, replay
from wae_mdp.certification import sampling
from wae_support.processes import hangs

AGAIN = ["--import_module=tests.guest_tasks", "--policy_path=tests.guest_tasks:straight"]
THERE = f"--python={sys.executable}"


@pytest.fixture(autouse=True)
def trouble(monkeypatch, tmp_path):
    monkeypatch.chdir(Path(__file__).parents[3])
    monkeypatch.setenv("TROUBLE", str(tmp_path / "trouble"))
    return tmp_path / "trouble"


def verdict(folder, name, *more):
    task = f"--env_name=tests.guest_tasks:{name}-v0", '--label=aground: info["aground"]'
    claim = '--property=P<=0.1 [F "aground"]', "--max_env_steps=30000"
    return certify.main([*task, *claim, AGAIN[1], f"--save_dir={folder}", *more])


def more(folder, *flags):
    return certify.main([f"--save_dir={folder}", *AGAIN, *flags])


def played(folder):
    return api.load(folder).certificate["episodes"]["teacher"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tide")
    assert verdict(folder, "Troubled") == 1
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_a_run_names_its_interpreter_but_never_starts_it_unasked(finished, tmp_path, capsys):
    assert verdict(tmp_path, "Troubled", THERE) == 1
    here, there = (
        api.load(run).certificate["claims"][0]["teacher"] for run in (finished, tmp_path)
    )
    hint = shlex.split(there.pop("replay"))
    assert THERE in hint and there.items() <= here.items()
    assert replay.main(hint[3:]) == 1 and "warning" not in capsys.readouterr().err
    assert more(tmp_path, "--max_episodes=300") == 2
    assert f"if you trust it, pass {THERE}" in capsys.readouterr().err
    assert more(tmp_path, THERE, "--width=1e-9", "--max_episodes=300", "--workers=1") == 1


def test_max_seconds_ends_a_hang_and_the_run_loses_nothing(run, trouble, monkeypatch, capsys):
    monkeypatch.setattr(hangs, "LATE_SECONDS", 0.1)
    before = played(run)
    trouble.write_text("step:hangs")
    assert more(run, "--max_seconds=0.1", "--workers=1") == 4
    assert "of the episode with seed" in (said := capsys.readouterr().err)
    assert "--max_seconds had passed" in said and played(run) == before


def test_max_seconds_ends_a_slow_simulator_with_the_verdict_so_far(run, trouble, monkeypatch):
    monkeypatch.setattr(sampling, "GRACE_SECONDS", 0.1)
    before = played(run)
    trouble.write_text("step:is slow")
    assert more(run, "--max_seconds=0.1", "--workers=1") == 1 and played(run) == before


def test_a_simulator_that_dies_in_a_worker_is_reported_with_its_seed(run, trouble, capsys):
    trouble.write_text("a worker's step:segfaults")
    assert more(run, "--max_episodes=100000", "--workers=2") == 4
    said = capsys.readouterr().err.splitlines()[-1]
    assert "at step 3 of the episode with seed" in said and "died of signal 11" in said


def test_what_reset_leaves_is_found_and_later_commands_renew_too(finished, tmp_path):
    assert verdict(tmp_path, "Silting") == 1
    assert api.load(tmp_path).certificate["environment"]["new_instances"]
    assert "new_instances" not in api.load(finished).certificate["environment"]
    assert "--new_instances=true" in (tmp_path / "run.flags").read_text()
    assert more(tmp_path, "--max_episodes=300", "--workers=1") == 1 and played(tmp_path) == 300


@pytest.mark.parametrize("name", ["OwnDice", "RareSwell"])
def test_new_instances_do_not_hide_a_generator_that_ignores_the_seed(name, tmp_path, capsys):
    assert verdict(tmp_path, name) == 2
    assert "A used instance differs from a new one" in capsys.readouterr().err


def test_a_certificate_cannot_name_a_module_by_its_environment(run, capsys):
    facts = json.loads((run / "certificate.json").read_text())
    facts["environment"]["name"] = "tests.kiln_tasks:Kiln-v0"
    (run / "certificate.json").write_text(json.dumps(facts))
    assert more(run) == 2 and "names a module" in capsys.readouterr().err
