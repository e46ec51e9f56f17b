import dataclasses
import enum

import gym
import numpy as np
import pytest
import tensorflow as tf

from policies.spaces.observations import ObservationLayout
from reinforcement_learning.labelling.labels import Labels, read_definitions
from reinforcement_learning.simulation.entries import entry, keys_of
from wae_mdp.certification.admission import require_every_key
from wae_support.errors import InputError

BOX = ObservationLayout(gym.spaces.Box(-9, 9, (4,)))
ROWS = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
A, B, C, D = ROWS.T


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("abs(obs[2]) > 0.1", abs(C) > 0.1),
        ("-1 < obs[0] <= obs[-1] ** 2", (A > -1) & (A <= D**2)),
        ("not obs[0] > 0 or obs[1] > 0 and obs[2] > 0", (A <= 0) | (B > 0) & (C > 0)),
        ("(obs[0] > 0) & ~(obs[1] > 0)", (A > 0) & (B <= 0)),
        (
            "max(obs[0], obs[1], 0) / 2 - cos(pi * obs[3]) > 0",
            np.maximum(A, B).clip(0) / 2 > np.cos(np.pi * D),
        ),
        ("obs[0] // 1 in (0, -2)", np.isin(A // 1, [0, -2])),
        ("max(obs[1:3]) > 0.5", np.maximum(B, C) > 0.5),
        ("sqrt(sum(obs[:2] ** 2)) < 1", np.hypot(A, B) < 1),
        ("all(abs(obs[::2]) < 1) or any(obs > 2)", (abs(A) < 1) & (abs(C) < 1) | (ROWS > 2).any(1)),
        (lambda obs: tf.norm(obs[:2]) < 1, np.hypot(A, B) < 1),
    ],
)
def test_a_label_agrees_with_numpy(definition, expected):
    assert (
        Labels({"x": definition}, BOX).of_states(ROWS).numpy()[:, 0].tolist() == expected.tolist()
    )
    assert held(definition, [{}] * len(ROWS)) == expected.tolist()


def test_labels_reach_into_nested_observations():
    spaces = {
        "z": gym.spaces.Box(0, 9, (2, 2)),
        "a": gym.spaces.Tuple([gym.spaces.Discrete(3)] * 2),
    }
    layout = ObservationLayout(gym.spaces.Dict(spaces))
    texts = ['p: obs["z"][1][0] == 7', "q: obs['z'][0, 1] == 7", "r: obs['a'][1] == 2"]
    row = layout.flatten({"z": [[0, 1], [7, 3]], "a": (0, 2)})
    assert Labels(read_definitions(texts), layout).of_states(row[None]).numpy().tolist() == [
        [True, False, True]
    ]


def held(text, infos, rewards=1.0, observations=None, labels=None):
    """The label on steps with these infos, as the pool evaluates it."""
    labels = labels or Labels({"x": text}, BOX)
    parts = [ROWS[: len(infos)] if observations is None else observations]
    rewards = None if rewards is None else np.full(len(infos), rewards)
    labels.note_keys(key for info in infos for key in keys_of(info))
    columns = [[entry(info, reading.path) for info in infos] for reading in labels.readings]
    return labels.evaluate(parts, rewards, columns)[0].T.tolist()[-1]


def test_event_labels_come_last_and_are_false_where_there_is_no_value():
    texts = ['near: info["gap"] < 1', "up: obs[0] > 0", "loss: reward < 1", 'fine: not info["gap"]']
    labels = Labels(read_definitions(texts), BOX)
    assert (labels.names, labels.state_count) == (("up", "near", "loss", "fine"), 1)
    first = labels.evaluate([ROWS[:1]], None, [[None]])[0]
    later = labels.evaluate([ROWS[:1]], np.zeros(1), [[0.5]])[0]
    assert np.r_[first, later][:, 1:].tolist() == [[False, False, True], [True, True, False]]
    assert labels.unset_at_start == {"near", "loss", "fine"}


class Phase(enum.Enum):
    CRUISE, STALL = enum.auto(), "stalled"


class Level(enum.IntEnum):
    LOW, HIGH = 0, 3


@dataclasses.dataclass
class Sensor:
    force: float


NANOSECONDS = 1_800_000_000_000_000_000


