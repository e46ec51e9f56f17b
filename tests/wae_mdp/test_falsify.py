import json
import shlex

import pytest

from tests import rare_tasks, toy_tasks
from wae_mdp import certify, falsify, replay

AGAIN = ["--import_module=tests.rare_tasks", "--policy_path=tests.rare_tasks:calm"]
EXACT = rare_tasks.floods(7)


@pytest.fixture(scope="module")
def tide_run(tmp_path_factory):
    """A verdict on the teacher alone, in which no episode failed."""
    run = tmp_path_factory.mktemp("tide") / "run"
    flags = ["--env_name=Tide-v0", '--env_kwargs={"top": 7}', "--label=flood: obs[0] >= 7"]
    flags += ['--property=P=? [F "flood"]', "--episodes=200", "--workers=1"]
    assert certify.main([f"--save_dir={run}", *AGAIN, *flags]) == 0
    return run


def falsified(capsys, run, *flags):
    capsys.readouterr()
    status = falsify.main([f"--save_dir={run}", "--json", *flags])
    return status, json.loads(capsys.readouterr().out)


def test_the_lower_bound_violates_a_threshold_and_the_witness_replays(tide_run, capsys):
    claim = '--property=P>=0.999999 [G !"flood"]'
    status, entry = falsified(capsys, tide_run, *AGAIN, claim, "--max_env_steps=15000")
    assert (status, entry["verdict"], entry["failure"]) == (1, "violated", "breaks")
    assert 1e-6 < entry["lower"] < EXACT < 0.01 < entry["upper"] < 0.03
    assert abs(entry["estimate"] - EXACT) < 4 * entry["standard_error"] < 2 * EXACT
    assert entry["env_steps"] <= 15000
    witness = entry["witnesses"][0]
    words = shlex.split(witness["replay"])
    assert witness["reseeds"] and words[:3] == ["python", "-m", "wae_mdp.replay"]
    assert replay.main(words[3:]) == 1
    assert capsys.readouterr().out.splitlines()[witness["step"]].endswith("terminated  flood")


@pytest.mark.parametrize(("bound", "status"), [(0.005, 3), (0.1, 0)])
def test_only_the_runs_episodes_make_a_threshold_hold(tide_run, capsys, bound, status):
    flags = *AGAIN, f'--property=P<={bound} [F "flood"]', "--max_env_steps=500"
    found, entry = falsified(capsys, tide_run, *flags)
    assert found == status and entry["estimate"] == 0 and not entry["witnesses"]
    assert "does not show that there is none" in entry["notes"][-1]


def test_a_distilled_run_gives_its_encoder_and_its_first_threshold(ladder_run, capsys):
    flags = [f"--save_dir={ladder_run}", *toy_tasks.AGAIN, "--max_env_steps=1500"]
    _, entry = falsified(capsys, ladder_run, *flags[1:])
    assert entry["property"] == 'P<=0.05 [F "fell"]' and entry["method"] == "cloning"
    assert abs(entry["estimate"] - toy_tasks.FALLS) < 4 * entry["standard_error"] < 0.2
    assert falsified(capsys, ladder_run, *flags[1:], "--seed=2")[1]["estimate"] != entry["estimate"]
    assert falsify.main(flags) == 1
    assert f"estimate  {entry['estimate']:.3g} ±" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([*AGAIN, "--max_env_steps=100"], "at least 170"),
        ([*AGAIN, "--property=R=? [C]"], "names no failure"),
        ([*AGAIN, '--property=P=? [F "flod"]'], "nearest: flood"),
        (AGAIN[1:], "--import_module"),
    ],
)
def test_bad_input_is_refused(tide_run, capsys, flags, message):
    assert falsify.main([f"--save_dir={tide_run}", *flags]) == 2
    assert message in capsys.readouterr().err
