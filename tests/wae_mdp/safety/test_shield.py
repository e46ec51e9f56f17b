import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from tests.icy_tasks import FALLS, ICE, SLIP, STEPS
from wae_mdp import api, certify, compare, replay, shield
from wae_mdp.safety.shielding import critic, network, synthesis
from wae_mdp.safety.shielding.critic import backward_sums

CLAIM = '--property=P<=0.1 [F "fell"]'


def again(teacher="run"):
    return ["--import_module=tests.icy_tasks", f"--policy_path=tests.icy_tasks:{teacher}"]


def verdict(folder, teacher="run", *flags):
    task = ["--env_name=IcyWalk-v0", '--label=fell: info["fell"]', "--episodes=300", CLAIM]
    return certify.main([*task, *again(teacher), f"--save_dir={folder}", "--workers=1", *flags])


@pytest.fixture(scope="module", autouse=True)
def brief_learning():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(synthesis, "ROUNDS", 3)
        patch.setattr(critic, "UPDATES", 100)
        yield


def shielding(folder, teacher="run", *flags):
    folders = f"--save_dir={folder / 'old'}", f"--output={folder / 'new'}"
    return shield.main([*folders, *again(teacher), "--max_env_steps=50000", *flags])


def certificate(folder):
    return json.loads((folder / "new/certificate.json").read_text())


def corrected(folder, action):
    """[step, ice, sample, ...], by the saved shield alone."""
    saved = tf.saved_model.load(str(folder / "new/shield"))
    steps, ice, _ = (axis.ravel() for axis in np.indices((STEPS, 2, 200)))
    found = saved.signatures["correct"](
        ice=tf.constant(ice, tf.float32),
        step_=np.random.default_rng(0).normal(size=(len(ice), 2)).astype(np.float32),
        step=tf.constant(steps),
        action=tf.constant(np.repeat([action], len(ice), axis=0)),
    )
    return found["action"].numpy().reshape(STEPS, 2, 200)


def exact_chance(careful):
    return 1 - np.prod(1 - ICE * SLIP * (1 - careful[:, 1].mean(1)))


@pytest.fixture(scope="module")
def shielded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shield")
    assert verdict(folder / "old") == 1
    assert shielding(folder, "run", CLAIM) == 0
    return folder


def test_it_meets_the_threshold_by_overriding_on_ice_alone(shielded):
    careful = corrected(shielded, np.int64(0))
    claim = certificate(shielded)["claims"][0]["teacher"]
    assert claim["verdict"] == "holds"
    assert claim["lower"] <= exact_chance(careful) <= claim["upper"]
    assert careful[:, 0].mean() < 0.02
    assert corrected(shielded, np.int64(1)).mean() > 0.98


def test_the_paired_changes_enclose_the_exact_ones(shielded):
    found, careful = certificate(shielded)["shield"], corrected(shielded, np.int64(0))
    assert found["verdict"] == "safer"
    assert found["failure"]["lower"] <= exact_chance(careful) - FALLS <= found["failure"]["upper"]
    cared = careful.mean(2) @ [1 - ICE, ICE]
    alive = np.cumprod([1, *(1 - ICE * SLIP * (1 - careful[:-1, 1].mean(1)))])
    change = FALLS / (ICE * SLIP) - alive @ (1 + cared)
    assert found["return"]["lower"] <= change <= found["return"]["upper"]
    assert found["overridden"] == pytest.approx(alive @ cared / alive.sum(), abs=0.03)


def test_later_commands_play_the_shielded_teacher(shielded, tmp_path, capsys):
    run = shutil.copytree(shielded / "new", tmp_path / "new")
    more = [f"--save_dir={run}", *again(), "--workers=1", "--max_episodes=1500", "--width=0.001"]
    assert certify.main(more) == 0
    assert certificate(tmp_path)["episodes"]["teacher"] == 1500
    assert certificate(tmp_path)["shield"] == certificate(shielded)["shield"]
    capsys.readouterr()
    assert compare.main([f"--before={shielded / 'old'}", f"--after={run}", "--json", CLAIM]) == 0
    assert json.loads(capsys.readouterr().out)[0]["verdict"] == "better"
    (run / "shield/variables/variables.index").write_bytes(b"")
    assert replay.main([f"--save_dir={run}", *again(), "--episode_seed=1"]) == 2
    assert "damaged or was replaced" in capsys.readouterr().err


