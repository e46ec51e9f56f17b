"""No command replaces or deletes a file that it did not write."""

import shutil

import pytest

from tests.kiln_tasks import flags
from wae_mdp import api, certify, sweep, train
from wae_support.files import remove


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("main", [train.main, certify.main])
@pytest.mark.parametrize("more", [[], ["--overwrite"]])
def test_a_project_that_looks_like_a_run_is_left_alone(main, more, tmp_path, capsys):
    for name in ("policy/saved_model.pb", "model/notes.txt"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("mine")
    (tmp_path / "run.flags").write_text("\n".join(flags()))
    before = snapshot(tmp_path)
    assert main([f"--flagfile={tmp_path / 'run.flags'}", f"--save_dir={tmp_path}", *more]) == 2
    assert "not a run's" in capsys.readouterr().err and snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "name",
    [
        "model/notes.txt",
        "policy/saved_model.pb",
        "monitor/notes.txt",
        "episodes/teacher/notes.npz",
        "logs/.hidden",
        "teacher/mine.onnx",
        "run.flags",
        "report.html",
    ],
)
def test_overwrite_refuses_to_delete_what_the_user_put_in_a_run(ladder_copy, name, capsys):
    (ladder_copy / name).parent.mkdir(exist_ok=True)
    (ladder_copy / name).write_text("# mine")
    before = snapshot(ladder_copy)
    assert train.main([*flags(), f"--save_dir={ladder_copy}", "--overwrite"]) == 2
    assert name.partition("/")[0] in capsys.readouterr().err and snapshot(ladder_copy) == before


@pytest.mark.parametrize("recorded", [True, False])
def test_overwrite_replaces_the_run_and_keeps_the_files_beside_it(ladder_copy, recorded):
    (ladder_copy / "notes.txt").write_text("mine")
    if not recorded:  # as in format 1
        for entry in "teacher_model", "monitor", "states.npz":
            remove(ladder_copy / entry)
        (ladder_copy / "contents.json").unlink()
    assert certify.main([*flags(), f"--save_dir={ladder_copy}", "--overwrite"]) == 1
    assert api.load(ladder_copy).certificate["environment"]["name"] == "Kiln-v0"
    assert (ladder_copy / "notes.txt").read_text() == "mine" and not (
        ladder_copy / "model"
    ).exists()


def test_a_sweep_does_not_take_another_programs_sweep_for_its_own(tmp_path):
    (tmp_path / "runs").mkdir()
    for name in ("sweep.json", "runs/0000.json", "trials.csv"):
        (tmp_path / name).write_text("{}")
    before = snapshot(tmp_path)
    assert sweep.main([*flags(), f"--save_dir={tmp_path}"]) == 2 and snapshot(tmp_path) == before


def test_a_run_is_not_made_inside_its_teacher(ladder_run, tmp_path):
    teacher = shutil.copytree(ladder_run / "policy", tmp_path / "teacher")
    assert train.main([*flags(), f"--policy_path={teacher}", f"--save_dir={teacher / 'run'}"]) == 2
    assert not (teacher / "run").exists()
