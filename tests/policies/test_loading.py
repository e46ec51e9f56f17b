import dataclasses
import functools
import hashlib
import random
import runpy
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras
from gym import spaces
from tf_agents.policies import policy_saver, tf_policy
from tf_agents.trajectories import policy_step, time_step

from policies.formats.saving import save_policy
from policies.loading import fingerprint, load_teacher, shipped_teacher
from policies.networks.layers import as_module
from policies.spaces.actions import ActionLayout
from policies.spaces.observations import ObservationLayout
from policies.spaces.policy import Context
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.rollout import play
from reinforcement_learning.settings import EnvSettings
from wae_support.errors import InputError

ROOT = Path(__file__).parents[2]
BOX = ObservationLayout(spaces.Box(-9, 9, (4,)))
DICT = ObservationLayout(
    spaces.Dict(speed=spaces.Box(-9, 9, (2,)), top_speed=spaces.Box(-9, 9, (2,)))
)
THREE = ActionLayout(spaces.Discrete(3))
FORCE = ActionLayout(spaces.Box(-1, 1, (3,)))
RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(4, 3)).astype(np.float32)
ROWS = RNG.normal(size=(50, 4)).astype(np.float32)
DRAWS = RNG.random(50)
SCORES = ROWS @ WEIGHTS
BEST = SCORES.argmax(axis=1)


def at(draws):
    return Context(np.arange(len(draws)), np.zeros(len(draws), int), draws)


def act(source, observations=BOX, actions=THREE, rows=ROWS):
    return load_teacher(source, observations, actions)(rows, at(DRAWS[: len(rows)]))


def returns(source, env_name, episodes):
    pool = EnvPool(EnvSettings(env_name=env_name))
    teacher = load_teacher(source, pool.observations, pool.actions)
    return play(pool, teacher, np.arange(episodes)).returns()


def dense():
    return tf_keras.layers.Dense(3, use_bias=False, weights=[WEIGHTS])


def plain(path, function, *specs):
    module = tf.Module()
    module.call = tf.function(function, input_signature=specs)
    tf.saved_model.save(module, str(path), signatures=module.call)
    return path


def onnx_file(path, signature, body):
    parser = pytest.importorskip("onnx.parser")
    weights = ", ".join(map(repr, WEIGHTS.ravel().tolist()))
    model = parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> teacher {signature} '
        f"<float[4, 3] w = {{{weights}}}> {{ {body} }}"
    )
    path.write_bytes(model.SerializeToString())
    return path


class Sampling(tf_policy.TFPolicy):
    def __init__(self):
        super().__init__(time_step.time_step_spec(BOX.spec()), THREE.spec())

    def _distribution(self, time_step, policy_state):
        choice = tfp.distributions.Categorical(time_step.observation[:, :3], dtype=tf.int64)
        return policy_step.PolicyStep(choice, policy_state)


@pytest.mark.parametrize(
    "env_name, episodes, least",
    [
        ("CartPole-v0", 50, 200),
        ("MountainCar-v0", 100, -104),
        ("Acrobot-v1", 100, -73),
        ("Pendulum-v1", 200, -160),  # its target is -148, and this mean has an error of 6
        ("LunarLanderContinuous-v2", 50, 275),  # 282, and an error of 3
    ],
)
def test_shipped_teachers_are_good_and_small(env_name, episodes, least):
    folder = shipped_teacher(env_name)
    assert returns(folder, env_name, episodes).mean() >= least
    assert sum(file.stat().st_size for file in folder.rglob("*")) < 200_000
    assert f"--env_name={env_name}\n" in (folder / "teacher.flags").read_text()


@pytest.mark.parametrize("name", ["FrozenLake-v1", "", ".."])
def test_other_tasks_have_no_shipped_teacher(name):
    assert shipped_teacher(name) is None


@pytest.mark.parametrize("kind", ["batch1", "float64", "tf2.4"])
def test_tf_agents_models_as_users_bring_them(kind):
    folder = ROOT.parent / "shared" / "teachers" / f"cartpole-{kind}"
    if not folder.exists():
        pytest.skip("needs the shared teachers")
    assert (returns(folder, "CartPole-v0", 3) == 200).all()


