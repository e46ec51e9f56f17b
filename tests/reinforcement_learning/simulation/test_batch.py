"""Simulators and teachers give the same episodes and faults here and in the user's interpreter."""

import contextlib
import json
import os
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from policies.loading import load_teacher
from policies.spaces.actions import ActionLayout
from policies.spaces.observations import ObservationLayout
from policies.spaces.policy import Context
from reinforcement_learning import rollout
from reinforcement_learning.labelling.labels import Labels
from reinforcement_learning.settings import EnvSettings
from reinforcement_learning.simulation.vector_pool import make_pool
from reinforcement_learning.tasks.teachers import teacher_for
from tests import guest_tasks
from wae_support.errors import InputError, RunError
from wae_support.processes import hangs
from wae_support.processes.settings import HostSettings

# Another Python with numpy and gymnasium may be named, such as 3.9 with numpy 2.
PYTHONS = [sys.executable, *filter(None, os.getenv("WAE_MDP_TEST_PYTHON", "").split(os.pathsep))]
HOSTS = pytest.mark.parametrize("python", [None, sys.executable], ids=["here", "there"])
AGROUND = {
    "by_value": 'info["event"] == "aground"',
    "by_name": 'info["hull"]["event"] == "Event.AGROUND"',
    "number": 'info["level"] > 3',
    "field": 'info["hull"]["breached"]',
    "own_class": 'info["ledger"]["damage"] > 0.05',
    "exact": 'info["fix"]["east"] % 2 == 1 and max(info["fix"]["north"][1:]) == 1',
    "nested": 'info["deck"]["wet"] and info["deck"]["word"] == "aground"',
}


@pytest.fixture(autouse=True)
def _in_the_repository(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[3])


@contextlib.contextmanager
def opened(name, python, module="tests.guest_tasks", seconds=None, kwargs=None, **more):
    host, arguments = HostSettings(python, seconds), json.dumps(kwargs or {})
    settings = EnvSettings(f"{module}:{name}-v0", "gymnasium", arguments, host=host, **more)
    with contextlib.closing(make_pool(settings)) as pool:
        yield pool


def numbers(episodes):
    steps = episodes.steps
    columns = episodes.observations(), episodes.labels(), steps.action, steps.reward, steps.checksum
    return [column.tolist() for column in columns]


@pytest.mark.parametrize("python", PYTHONS)
def test_episodes_labels_and_teachers_are_the_same_there(python):
    def play(python):
        with opened("Logged", python, num_envs=9) as pool:
            pool.labels = Labels(AGROUND, pool.observations)
            gambler, pilot = (
                teacher_for(pool, f"tests.guest_tasks:{x}") for x in ("gambler", "Pilot")
            )
            played = [rollout.play(pool, teacher, np.arange(60)) for teacher in (gambler, pilot)]
            taught = rollout.relabel(pilot, played[1].steps)
            assert taught.any() and taught.tolist() == played[1].steps.action.tolist()
            for episodes in played:
                assert 0 < episodes.terminated.sum() < 60
                assert (episodes.steps.next_labels == episodes.steps.terminated[:, None]).all()
            return list(map(numbers, played))

    assert play(python) == play(None)


def test_a_function_of_our_own_process_reads_the_info_from_there():
    with opened("Logged", sys.executable) as pool:
        teacher = teacher_for(pool, lambda _, info: int(info["ahead"].name == "AGROUND"))
        episodes = rollout.play(pool, teacher, np.arange(40))
    assert set(episodes.lengths) == {1, guest_tasks.LIMIT}


@pytest.mark.parametrize("python", PYTHONS)
def test_a_batched_simulator_is_the_same_there(python):
    def play(python):
        with opened("Kiln", python, "tests.kiln_tasks", vectorized=True) as pool:
            pool.labels = Labels({"cracked": 'info.get("cracked", 0)'}, pool.observations)
            teacher = teacher_for(pool, "tests.kiln_tasks:vent_when_hot")
            return numbers(rollout.play(pool, teacher, np.arange(50)))

    assert play(python) == play(None)