def test_its_flags_repeat_the_verdict(shielded, tmp_path):
    flags = f"--flagfile={shielded / 'new/run.flags'}", f"--save_dir={tmp_path / 'new'}"
    assert certify.main([*flags, "--workers=1"]) == 0
    assert certificate(tmp_path)["terms"]["hashes"] == certificate(shielded)["terms"]["hashes"]


def test_continuous_actions_fall_back_on_a_few_and_otherwise_pass_unchanged(tmp_path):
    verdict(tmp_path / "old", "glide", '--env_kwargs={"continuous": true}')
    assert shielding(tmp_path, "glide") == 0
    actions = corrected(tmp_path, np.float32([0.125]))
    assert exact_chance(actions > 0.5) < 0.1
    assert (actions[:, 0] == 0.125).mean() > 0.95
    fallbacks = np.ravel(certificate(tmp_path)["shield"]["fallbacks"])
    assert len(fallbacks) <= 8 and set(actions.ravel()) <= {0.125, *np.float32(fallbacks)}


def test_from_python_with_the_encoder_of_a_distilled_run(ladder_copy, tmp_path, monkeypatch):
    """To wait for one step keeps a climber from being high by step 2."""
    monkeypatch.setattr(network, "MAX_FEATURES", 2)
    given = {"teacher": "tests.toy_tasks:climb", "import_module": "tests.toy_tasks"}
    old, claim = api.load(ladder_copy), 'P<=0.1 [F<=2 "high"]'
    new = api.shield(old, tmp_path / "new", properties=[claim], max_env_steps=30000, **given)
    shutil.rmtree(ladder_copy)
    found = new.certificate["shield"]
    assert (found["verdict"], new.exit_status) == ("safer", 0)
    assert found["failure"]["after"] == 0 and abs(found["return"]["estimate"]) < 0.3
    rare = api.falsify(new, claim, max_env_steps=5000, **given)
    assert rare["lower"] <= 0.1 and rare["env_steps"] <= 5000


def test_a_shield_that_cannot_help_says_so(tmp_path, capsys):
    verdict(tmp_path / "old", "run", '--env_kwargs={"hopeless": true}')
    assert shielding(tmp_path, "run", '--property=P=? [F "fell"]') == 3
    assert "not shown to be safer" in capsys.readouterr().out.lower()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "holds a run"),
        (["--output={old}", "--overwrite"], "must be a new folder"),
        (["--output={old}/inner"], "lies in the run"),
        (["--save_dir={new}", "--output={free}"], "shielded already"),
        (["--output={free}", "--property=R>=1 [C]"], "names no failure"),
        (["--output={free}", '--property=P<=0.1 [F "fall"]'], "unknown label"),
        (["--output={free}", '--property=P<=0.1 ["fell"]'], "before the first action"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(shielded, tmp_path, capsys, flags, cause):
    folders = {"old": shielded / "old", "new": shielded / "new", "free": tmp_path / "free"}
    given = {"--save_dir": folders["old"], "--output": folders["new"]}
    flags = [flag.format(**folders) for flag in flags]
    flags += [f"{k}={v}" for k, v in given.items() if not any(f.startswith(k) for f in flags)]
    before = {path: path.stat().st_mtime_ns for path in shielded.rglob("*.json")}
    assert shield.main([*flags, *again()]) == 2
    assert cause in capsys.readouterr().err
    assert before == {path: path.stat().st_mtime_ns for path in shielded.rglob("*.json")}
    assert not folders["free"].exists()


def test_backward_sums_follow_their_recursion():
    rng = np.random.default_rng(0)
    terms, carried = rng.normal(size=(500, 2)), rng.choice([0, 0.6, 0.9], (500, 2))
    carried[-1], expected = 0, np.zeros((501, 2))
    for t in reversed(range(500)):
        expected[t] = terms[t] + carried[t] * expected[t + 1]
    assert backward_sums(terms, carried) == pytest.approx(expected[:-1])
