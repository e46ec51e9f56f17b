"""What the commands read, and which files they may replace."""

from pathlib import Path

import pytest

from verification import export
from verification.sources import check_output, load_input
from wae_support import command
from wae_support.errors import InputError

MODEL = "@type: DTMC\n@nr_states\n1\n@model\nstate 0 init a\naction 0\n0 : 1\n"
ASKED = '--property=P=? [F "a"]'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.drn").write_text(MODEL)


def run(*flags):
    return command.run("", export.Settings, export.run, ["--model=m.drn", *flags])


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_every_property_file_is_read():
    Path("1.props").write_text('P<=0.1 [F "a"]')
    Path("2.props").write_text('P<=0.2 [F "a"]')
    found = load_input("m.drn", ['P<=0 [F "a"]'], ["1.props", "2.props"]).properties
    assert [prop.threshold.bound for prop in found] == [0, 0.1, 0.2]


@pytest.mark.parametrize(("output", "mine"), [("o.drn", "o.props"), ("o.tra", "o.lab")])
def test_overwrite_spares_a_file_that_the_user_did_not_name(output, mine):
    Path(mine).write_text("mine")
    before = contents()
    assert run(ASKED, f"--output={output}", "--overwrite") == 2
    assert contents() == before


def test_overwrite_replaces_an_earlier_export_unless_it_was_edited():
    assert run(ASKED, "--output=o.drn") == 0
    assert run(ASKED, "--output=o.drn") == 2
    assert run('--property=P=? [F<=7 "a"]', "--output=o.drn", "--overwrite") == 0
    assert "<=7" in Path("o.props").read_text()
    Path("o.props").write_text("edited")
    assert run(ASKED, "--output=o.drn", "--overwrite") == 2
    assert run("--output=o.drn", "--overwrite") == 0
    assert Path("o.props").read_text() == "edited"


def test_properties_of_a_replaced_model_are_not_left_beside_the_new_one():
    assert run(ASKED, "--output=o.drn") == 0
    assert run("--output=o.drn", "--overwrite") == 0
    assert set(contents()) == {Path("m.drn"), Path("o.drn")}


def test_no_input_is_written_over():
    assert run(ASKED, "--output=o.drn") == 0
    Path("link.drn").symlink_to("m.drn")
    before = contents()
    assert run("--property_file=o.props", "--output=o.drn", "--overwrite") == 2
    assert run("--output=./m.drn", "--overwrite") == 2
    assert run("--output=link.drn", "--overwrite") == 2
    assert contents() == before


def test_nothing_is_written_into_the_entries_of_a_run():
    Path("run/episodes/latent").mkdir(parents=True)
    Path("run/run.flags").touch()
    Path("link").symlink_to("run/episodes")
    for name in ("run/run.flags", "run/model", "run/episodes/latent/o.drn", "link/o.drn"):
        with pytest.raises(InputError, match="a part of the run"):
            check_output(Path(name), [], overwrite=True)
    assert run("--output=run/o.drn") == 0


def test_a_run_is_exported_without_a_librarys_noise(python, ladder_run, tmp_path):
    flags = f"--model={ladder_run}", f"--output={tmp_path / 'quiet.dot'}"
    done = python("-m", "verification.export", *flags)
    assert (done.returncode, done.stderr) == (0, "")
