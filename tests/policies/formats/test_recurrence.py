"""Episodes that start and end at different times share batches, and must not share a state."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from gym import spaces
from tf_agents.networks import q_rnn_network
from tf_agents.policies import greedy_policy, policy_saver, q_policy, tf_policy
from tf_agents.trajectories import policy_step, time_step

from policies.loading import load_teacher
from policies.spaces.actions import ActionLayout
from policies.spaces.observations import ObservationLayout
from policies.spaces.policy import Context
from wae_support.errors import InputError

onnx = pytest.importorskip("onnx")

BOX = ObservationLayout(spaces.Box(-9, 9, (3,)))
FORCE, THREE = ActionLayout(spaces.Box(-99, 99, (3,))), ActionLayout(spaces.Discrete(3))
RNG = np.random.default_rng(0)
STARTS, LENGTHS = [0, 0, 0, 2, 3, 3, 6], [9, 2, 5, 6, 1, 7, 4]
EPISODES = [RNG.normal(size=(length, 3)).astype(np.float32) for length in LENGTHS]


def interleaved(policy):
    """Each episode's actions. The episodes change places in the batch at every step."""
    actions, order = [[] for _ in EPISODES], np.random.default_rng(1)
    for now in range(10):
        running = [e for e in order.permutation(7) if 0 <= now - STARTS[e] < LENGTHS[e]]
        steps = now - np.take(STARTS, running)
        rows = np.array([EPISODES[e][step] for e, step in zip(running, steps, strict=True)])
        chosen = policy(rows, Context(np.array(running) + 100, steps, np.zeros(len(rows))))
        for episode, action in zip(running, chosen, strict=True):
            actions[episode].append(action)
    return np.concatenate(actions)


def onnx_teacher(folder, signature, body, observations=BOX, actions=FORCE, constants=""):
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = onnx.parser.parse_model(f"{header} t {signature} {constants} {{ {body} }}")
    onnx.save(model, folder / "t.onnx")
    return load_teacher(folder / "t.onnx", observations, actions)


def listed(array):
    return "{" + ", ".join(map(repr, array.ravel().tolist())) + "}"


def at_start(policy, rows):
    count = len(rows)
    context = Context(np.arange(count), np.zeros(count, int), np.zeros(count))
    return policy(np.float32(rows), context).tolist()


@pytest.mark.parametrize(
    "signature, batch",
    [
        ("(float[B,3] x, float[B,3] h) => (float[B,3] y, float[B,3] hn)", None),
        ("(float[B,3] h, float[B,3] x) => (float[B,3] hn, float[B,3] y)", None),
        ("(float[1,3] x, float[1,3] h) => (float[1,3] y, float[1,3] hn)", 1),
        ("(float[2,3] x, float[2,3] h) => (float[2,3] y, float[2,3] hn)", 2),
        ("(float[3] x, float[3] h) => (float[3] y, float[3] hn)", 1),
        ("(float[B,1,3] x, float[B,1,3] h) => (float[B,1,3] y, float[B,1,3] hn)", None),
    ],
)
def test_a_running_sum_in_onnx(tmp_path, signature, batch):
    teacher = onnx_teacher(tmp_path, signature, "hn = Add(x, h) y = Neg(hn)")
    sums = np.concatenate([episode.cumsum(0) for episode in EPISODES])
    np.testing.assert_allclose(interleaved(teacher), -sums, atol=1e-5)
    assert (teacher.batch, teacher.has_memory) == (batch, True)


def test_a_state_without_a_batch_axis_is_still_each_episodes_own(tmp_path):
    signature = "(float[B,3] x, float[1] h) => (float[B,3] y, float[1] hn)"
    body = "y = Add(x, h) hn = Add(h, one)"
    teacher = onnx_teacher(tmp_path, signature, body, constants="<float[1] one = {1}>")
    counted = np.concatenate([episode + np.arange(len(episode))[:, None] for episode in EPISODES])
    np.testing.assert_allclose(interleaved(teacher), counted, atol=1e-5)