@pytest.mark.parametrize(
    ("text", "false", "true"),
    [
        ('info["t"] > 1700000001', 1.7e9, 1.7e9 + 2),
        (f'info["t"] > {NANOSECONDS}', NANOSECONDS, NANOSECONDS + 1),
        ('info["t"] == 0.1', np.float32(0.2), np.float32(0.1)),
        ('1 / 10 == info["t"]', np.float32(0.2), np.float32(0.1)),
        ('max(info["t"], 0.1) > 0.1', np.float32(0.1), np.float32(0.2)),
        ('info["t"] - 1 > 100', np.uint8(0), np.uint8(200)),
        ('info["t"]', 0.0, 1e-60),
        ('info["t"]', np.array([False]), np.array([True])),
        ('info["t"] == "stalled"', Phase.CRUISE, Phase.STALL),
        ('"Stall" == info["t"]', Phase.CRUISE, Phase.STALL),
        ('info["t"] in ("Phase.CRUISE",)', Phase.STALL, Phase.CRUISE),
        ('info["t"] >= 2', Level.LOW, Level.HIGH),
        ('info["t"] == "hit"', b"miss", b"hit"),
        ('info["t"] != "ok"', np.str_("ok"), "hit"),
        ('info["t"]["arm"][1]', {"arm": [1, 0]}, {"arm": [0, 1]}),
        ('info["t"]["force"] > 1', Sensor(0.5), Sensor(2)),
        ('max(info["t"]) > 2', [], [1, 3, 2]),
        ('any(info["t"][1:] < 0)', np.array([-1, 1]), np.array([1, 1, -1])),
        ('info.get("t", 0) == 0', 2, None),
        ('info.get("t", {}).get("hit")', None, {"hit": True}),
    ],
)
def test_a_label_reads_what_info_holds(text, false, true):
    assert held(text, [{"t": false}, {"t": true}]) == [False, True]
    assert held(text, [{"t": true}]) == [True]


def test_a_label_reads_the_observation_before_it_is_rounded():
    rows = np.array([[2.0**31, 2.0**31 + gap, 0, 0] for gap in (-1, 1)])
    assert held("obs[1] > obs[0]", [{}, {}], observations=rows) == [False, True]
    wide = ObservationLayout(gym.spaces.Box(-np.inf, np.inf, (4,), np.float64))
    labels = Labels({"x": lambda obs: obs[1] > obs[0]}, wide)
    assert held("", [{}, {}], observations=rows, labels=labels) == [False, True]


@pytest.mark.parametrize(
    ("text", "infos", "message"),
    [
        ('info["cost"] == 0', [{"cost": 1}, {}], "missing or NaN at some steps"),
        ('info["cost"] != 0', [{"cost": np.nan}], "missing or NaN at some steps"),
        ('info["phase"]', [{"phase": "False"}], "used as a number"),
        ('info["phase"] == "stal"', [{"phase": Phase.CRUISE}], "one of CRUISE, STALL"),
        ('info["forces"] > 1', [{"forces": [1, 2]}], "2 answers, not one"),
    ],
)
def test_a_label_that_is_ambiguous_on_a_step_is_refused(text, infos, message):
    with pytest.raises(InputError, match=message):
        held(text, infos)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('info["hit"]', r'never appears; nearest: info\["contact"\]\["hit"\]'),
        ('info.get("Done")', r'nearest: info\["done"\]'),
        ('info["mode"] == "landed"', "nearest: 'Landed'"),
        ('info["collision"]', "never appears, so the label could not fire"),
        ('info["done"] == "True"', "never text, but bool"),
    ],
)
def test_a_label_that_cannot_fire_is_refused(text, message):
    labels = Labels({"x": text}, BOX)
    held(text, [{"contact": {"hit": False}, "done": True, "mode": "Landed"}], labels=labels)
    with pytest.raises(InputError, match=message):
        require_every_key(labels)


def test_an_optional_key_may_never_come():
    labels = Labels({"x": 'info.get("collision")'}, BOX)
    assert held("", [{"speed": 1}], labels=labels) == [False]
    require_every_key(labels)
    assert labels.absences(optional=True) == ["label 'x': info[\"collision\"] never appears"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x: obs[4] > 0", r"obs\[0\], obs\[1\], obs\[2\], obs\[3\]"),
        ("x: obs > 0", "4 answers, not one"),
        ("x: ob[0] > 0", "no part of the observation"),
        ("x: max(obs[7:]) > 0", "no part of the observation"),
        ("x: any(obs[:2] > obs[1:])", "differ in size"),
        ("x: rewards > 0", "nearest: reward"),
        ("x: sqr(obs[0]) > 0", "nearest: sqrt"),
        ("x: obs[0] + 1", "not a condition"),
        ("x: obs[0] > 0 & obs[1] > 0", "write `and`"),
        ("x: obs[0] >", "cannot read"),
        ("x: __import__('os').getcwd() == 1", "not allowed"),
        ("x: " + "-" * 500 + "1 > 0", "nests"),
        ("x y: obs[0] > 0", "a name is made of"),
        ("obs[0] > 0", "name: expression"),
    ],
)
def test_a_bad_label_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Labels(read_definitions([text]), BOX)
