import inspect
import subprocess
import sys
from pathlib import Path

import gym
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents.sac import sac_agent
from tf_agents.trajectories import time_step

from policies.loading import TEACHERS
from policies.spaces.actions import ActionLayout
from policies.spaces.observations import ObservationLayout
from policies.spaces.policy import Context
from reinforcement_learning import rollout, train_teacher
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.rollout import Transitions
from reinforcement_learning.settings import EnvSettings
from reinforcement_learning.teaching import loop
from reinforcement_learning.teaching.agents import optimizer
from reinforcement_learning.teaching.experience import Experience, ExtendedEpsilonGreedy, n_step
from reinforcement_learning.teaching.networks import Features, from_unit, to_unit
from reinforcement_learning.teaching.settings import TeacherSettings, parse
from wae_support import command
from wae_support.errors import InputError
from wae_support.presets import FOLDER


class Aim(gym.Env):
    """The best action is the target, which lies far from 0, as do the rewards."""

    observation_space = gym.spaces.Dict(target=gym.spaces.Box(100, 110, (1,), np.float64))
    action_space = gym.spaces.Box(95, 115, (1,), np.float64)

    def reset(self, seed=None):
        self.target = np.random.default_rng(seed).uniform(100, 110, 1)
        return {"target": self.target}

    def step(self, action):
        return {"target": self.target}, -1000 * float(abs(action - self.target)[0]), True, {}


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["train_teacher", *map(str, arguments)])
    monkeypatch.setenv("XLA_FLAGS", "")
    return train_teacher.main()


def test_n_step_stops_at_termination_but_bootstraps_where_the_data_ends():
    seed, step = np.array([7, 5, 7, 5, 7, 5, 7]), np.array([0, 3, 1, 4, 2, 5, 3])
    place = 10 * seed + step
    steps = Transitions(
        *[np.zeros(7)] * len(Transitions._fields),
    )._replace(
        rows=np.arange(80)[:, None],
        source=place,
        target=place + 1,
        reward=np.array([8.0, 1, 16, 2, 32, 4, 64]),
        terminated=place == 55,
        seed=seed,
        step=step,
    )
    rows = n_step(steps, 3, 0.5)
    assert rows.observation.ravel().tolist() == [53, 54, 55, 70, 71, 72, 73]
    assert rows.reward.tolist() == [3, 4, 4, 24, 48, 64, 64]
    assert rows.discount.tolist() == [0, 0, 0, 1 / 8, 1 / 8, 1 / 4, 1 / 2]
    assert rows.next_observation.ravel().tolist() == [56, 56, 56, 73, 74, 74, 74]


@pytest.mark.parametrize("epsilon", [0, 0.2, 1])
def test_random_actions_are_repeated_for_a_share_epsilon_of_steps(epsilon):
    rng = np.random.default_rng(0)
    exploration = ExtendedEpsilonGreedy(ActionLayout(gym.spaces.Discrete(3)), 100, rng)
    policy = exploration.around(lambda rows, _: np.full(len(rows), -1), epsilon)
    contexts = (Context(np.arange(100), np.full(100, t), rng.random(100)) for t in range(2000))
    actions = np.array([policy(np.zeros((100, 1)), context) for context in contexts])
    assert (actions >= 0).mean() == pytest.approx(epsilon, abs=0.02)
    assert (actions[1:] == actions[:-1]).mean() > 0.9


def test_unit_actions_span_the_bounds():
    layout = ActionLayout(gym.spaces.Box(np.float32([[0], [-4]]), np.float32([[2], [-2]])))
    actions = np.float32([[[0], [-2]], [[1.5], [-3]]])
    assert to_unit(actions, layout).tolist() == [[-1, 1], [0.5, 0]]
    np.testing.assert_array_equal(from_unit(to_unit(actions, layout), layout), actions)


@pytest.mark.parametrize("dtype", [np.int8, np.float64])
def test_unit_actions_come_back_in_the_type_of_their_space(dtype):
    layout = ActionLayout(gym.spaces.Box(-100, 100, (1,), dtype))
    actions = np.array([[-100], [50], [100]], dtype)
    assert to_unit(actions, layout).tolist() == [[-1], [0.5], [1]]
    back = from_unit(to_unit(actions, layout), layout).numpy()
    assert back.dtype == dtype and back.tolist() == actions.tolist()


def test_features_standardise_numbers_and_leave_one_hot_columns():
    space = gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.Box(0, 99, (1,))])
    features = Features(ObservationLayout(space), np.float32([[0, 10], [1, 30]]))
    assert features(tf.constant([[2.0, 40]])).numpy().tolist() == [[0, 0, 1, 2]]