@pytest.mark.parametrize(
    ("signature", "constants", "body"),
    [
        ("(float[] x) => (float[] q)", "", "q = Identity(x)"),
        ("(float[b,3] x) => (float[b,3] q)", "<int64[2] s = {1,3}>", "q = Reshape(x, s)"),
        (
            "(float[b,3] x) => (int64 a)",
            "<int64[1] s = {-1}>",
            "f = Reshape(x, s) a = ArgMax<keepdims=0>(f)",
        ),
        (
            "(float[b,3] x, double[b] state_ins) => (float[b,3] q, double[b] state_outs)",
            "",
            "q = Identity(x) state_outs = Identity(state_ins)",
        ),
    ],
)
def test_onnx_files_as_exporters_write_them(tmp_path, signature, constants, body):
    teacher = onnx_teacher(tmp_path, signature, body, actions=THREE, constants=constants)
    assert np.array_equal(interleaved(teacher), np.concatenate(EPISODES).argmax(1))


@pytest.mark.parametrize("time", ["T", "1"])
@pytest.mark.parametrize("names", [("h0", "c0", "hn", "cn"), ("a1", "a2", "b7", "b8")])
def test_an_lstm_as_pytorch_exports_it(tmp_path, time, names):
    """Time comes first, and the states are [layers, batch, units]."""
    h, c, next_h, next_c = names
    w, r = RNG.normal(size=(2, 12, 3)).astype(np.float32)
    teacher = onnx_teacher(
        tmp_path,
        f"(float[{time},B,3] x, float[1,B,3] {h}, float[1,B,3] {c}) => "
        f"(float[B,3] y, float[1,B,3] {next_h}, float[1,B,3] {next_c})",
        f"all, {next_h}, {next_c} = LSTM<hidden_size = 3>(x, w, r, , , {h}, {c}) "
        "y = Reshape(all, rows)",
        constants=f"<float[1,12,3] w = {listed(w)}, float[1,12,3] r = {listed(r)}, "
        "int64[2] rows = {-1, 3}>",
    )
    expected = []
    for episode in EPISODES:
        hidden = cell = np.zeros(3)
        for x in episode:
            gates = (w @ x + r @ hidden).reshape(4, 3)
            entry, output, forget = 1 / (1 + np.exp(-gates[:3]))
            cell = forget * cell + entry * np.tanh(gates[3])
            expected.append(hidden := output * np.tanh(cell))
    np.testing.assert_allclose(interleaved(teacher), expected, atol=1e-5)
    assert teacher.batch is None


def test_the_start_of_an_episode_is_an_input(tmp_path):
    signature = "(float[B,3] x, float[B,1] episode_starts) => (float[B,3] y)"
    teacher = onnx_teacher(tmp_path, signature, "y = Mul(x, episode_starts)")
    firsts = np.concatenate([x * (np.arange(len(x)) == 0)[:, None] for x in EPISODES])
    np.testing.assert_array_equal(interleaved(teacher), firsts)


@pytest.mark.parametrize(
    "signature, body",
    [
        ("(float[B,3] x, float[B,1] goal) => (float[B,3] y, float[B,1] v)", "v = Neg(goal)"),
        ("(float[B,3] x, float[B,3] goal) => (float[B,3] y, float[B,3] v)", "v = Neg(goal)"),
    ],
)
def test_another_input_is_not_taken_for_a_state(tmp_path, signature, body):
    with pytest.raises(InputError, match="if goal is a recurrent state"):
        onnx_teacher(tmp_path, signature, f"y = Add(x, goal) {body}")


def test_a_model_of_the_whole_history_is_not_given_one_step(tmp_path):
    with pytest.raises(InputError, match=r"takes x \(None, None, 3\)"):
        onnx_teacher(tmp_path, "(float[B,T,3] x) => (float[B,T,3] y)", "y = Neg(x)")