def test_tf_agents_model_with_dict_observations(tmp_path):
    save_policy(tmp_path / "p", lambda rows: tf.argmax(rows @ WEIGHTS, 1), DICT, THREE)
    np.testing.assert_array_equal(act(tmp_path / "p", DICT), BEST)
    np.testing.assert_array_equal(act(tmp_path / "p" / "saved_model.pb", DICT), BEST)


def test_stochastic_tf_agents_model_draws_from_the_episode(tmp_path):
    policy_saver.PolicySaver(Sampling()).save(str(tmp_path))
    rows = np.tile(np.log([0.6, 0.3, 0.1, 1], dtype=np.float32), (2000, 1))
    draws = np.random.default_rng(1).random(2000)
    actions = load_teacher(tmp_path, BOX, THREE)(rows, at(draws))
    np.testing.assert_allclose(np.bincount(actions) / 2000, [0.6, 0.3, 0.1], atol=0.04)
    again = load_teacher(tmp_path, BOX, THREE)(rows[:50], at(draws[49::-1]))
    np.testing.assert_array_equal(again, actions[49::-1])


def test_each_random_op_of_a_model_has_its_own_replayable_noise(tmp_path):
    def noise(x):
        shape = tf.shape(x[:, 0])
        whole = tf.cast(tf.random.uniform(shape, 0, 2, tf.int32), tf.float32)
        return tf.stack([tf.random.uniform(shape), tf.random.uniform(shape), whole], 1) + (
            1e-3 * tf.random.normal([1]) * tf.random.truncated_normal([1])
        )

    path = plain(tmp_path, noise, tf.TensorSpec([None, 4]))
    actions = act(path, actions=FORCE)
    np.testing.assert_array_equal(actions, act(path, actions=FORCE))
    assert actions.std(axis=0).min() > 0.2
    assert abs(np.corrcoef(actions.T)[0, 1]) < 0.5


def test_a_state_that_episodes_would_share_or_that_has_no_next_value_is_refused(tmp_path):
    model = tf_keras.Sequential(
        [tf_keras.Input((1, 4), batch_size=1), tf_keras.layers.SimpleRNN(3, stateful=True)]
    )
    for name in ("rnn.keras", "rnn"):
        model.save(tmp_path / name)
        with pytest.raises(InputError, match="recurrent"):
            act(tmp_path / name)
    signature = "(float[B, 4] x, float[B, 3] h) => (float[B, 3] y)"
    with pytest.raises(InputError, match=r"h \(None, 3\).*\(4,\).*recurrent.*next_h"):
        act(onnx_file(tmp_path / "rnn.onnx", signature, "z = MatMul(x, w) y = Add(z, h)"))


def test_misfits_are_refused_with_both_shapes():
    with pytest.raises(InputError, match=r"\(None, 2\).*shape \(4,\)"):
        load_teacher(shipped_teacher("MountainCar-v0"), BOX, THREE)
    with pytest.raises(InputError, match="has 2 actions.*has 3 actions"):
        load_teacher(shipped_teacher("CartPole-v0"), BOX, THREE)
    with pytest.raises(InputError, match="has 2 actions.*has continuous actions"):
        load_teacher(shipped_teacher("CartPole-v0"), BOX, FORCE)
    with pytest.raises(InputError, match=r"shape \(4,\).*shape \(3,\)"):
        load_teacher(lambda observation: observation, BOX, FORCE)


@pytest.mark.parametrize("name", ["m.keras", "m.h5", "folder"])
def test_keras_models(tmp_path, name):
    model = tf_keras.Sequential([tf_keras.Input(4), tf_keras.layers.Dropout(0.9), dense()])
    model.save(tmp_path / name)
    np.testing.assert_array_equal(act(tmp_path / name), BEST)
    np.testing.assert_allclose(act(tmp_path / name, actions=FORCE), SCORES.clip(-1, 1), atol=1e-5)
    with pytest.raises(InputError, match=r"\(3,\).*\(2,\)"):
        act(tmp_path / name, actions=ActionLayout(spaces.Discrete(2)))


