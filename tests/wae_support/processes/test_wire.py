"""What crosses between interpreters arrives with its values, types and shapes."""

import enum
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from wae_support.processes import wire

DTYPES = st.sampled_from(["?", "u1", "i8", ">i4", "f2", "f4", "f8", "U3"])
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=2, max_dims=2))
LEAVES = ARRAYS | ARRAYS.map(lambda x: x.T[()]) | st.integers() | st.text(max_size=2) | st.none()
NESTS = st.recursive(
    LEAVES,
    lambda parts: st.tuples(parts, parts) | st.dictionaries(st.sampled_from(["a", 1]), parts),
    max_leaves=3,
)


def crossed(value):
    codec = wire.Codec({}, None)
    return codec.decode(codec.encode(wire.stacked(value)))


def spelt(value):
    if isinstance(value, dict):
        return dict, spelt(list(value.items()))
    if isinstance(value, list | tuple):
        return type(value), [spelt(part) for part in value]
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype.newbyteorder("="), value.shape, repr(value.tolist())
    return type(value), value


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(NESTS, NESTS, st.integers(0, 6))
def test_a_list_arrives_as_it_was_whether_or_not_its_values_are_alike(value, other, count):
    message = [value] * count, [*[value] * count, other]
    assert spelt(crossed(message)) == spelt(message)


def test_arrays_of_a_list_can_be_changed_one_by_one():
    (rows,) = crossed(([np.zeros(2)] * 5,))
    rows[0] += 1
    assert np.sum(rows) == 2


def test_no_message_names_a_class_of_numpy_or_of_the_user():
    class Alarm(enum.IntFlag):
        FIRE, FLOOD = 1, 2

    class Probe:
        def __repr__(self):
            return "a probe"

    message = Alarm.FIRE | Alarm.FLOOD, np.array([Probe()]), np.float32(1), Path("a"), slice(2)
    content = wire.Codec({}, None).encode(message)
    assert b"numpy" not in content and b"pathlib" not in content
    both, (probe,), *rest = crossed(message)
    assert both == 3 and list(type(both).__members__) == ["FIRE", "FLOOD"]
    assert (type(probe).__name__, repr(probe), rest) == ("Probe", "a probe", list(message[2:]))


def test_a_message_that_cannot_be_written_leaves_nothing_in_the_next():
    codec = wire.Codec({}, None)
    with pytest.raises(Exception, match="local object"):
        codec.encode((b"x" * 100_000, lambda: 0))
    assert codec.decode(codec.encode(5)) == 5
