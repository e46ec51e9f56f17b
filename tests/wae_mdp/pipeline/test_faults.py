import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests import toy_tasks
from tests.toy_tasks import LADDER, QUICK
from wae_mdp import api, train
from wae_mdp.certification import held_out
from wae_support.files import read_arrays

ROOT = Path(__file__).parents[3]


def assert_same_run(run, unbroken):
    def facts(folder):
        text = json.dumps(api.load(folder).certificate).replace(str(folder), "")
        found = json.loads(text)
        del found["monitor"]["sha256"]  # TensorFlow numbers the functions that a process traces
        return [found[key] for key in ("claims", "quantities", "model", "monitor", "rules")]

    assert facts(run) == facts(unbroken)
    ours, theirs = (read_arrays(folder / "checkpoint.npz") for folder in (run, unbroken))
    assert all(np.array_equal(ours[key], theirs[key]) for key in theirs if key != "facts")


def test_a_run_ends_like_an_unbroken_one_after_a_kill_a_full_disk_and_ctrl_c(
    ladder_run, tmp_path, monkeypatch, capsys
):
    flags = [*LADDER, f"--save_dir={tmp_path}"]
    process = subprocess.Popen(
        [sys.executable, "train.py", *flags], cwd=ROOT, stderr=subprocess.DEVNULL
    )
    path = tmp_path / "checkpoint.npz"
    while not (path.exists() and json.loads(read_arrays(path)["facts"].item())["step"]):
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL

    def fill_the_disk(file, *_, **__):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np.lib.format, "write_array", fill_the_disk)
        assert train.main(flags) == 4
    assert "No space left" in capsys.readouterr().err.splitlines()[-1]

    def interrupt_the_second_policy(player, batch, *arguments, play=held_out.Player.play):
        if batch.policy == "latent":
            raise KeyboardInterrupt
        return play(player, batch, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(held_out.Player, "play", interrupt_the_second_policy)
        assert train.main(flags) == 130
    assert not (tmp_path / "certificate.json").exists()
    assert train.main(flags) == 1
    assert_same_run(tmp_path, ladder_run)


def test_an_environment_that_fails_later_keeps_the_checkpoint(tmp_path, monkeypatch, capsys):
    def step(env, action, sound=toy_tasks.Ladder.step):
        env.fault = "raises" if (tmp_path / "checkpoint.npz").exists() else None
        return sound(env, action)

    monkeypatch.setattr(toy_tasks.Ladder, "step", step)
    assert train.main([*LADDER, f"--save_dir={tmp_path}"]) == 4
    assert "of the episode with seed" in capsys.readouterr().err.splitlines()[-1]
    assert read_arrays(tmp_path / "checkpoint.npz")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--env_name=CartPole-v9"], "nearest: CartPole-v"),
        (["--env_name=CartPole-v0", '--property=P=? [F "unsafe_angel"]'], "unsafe_angle"),
        (["--env_name=CartPole-v0", "--label=reset: obs[0] > 0"], "built in"),
        (
            ["--env_name=CartPole-v0", "--latent_size=17", "--transitions=network"],
            "at most 16 bits",
        ),
        ([*QUICK, "--env_name=Ladder-v0"], "train_teacher --env_name=Ladder-v0 --import_module="),
        ([*LADDER, '--env_kwargs={"slip": 0}'], "64 different seeds all give one trace"),
        ([*LADDER, '--env_kwargs={"fault": "unseeded"}'], "does not replay"),
        ([*LADDER, '--label=fell: info["events"] == "fall"'], 'appears; nearest: info["event"]'),
        ([*LADDER, "--reward_range=-1,0"], "outside --reward_range"),
    ],
)
def test_bad_input_is_refused_before_training(flags, message, tmp_path, capsys):
    assert train.main([*flags, f"--save_dir={tmp_path}"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "logs").exists()


def test_a_command_that_was_refused_can_be_corrected_in_the_same_folder(tmp_path, capsys):
    for kwargs in ('{"slip": 0}', '{"fault": "unseeded"}'):
        assert train.main([*LADDER, f"--env_kwargs={kwargs}", f"--save_dir={tmp_path}"]) == 2
        assert "cannot certify" in capsys.readouterr().err