@pytest.mark.parametrize("as_dict", [False, True])
def test_keras_actor_critic_with_an_input_for_each_key(tmp_path, as_dict):
    inputs = {key: tf_keras.Input(2, name=f"obs_{key}") for key in ("top_speed", "speed")}
    joined = tf_keras.layers.Concatenate()([inputs["speed"], inputs["top_speed"]])
    outputs = [tf_keras.layers.Dense(1)(joined), dense()(joined)]
    tf_keras.Model(inputs if as_dict else list(inputs.values()), outputs).save(tmp_path / "m.keras")
    np.testing.assert_array_equal(act(tmp_path / "m.keras", DICT), BEST)


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_code_in_a_keras_file_is_not_run(tmp_path, capsys, name):
    layer = tf_keras.layers.Lambda(lambda x: __import__("sys").stdout.write("ran") and x)
    tf_keras.Sequential([tf_keras.Input(4), layer, dense()]).save(tmp_path / name)
    assert "ran" in capsys.readouterr().out
    with pytest.raises(InputError, match="model.export"):
        act(tmp_path / name)
    assert "ran" not in capsys.readouterr().out


@pytest.mark.parametrize("shape", [[None, 4], [1, 4], [7, 4], [4], [None, 1, 4]])
def test_plain_saved_model_with_any_batch(tmp_path, shape):
    path = plain(tmp_path, lambda x: tf.tensordot(x, WEIGHTS, 1), tf.TensorSpec(shape))
    np.testing.assert_array_equal(act(path), BEST)


def test_discrete_observations_as_integers_or_one_hot(tmp_path):
    states, rows = ObservationLayout(spaces.Discrete(4)), np.float32([[3], [0], [2], [1]])
    expected = WEIGHTS.argmax(axis=1)[[3, 0, 2, 1]]
    table = plain(tmp_path / "a", lambda s: tf.gather(WEIGHTS, s), tf.TensorSpec([None], tf.int32))
    network = plain(tmp_path / "b", lambda s: s @ WEIGHTS, tf.TensorSpec([None, 4]))
    for teacher in (table, network, lambda state: WEIGHTS[state]):
        np.testing.assert_array_equal(act(teacher, states, rows=rows), expected)


@pytest.mark.parametrize("batch", ["B", "1", "8"])
def test_onnx_with_any_batch(tmp_path, batch):
    signature = f"(float[{batch}, 4] x) => (float[{batch}, 3] y)"
    np.testing.assert_array_equal(
        act(onnx_file(tmp_path / "m.ONNX", signature, "y = MatMul(x, w)")), BEST
    )


def test_onnx_inputs_go_by_name_and_not_by_order(tmp_path):
    body = "x = Concat<axis = 1>(speed, top_speed) y = MatMul(x, w)"
    signature = "(float[B, 2] top_speed, float[B, 2] speed) => (float[B, 3] y)"
    np.testing.assert_array_equal(act(onnx_file(tmp_path / "m.onnx", signature, body), DICT), BEST)
    other = onnx_file(
        tmp_path / "o.onnx", signature.replace("top_", "a"), body.replace("top_", "a")
    )
    with pytest.raises(InputError, match=r"aspeed \(None, 2\).*top_speed \(2,\)"):
        act(other, DICT)


def test_of_two_fitting_outputs_one_must_be_named(tmp_path):
    def two(name):
        signature = f"(float[B, 4] x) => (float[B, 3] other, float[B, 3] {name})"
        return onnx_file(
            tmp_path / "m.onnx", signature, f"{name} = MatMul(x, w) other = Neg({name})"
        )

    np.testing.assert_array_equal(act(two("action")), BEST)
    with pytest.raises(InputError, match="other, y could be the action"):
        act(two("y"))


def test_the_onnx_example_balances_gymnasiums_cartpole(tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    pytest.importorskip("gymnasium")
    monkeypatch.setattr("sys.argv", ["cartpole_onnx.py", str(tmp_path / "m.onnx")])
    runpy.run_path(str(ROOT / "examples" / "cartpole_onnx.py"), run_name="__main__")
    pool = EnvPool(EnvSettings(env_name="CartPole-v1", env_suite="gymnasium"))
    teacher = load_teacher(tmp_path / "m.onnx", pool.observations, pool.actions)
    assert (play(pool, teacher, np.arange(20)).returns() == 500).all()


def test_function_in_the_current_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "my_teacher.py").write_text("def push(obs):\n    return obs['speed'][1] > 0\n")
    np.testing.assert_array_equal(act("my_teacher:push", DICT), ROWS[:, 1] > 0)
    with pytest.raises(InputError, match="nearest: push"):
        act("my_teacher:posh", DICT)
    with pytest.raises(InputError, match=r"IndexError.*shape \(4,\)"):
        act("my_teacher:push")
    before = fingerprint("my_teacher:push")
    (tmp_path / "my_teacher.py").write_text("def push(obs):\n    return 0\n")
    assert fingerprint("my_teacher:push") != before


