"""WAE_MDP_TEST_PYTHON names a Python with torch, stable-baselines3, sb3-contrib and gymnasium."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from policies.formats.teacher_files import files_digest, teacher_files
from policies.loading import load_teacher
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.rollout import play
from reinforcement_learning.settings import EnvSettings
from reinforcement_learning.simulation.batch import Simulators
from wae_mdp.storage.run_folder import keep_teacher
from wae_support.errors import InputError
from wae_support.processes.interpreter import Interpreter

PYTHON = os.environ.get("WAE_MDP_TEST_PYTHON")
ROOT, TASKS = Path(__file__).parents[3], "tests.policies.formats.torch_tasks"
ALGORITHMS = ["PPO", "A2C", "TRPO", "ARS", "SAC", "TD3", "DDPG", "DQN", "TQC", "CrossQ", "QRDQN"]
SETUPS = ["lstm", "mask", "plain", "stack", "stack_first", "image", "dict", "flat", "key", "old"]
NETWORKS = ["traced.pt", "whole.pth", "fixed.pt2", "summing.pt2", "keeping.pt", "keyed.pt"]

pytestmark = pytest.mark.skipif(not PYTHON, reason="needs WAE_MDP_TEST_PYTHON")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    command = [PYTHON, "-W", "ignore", "-m", "tests.policies.formats.torch_makers", folder]
    subprocess.run(command, cwd=ROOT, check=True)
    return folder


@pytest.fixture(scope="module")
def load():
    """The teachers share one interpreter, which imports PyTorch once."""
    with contextlib.chdir(ROOT):
        host = Interpreter(PYTHON)

    def loaded(path, task="VectorForce-v0"):
        settings = EnvSettings(task, "gymnasium", import_modules=(TASKS,), num_envs=4)
        pool, env = EnvPool(settings), host.create(Simulators, settings).environment()
        teacher = load_teacher(path, pool.observations, pool.actions, host=host, env=env)
        if teacher.uses_mask:
            pool.use_masks()
        return pool, teacher

    yield loaded
    host.close()


def copy_of(made, name, tmp_path):
    return Path(shutil.copytree(made / name, tmp_path / name))


def assert_plays_as(made, name, pool, teacher):
    """Six episodes of unlike lengths in four slots. A reward is the sum of the action."""
    expected = json.loads((made / "played.json").read_text())[name]["episodes"]
    episodes = play(pool, teacher, np.arange(len(expected)))
    assert episodes.lengths.tolist() == list(map(len, expected))
    assert np.ptp(rewards := np.concatenate(expected)) > 0
    np.testing.assert_allclose(episodes.steps.reward, rewards, atol=1e-4 * np.ptp(rewards))


@pytest.mark.parametrize(
    "name",
    [
        *(f"{folder}/agent.zip" for folder in ALGORITHMS + SETUPS),
        *("zoo/Task-v0.zip", "zoo/best_model.zip", *NETWORKS),
    ],
)
def test_the_runs_copy_acts_as_in_its_own_library(made, load, tmp_path, name):
    keep_teacher(tmp_path / "copy", made / name, teacher_files(made / name))
    copy = tmp_path / "copy" / Path(name).name
    assert files_digest(copy) == files_digest(made / name)
    pool, teacher = load(copy, json.loads((made / "played.json").read_text())[name]["task"])
    assert_plays_as(made, name, pool, teacher)
    if (algorithm := Path(name).parent.name) in ALGORITHMS:  # DDPG is a setting of TD3
        assert teacher.summary.split()[0] == algorithm.replace("DDPG", "TD3")


@pytest.mark.parametrize("name", ["PPO", "SAC", "lstm"])
def test_an_agent_without_its_normalisation_is_refused(made, load, tmp_path, name):
    folder = copy_of(made, name, tmp_path)
    (folder / "vec_normalize.pkl").unlink()
    with pytest.raises(InputError, match="trained with VecNormalize.*agent_vecnormalize.pkl"):
        load(folder / "agent.zip")
    (folder / "agent").mkdir()
    (folder / "agent/config.yml").write_text("normalize: false")
    assert "VecNormalize" not in load(folder / "agent.zip")[1].summary


def test_each_agent_in_a_folder_gets_its_own_normalisation(made, load, tmp_path):
    folder = copy_of(made, "checkpoints", tmp_path)
    assert [file.name for file in teacher_files(folder / "rl_model_8_steps.zip")] == [
        "rl_model_8_steps.zip",
        "rl_model_vecnormalize_8_steps.pkl",
    ]
    shutil.copy(made / "PPO/agent.zip", folder / "final.zip")
    shutil.copy(made / "PPO/vec_normalize.pkl", folder / "stats")
    shutil.copy(made / "plain/agent.zip", folder / "plain.zip")
    assert_plays_as(made, "PPO/agent.zip", *load(folder / "final.zip"))
    assert_plays_as(made, "plain/agent.zip", *load(folder / "plain.zip"))
    shutil.copy(made / "A2C/agent.zip", folder / "other.zip")
    with pytest.raises(InputError, match="stats could belong to final.zip or to other.zip"):
        load(folder / "final.zip")
    shutil.copy(folder / "stats", folder / "more.pkl")
    with pytest.raises(InputError, match="more.pkl and stats could each be"):
        load(folder / "final.zip")


def test_the_suffix_may_be_left_out_as_in_stable_baselines3(made, load):
    assert_plays_as(made, "zoo/Task-v0.zip", *load(made / "zoo/Task-v0"))
    with pytest.raises(InputError, match="for an agent, give .*Task-v0.zip"):
        load(made / "zoo")


def test_the_layout_of_the_hub(made, load, tmp_path):
    shutil.copy(made / "zoo/Task-v0.zip", tmp_path / "ppo-Task-v0.zip")
    shutil.copy(made / "zoo/Task-v0/config.yml", tmp_path)
    shutil.copy(made / "zoo/Task-v0/vecnormalize.pkl", tmp_path / "vec_normalize.pkl")
    assert_plays_as(made, "zoo/Task-v0.zip", *load(tmp_path / "ppo-Task-v0.zip"))


@pytest.mark.parametrize("name", ["config.yml", "vecnormalize.pkl"])
def test_the_side_files_are_part_of_the_fingerprint(made, tmp_path, name):
    folder = copy_of(made, "zoo", tmp_path)
    with (folder / "Task-v0" / name).open("ab") as file:
        file.write(b"\n")
    assert files_digest(folder / "best_model.zip") != files_digest(made / "zoo/best_model.zip")


def test_a_longer_vector_is_a_stack_only_if_the_user_says_so(made, load, tmp_path):
    folder = copy_of(made, "even", tmp_path)
    with pytest.raises(InputError, match=r"shape \(9,\).*shape \(3,\).*frame_stack in .*config"):
        load(folder / "agent.zip", "EvenForce-v0")
    (folder / "agent").mkdir()
    (folder / "agent/config.yml").write_bytes(b"\xef\xbb\xbfframe_stack: 3\r\n\r\n")
    assert_plays_as(made, "even/agent.zip", *load(folder / "agent.zip", "EvenForce-v0"))


@pytest.mark.parametrize(
    "config, message",
    [
        ("env_wrapper: stable_baselines3.common.atari_wrappers.MaxAndSkipEnv", "changes step"),
        ("env_wrapper: [gymnasium.wrappers.NormalizeObservation]", "keeps state"),
        ("env_wrapper: utils.wrappers.Gone", "utils.wrappers.Gone.*register an environment"),
        ("vec_env_wrapper: stable_baselines3.common.vec_env.VecExtractDictObs", "VecExtract"),
        ("env_kwargs: {wind: 2}", """--env_kwargs='{"wind": 2}'"""),
        ("normalize: true", "trained with VecNormalize"),
        ("frame_stack: 2", r"\(6,\) after a stack of 2 frames"),
        ("frame_stack: two", "must be a positive integer"),
        ("env_wrapper: [3]", "no wrapper's name"),
        ("[", "cannot read"),
    ],
)
def test_what_a_config_asks_is_never_left_out(made, load, tmp_path, config, message):
    folder = copy_of(made, "plain", tmp_path)
    (folder / "agent").mkdir()
    (folder / "agent/config.yml").write_text(config)
    with pytest.raises(InputError, match=message) as caught:
        load(folder / "agent.zip")
    assert "\n" not in str(caught.value)


def test_a_wrapper_that_the_environment_has_is_not_applied_again(made, load):
    assert_plays_as(made, "zoo/Task-v0.zip", *load(made / "zoo/Task-v0.zip", "Wrapped-v0"))


@pytest.mark.parametrize(
    "name, task, message",
    [
        ("plain/agent.zip", "VectorChoice-v0", r"acts in Box.*takes Discrete\(4\)"),
        ("plain/agent.zip", "EvenForce-v0", "other bounds"),
        ("PPO/agent.zip", "ImageForce-v0", r"normalises observations of shape \(3,\)"),
        ("weights.pth", "VectorForce-v0", "weights without their network"),
        ("summing.pt", "VectorForce-v0", "takes obs, h.*torch.export"),
        ("traced.pt", "ImageForce-v0", r"does not take an observation of shape \(6, 7, 2\)"),
    ],
)
def test_misfits_are_refused(made, load, name, task, message):
    with pytest.raises(InputError, match=message) as caught:
        load(made / name, task)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["m.zip", "m.pt", "m.pt2"])
def test_files_that_are_no_teacher(load, tmp_path, name):
    (tmp_path / name).write_bytes(b"not a model")
    with pytest.raises(InputError, match="cannot load"):
        load(tmp_path / name)


def test_an_interpreter_without_pytorch_is_named(made, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    pool = EnvPool(EnvSettings("CartPole-v0"))
    with pytest.raises(InputError, match="needs torch, which .*python.* lacks; give --python"):
        load_teacher(made / "traced.pt", pool.observations, pool.actions)


def test_a_random_network_draws_from_the_episode(made, load):
    pool, teacher = load(made / "noisy.pt")
    together, alone = (play(pool, teacher, np.array(seeds)) for seeds in ([1, 2, 3], [3]))
    assert len(np.unique(together.steps.reward)) == together.lengths.sum()
    np.testing.assert_array_equal(together.steps.reward[together.starts[2] :], alone.steps.reward)