def test_printing_reading_and_forking_there_break_nothing(capfd):
    with opened("Noisy", sys.executable) as noisy, opened("Tide", None) as plain:
        there, here = (rollout.play(p, rollout.uniform(p), np.arange(4)) for p in (noisy, plain))
    out, err = capfd.readouterr()
    assert numbers(there) == numbers(here)
    assert not out and "from Python" in err and "from C" in err


@pytest.mark.parametrize(
    ("python", "where", "how", "message"),
    [
        (None, "step", "calls exit", r"step 3 .* seed 77, the environment called exit\(0\)"),
        (None, "reset", "hangs", "step 0 .* seed 77, the environment did not return"),
        (sys.executable, "step", "raises", "step 3 .* seed 77, .* ValueError: the rudder broke"),
        (sys.executable, "step", "exits", "step 3 .* seed 77, .* ended its process with status 0"),
        (sys.executable, "reset", "segfaults", "step 0 .* seed 77, .* died of signal 11"),
    ],
)
def test_a_fault_names_its_own_episode_among_many(python, where, how, message, monkeypatch):
    monkeypatch.setattr(hangs, "HANG_SECONDS", 0.2 if how == "hangs" else 60)
    with (
        opened("Troubled", python, kwargs={"where": where, "how": how}) as pool,
        pytest.raises(RunError, match=message),
    ):
        rollout.play(pool, lambda rows, _: np.zeros(len(rows)), np.arange(70, 80))


def test_a_teacher_that_dies_there_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("TROUBLE", str(tmp_path / "trouble"))
    with opened("Tide", sys.executable) as pool:
        teacher = teacher_for(pool, "tests.guest_tasks:straight")
        (tmp_path / "trouble").write_text("teacher:segfaults")
        with pytest.raises(RunError, match="step 0 .* seed 5, the teacher died of signal 11"):
            rollout.play(pool, teacher, np.array([5, 6]))


def test_a_virtual_environment_keeps_its_own_packages_and_gets_none_of_ours(tmp_path, monkeypatch):
    venv.create(tmp_path / "venv", symlinks=True)
    python, ours = tmp_path / "venv/bin/python", Path(sysconfig.get_path("purelib"))
    with pytest.raises(InputError, match="cannot import numpy"), opened("Tide", str(python)):
        pass
    (theirs,) = (tmp_path / "venv").glob("lib/*/site-packages")
    for name in ("numpy*", "gymnasium", "cloudpickle", "typing_extensions.py", "farama_not*"):
        for package in ours.glob(name):
            (theirs / package.name).symlink_to(package)
    (theirs / "policies.py").write_text(
        "import importlib.util, os\n"
        "print('imported')\n"
        "assert not importlib.util.find_spec('tensorflow') and 'XLA_FLAGS' not in os.environ\n"
        "assert 'TF_USE_LEGACY_KERAS' not in os.environ\n"
        "def port(observation): return 1\n"
    )
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(ours), str(Path(guest_tasks.__file__).parent)])
    )
    monkeypatch.chdir(tmp_path)
    with opened("Tide", "venv", "guest_tasks") as pool:
        episodes = rollout.play(pool, teacher_for(pool, "policies:port"), np.arange(3))
    assert episodes.lengths.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("python", "message"), [("no/such/python", "is no program"), ("true", "is no working Python")]
)
def test_what_is_no_python_is_refused(python, message):
    with pytest.raises(InputError, match=message), opened("Tide", python):
        pass


def test_an_environment_names_its_module_in_every_command():
    settings = EnvSettings("a.b:A-v0,c:B-v0,C-v0", import_modules=("c",))
    assert (settings.env_name, settings.import_modules) == ("A-v0,B-v0,C-v0", ("c", "a.b"))


def test_a_bare_zero_stands_for_every_lever_and_no_other_number_does():
    layout = ObservationLayout(spaces.Discrete(2))
    levers, context = ActionLayout(spaces.MultiDiscrete([2, 3])), Context(*np.zeros((3, 2), int))
    teacher = load_teacher(lambda seen: [1, 2] if seen else 0, layout, levers)
    assert teacher(np.float32([[0], [1]]), context).tolist() == [[0, 0], [1, 2]]
    with pytest.raises(InputError, match="the environment takes shape"):
        load_teacher(lambda _: 1, layout, levers)