def test_random_function_replays_and_leaves_the_generators_alone():
    def teacher(observation):
        return [random.random(), np.random.random(), 0]

    states = random.getstate(), np.random.get_state()[1].copy()
    policy = load_teacher(teacher, BOX, FORCE)
    actions = policy(ROWS, at(DRAWS))
    assert actions[:, :2].std(axis=0).min() > 0.2
    np.testing.assert_array_equal(policy(ROWS[7:9], at(DRAWS[7:9])), actions[7:9])
    assert random.getstate() == states[0] and (np.random.get_state()[1] == states[1]).all()


def test_function_may_fail_on_a_state_that_never_occurs():
    pairs = ObservationLayout(spaces.Tuple([spaces.Discrete(5), spaces.Discrete(5)]))
    assert act({(3, 4): 2}.__getitem__, pairs, rows=np.float32([[3, 4]])) == [2]


@pytest.mark.parametrize(
    "answer, actions, message",
    [
        (3, THREE, "action 3; the environment has 0 to 2"),
        (-1, THREE, "action -1"),
        (0.5, THREE, "action 0.5"),
        ([0, np.nan, 1], THREE, "NaN"),
        ([0, np.nan, 1], FORCE, "NaN"),
        ("left", THREE, "'left', which is no action"),
        (None, THREE, "None, which is no action"),
        ((np.zeros(3), None), FORCE, "no action"),
    ],
)
def test_bad_actions_are_errors(answer, actions, message):
    with pytest.raises(InputError, match=message):
        act(lambda observation: answer, actions=actions)


@pytest.mark.parametrize(
    "name, message",
    [
        ("m.npz", "a teacher is a SavedModel folder"),
        ("m.keras", "cannot load"),
        ("m.h5", "cannot load"),
        ("m.onnx", "cannot load|extra"),
        ("saved_model.pb", "cannot load"),
    ],
)
def test_files_that_are_no_teacher(tmp_path, name, message):
    with pytest.raises(InputError, match="neither a file"):
        act(tmp_path / name)
    with pytest.raises(InputError, match="no SavedModel"):
        act(tmp_path)
    (tmp_path / name).write_bytes(b"not a model")
    with pytest.raises(InputError, match=message) as caught:
        act(tmp_path / name)
    assert "\n" not in str(caught.value)


def test_fingerprint_follows_the_content_and_not_the_place(tmp_path):
    folder = shutil.copytree(shipped_teacher("CartPole-v0"), tmp_path / "moved")
    assert fingerprint(folder) == fingerprint(shipped_teacher("CartPole-v0"))
    file = folder / "variables" / "variables.index"
    file.write_bytes(b"other")
    assert fingerprint(folder) != fingerprint(shipped_teacher("CartPole-v0"))
    assert fingerprint(file) == hashlib.sha256(b"other").hexdigest()
    assert fingerprint("dataclasses:asdict") == fingerprint(functools.partial(dataclasses.asdict))
    assert fingerprint("dataclasses:asdict") != fingerprint("dataclasses:astuple")


def test_an_encoder_of_either_keras_shows_its_variables_to_a_module():
    for library in (keras, tf_keras):
        holder = tf.Module()
        holder.encoder = as_module(library.Sequential([library.layers.Dense(3)]), 4)
        assert sorted(tuple(v.shape) for v in holder.trainable_variables) == [(3,), (4, 3)]


def test_a_model_of_keras_3_is_refused_until_it_is_exported(tmp_path):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, use_bias=False)])
    model.set_weights([WEIGHTS])
    model.save(tmp_path / "m.keras")
    with pytest.raises(InputError, match=r"model\.export"):
        act(tmp_path / "m.keras")
    model.export(tmp_path / "folder", verbose=False)
    np.testing.assert_array_equal(act(tmp_path / "folder"), BEST)