def test_a_mask_is_an_input(tmp_path):
    layout = ObservationLayout(spaces.Box(-9, 9, (3,)))
    signature = "(float[B,3] x, float[B,3] action_masks) => (float[B,3] y)"
    teacher = onnx_teacher(tmp_path, signature, "y = Mul(x, action_masks)", layout, THREE)
    with pytest.raises(InputError, match="needs an action mask"):
        at_start(teacher, [[1, 2, 3]])
    layout.add_mask(3)
    assert teacher.uses_mask
    assert at_start(teacher, [[1, 2, 3, 1, 1, 0], [1, 2, 3, 1, 0, 0]]) == [1, 0]


def test_the_parameters_of_a_distribution_stand_for_its_mode(tmp_path):
    four, rows = ObservationLayout(spaces.Box(-9, 9, (4,))), [[0.5, -3, 7, 8]]
    box, levers = map(ActionLayout, (spaces.Box(-2, 2, (2,)), spaces.MultiDiscrete([2, 2])))
    plain = "(float[B,4] x) => (float[B,4] y)", "y = Identity(x)"
    assert at_start(onnx_teacher(tmp_path, *plain, four, box), rows) == [[0.5, -2]]
    assert at_start(onnx_teacher(tmp_path, *plain, four, levers), rows) == [[0, 1]]
    of_rllib = (  # which acts between -1 and 1
        "(float[B,4] obs, float[B] state_ins) => (float[B,4] output, float[B] state_outs)",
        "output = Identity(obs) state_outs = Identity(state_ins)",
    )
    assert at_start(onnx_teacher(tmp_path, *of_rllib, four, box), rows) == [[1, -2]]
    apart = "(float[B,3] x) => (float[B,3] log_std, float[B,3] mean)"
    teacher = onnx_teacher(tmp_path, apart, "mean = Neg(x) log_std = Abs(x)")
    assert at_start(teacher, [[1, 2, 3]]) == [[-1, -2, -3]]


class Summing(tf_policy.TFPolicy):
    """Its state is one tensor that does not start at zero."""

    def __init__(self):
        steps, state = time_step.time_step_spec(BOX.spec()), tf.TensorSpec([3], name="sum")
        super().__init__(steps, FORCE.spec(), policy_state_spec=state, automatic_state_reset=False)

    def _get_initial_state(self, batch_size):
        return tf.ones([batch_size, 3])

    def _action(self, time_step, policy_state, seed):
        total = policy_state + time_step.observation
        return policy_step.PolicyStep(
            total * tf.cast(time_step.step_type, tf.float32)[:, None], total
        )


@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"use_nest_path_signatures": False}])
def test_a_tf_agents_policy_starts_from_its_initial_state(tmp_path, options):
    policy_saver.PolicySaver(Summing(), **options).save(str(tmp_path))
    expected = [(1 + x.cumsum(0)) * (np.arange(len(x)) > 0)[:, None] for x in EPISODES]
    actions = interleaved(load_teacher(tmp_path, BOX, FORCE))
    np.testing.assert_allclose(actions, np.concatenate(expected), atol=1e-5)


def test_an_lstm_of_tf_agents_acts_as_the_policy_itself(tmp_path):
    tf_keras.utils.set_random_seed(0)
    network = q_rnn_network.QRnnNetwork(
        BOX.spec(),
        THREE.spec(),
        input_fc_layer_params=(),
        lstm_size=(6,),
        output_fc_layer_params=(),
    )
    policy = greedy_policy.GreedyPolicy(
        q_policy.QPolicy(time_step.time_step_spec(BOX.spec()), THREE.spec(), network)
    )
    network.variables[-1].assign(tf.zeros(3))
    policy_saver.PolicySaver(policy).save(str(tmp_path))
    expected, forgetful, act = [], [], tf.function(policy.action)
    for episode in EPISODES:
        state = start = policy.get_initial_state(1)
        for row in episode:
            step = time_step.transition(tf.constant(row[None]), tf.zeros(1))
            action, state, _ = act(step, state)
            expected.append(int(action[0]))
            forgetful.append(int(act(step, start).action[0]))
    assert interleaved(load_teacher(tmp_path, BOX, THREE)).tolist() == expected != forgetful
