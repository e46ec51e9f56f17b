import gym
import numpy as np
import tensorflow as tf

from policies.formats.saving import save_policy
from policies.spaces.actions import ActionLayout
from policies.spaces.observations import ObservationLayout


def test_a_dict_with_any_keys_saves_quietly_and_acts(tmp_path, caplog):
    spaces = {"joint angle": gym.spaces.Box(-1, 1, (2,), np.float64), "_": gym.spaces.Discrete(3)}
    layout, actions = ObservationLayout(gym.spaces.Dict(spaces)), gym.spaces.Box(-9, 9, (3,))
    save_policy(tmp_path / "policy", lambda rows: 2 * rows, layout, ActionLayout(actions))
    assert not caplog.records
    action = tf.saved_model.load(str(tmp_path / "policy")).signatures["action"]
    taken = action(
        step_type=tf.constant([1]),
        reward=tf.zeros(1),
        discount=tf.ones(1),
        observation__=tf.constant([2], tf.int64),
        observation_joint_angle=tf.constant([[0.5, -1]], tf.float64),
    )
    assert taken["action"].numpy().tolist() == [[4, 1, -2]]
    assert [spec.name for spec in layout.input_specs()] == ["x_", "joint_angle"]