def test_dqn_solves_a_maze_and_its_flagfile_makes_the_same_teacher(tmp_path, monkeypatch, capsys):
    maze = [
        "--env_name=FrozenLake-v1",
        '--env_kwargs={"is_slippery": false, "desc": ["SHG", "FFF"]}',
    ]
    maze.append("--max_episode_steps=10")
    first, second = tmp_path / "new" / "first", tmp_path / "second"
    assert (
        run(
            monkeypatch,
            *maze,
            "--max_steps=4000",
            "--num_envs=8",
            "--discount=0.9",
            f"--save_dir={first}",
        )
        == 0
    )
    assert "Mean return 1 ± 0 over 100 fresh episodes" in capsys.readouterr().out
    policy = tf.saved_model.load(str(first))
    path = time_step.restart(tf.constant([0, 3, 4, 5], tf.int64), batch_size=4)
    assert policy.action(path).action.numpy().tolist() == [1, 2, 2, 3]  # down, right, up

    assert run(monkeypatch, f"--flagfile={first / 'teacher.flags'}", f"--save_dir={second}") == 0
    again = tf.saved_model.load(str(second))
    for ours, theirs in zip(policy.model_variables, again.model_variables, strict=True):
        np.testing.assert_array_equal(ours, theirs)

    assert run(monkeypatch, *maze, f"--save_dir={first}") == 2
    assert "already exists" in capsys.readouterr().err
    assert (first / "saved_model.pb").exists()


def test_sac_finds_the_known_best_action_whatever_the_units():
    env = EnvSettings(factory=Aim, max_episode_steps=5)
    settings = TeacherSettings(env=env, max_steps=3000, updates_per_step=1, batch_size=32)
    teacher, evaluation = loop.train(EnvPool(env), settings, lambda _: None)
    targets = np.float32([[101], [105], [109]])
    np.testing.assert_allclose(teacher(tf.constant(targets)), targets, atol=0.4)
    assert evaluation.returns.mean() > -400


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "--env_name"),
        (["--env_name=CartPol-v0"], "nearest: CartPole-v0"),
        (["--env_name=CartPole-v0", "--algorithm=sac"], "use --algorithm=dqn"),
        (["--env_name=Pendulum-v1", "--algorithm=dqn"], "use --algorithm=sac"),
        (["--env_name=Pendulum-v1", "--reward_range=1,0"], "the lower first"),
        (["--env_name=CartPole-v1", "--vectorized"], "with --vectorized"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert run(monkeypatch, *arguments) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_sac_calls_the_private_method_that_seeds_its_draws():
    assert "self._actions_and_log_probs(" in inspect.getsource(sac_agent.SacAgent.actor_loss)
    assert "self._actor_network = " in inspect.getsource(sac_agent.SacAgent.__init__)


def test_the_posters_flags_leave_none_of_our_heuristics(monkeypatch):
    flags = ["--env_name=SparseCartPole-v0", "--max_steps=400", "--batch_size=8"]
    flags += ["--algorithm=sac", "--validation_episodes=1", "--test_episodes=2"]
    settings = parse([f"--flagfile={FOLDER / 'teachers/poster.flags'}", *flags])
    played, bursts = [], []

    def stream(*arguments):
        played.append(real_stream(*arguments))
        return played[-1]

    def no_updates(update, variables):
        return lambda batches, _: bursts.append((update, batches)) or {}

    real_stream = rollout.stream
    monkeypatch.setattr(rollout, "stream", stream)
    monkeypatch.setattr(loop, "UpdateLoop", no_updates)
    loop.train(EnvPool(settings.env), settings, lambda _: None)
    actions = np.concatenate([steps.action for steps in played])
    assert len(np.unique(actions)) == len(actions) == 400
    update, batches = bursts[-1]
    assert batches.reward.shape == (10, 8) and set(batches.discount.flat) <= {0, np.float32(0.99)}
    rows = batches.observation[0]
    np.testing.assert_array_equal(update.teacher.features(rows), rows)
    update(Experience(*(tf.constant(column[0]) for column in batches)), tf.constant(10_000))
    newest = update.behaviour.body.variables
    for ours, theirs in zip(update.teacher.body.variables, newest, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-7)
    assert optimizer(settings).learning_rate(400).numpy() == pytest.approx(1e-3)


def test_sac_refuses_unbounded_actions():
    with pytest.raises(InputError, match="finite bounds"):
        loop.choose_algorithm("auto", ActionLayout(gym.spaces.Box(-np.inf, 1, (2,))))


@pytest.mark.parametrize(
    "flagfile", sorted(TEACHERS.glob("*/teacher.flags")), ids=lambda f: f.parent.name
)
def test_shipped_flagfiles_parse(flagfile):
    settings = command.parse(TeacherSettings, [f"--flagfile={flagfile}"])
    assert settings.env.env_name == flagfile.parent.name


def test_help_loads_no_tensorflow():
    module = ["-X", "importtime", "-m", "reinforcement_learning.train_teacher", "--help"]
    done = subprocess.run(
        [sys.executable, *module], capture_output=True, text=True, cwd=Path(__file__).parents[2]
    )
    assert "--algorithm" in done.stdout and "tensorflow" not in done.stderr
