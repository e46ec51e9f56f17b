"""Fits a model's inputs to an environment's observations."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from tf_agents.utils import nest_utils

from policies.formats.model import Input
from policies.spaces.leaves import Leaf
from policies.spaces.observations import ObservationLayout
from wae_support.errors import InputError

Feed = Callable[[np.ndarray], np.ndarray]  # flat observations [B, D] -> one input


def bind_inputs(
    inputs: list[Input], ordered: bool, observations: ObservationLayout
) -> tuple[dict[str, Feed], int | None]:
    """How to make each input, and the one batch size that the model takes, if it is fixed.

    There are no feeds unless the inputs are exactly those of an observation.
    """
    pairs = _pair(inputs, ordered, observations)
    bound = {wanted.name: found for wanted, leaf in pairs if (found := _feed(wanted, leaf))}
    batch = next((size for _, size in bound.values() if size), None)
    feeds = {name: feed for name, (feed, _) in bound.items()}
    return feeds if len(feeds) == len(inputs) else {}, batch


def could_be_observed(wanted: Input, observations: ObservationLayout) -> bool:
    """Whether the input fits an observation, or some part of one."""
    if is_keyed(observations):
        return _key(wanted.name, list(leaves_by_path(observations))) is not None
    return any(_feed(wanted, leaf) for leaf in (*observations.leaves, _whole(observations)))


def is_keyed(observations: ObservationLayout) -> bool:
    return _has_keys(observations.structure) and len(observations.leaves) > 1


def leaves_by_path(observations: ObservationLayout) -> dict[str, Leaf]:
    return dict(nest_utils.flatten_with_joined_paths(observations.structure))


def _whole(observations: ObservationLayout) -> Leaf:
    return Leaf((observations.leaves[-1].columns.stop,), "float64", 0, None)


def _pair(
    inputs: list[Input], ordered: bool, observations: ObservationLayout
) -> list[tuple[Input, Leaf]]:
    """A Dict's keys go by name. A Tuple's parts go by position, or side by side in one input."""
    leaves = observations.leaves
    if is_keyed(observations):
        paths = leaves_by_path(observations)
        keys = [_key(wanted.name, list(paths)) for wanted in inputs]
        if None in keys or len(set(keys)) != len(keys):
            return []
        return [(wanted, paths[str(key)]) for wanted, key in zip(inputs, keys, strict=True)]
    if len(inputs) == len(leaves):
        return list(zip(inputs, leaves, strict=True) if ordered else _by_shape(inputs, leaves))
    return [(inputs[0], _whole(observations))] if len(inputs) == 1 else []


def _has_keys(structure: Any) -> bool:
    """Whether a Dict, whose keys have no order, decides where some number stands."""
    if isinstance(structure, dict):
        return len(structure) > 1 or not isinstance(next(iter(structure.values())), Leaf)
    return isinstance(structure, tuple) and any(map(_has_keys, structure))


def _by_shape(inputs: list[Input], leaves: list[Leaf]) -> Iterator[tuple[Input, Leaf]]:
    """For inputs in no known order: each must fit one part alone."""
    for leaf in leaves:
        fitting = [wanted for wanted in inputs if _feed(wanted, leaf)]
        if len(fitting) > 1:
            raise InputError(
                f"the teacher's inputs {' and '.join(wanted.name for wanted in fitting)} have no "
                "order, and each fits one part of the observation; number them, as in obs_0, obs_1"
            )
        yield from ((wanted, leaf) for wanted in fitting)


def is_numbered(names: list[str]) -> bool:
    """Whether the names differ in their numbers alone, as obs_0 and obs_1 do."""
    return len({re.sub(r"[_/]?\d+", "", name) for name in names}) == 1


def natural_order(name: str) -> str:
    """Puts input_2 before input_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)


def _key(name: str, keys: list[str]) -> str | None:
    """The longest key that ends the name as a word, as in `obs_speed` or `observation/speed`."""
    ending = [key for key in keys if re.search(rf"(^|[/_.]){re.escape(key)}(:0)?$", name)]
    return max(ending, key=len) if ending else None


def _feed(wanted: Input, leaf: Leaf) -> tuple[Feed, int | None] | None:
    """The input from its columns, and its batch size; None where the shapes do not fit."""

    def numbers(shape: tuple[int, ...]) -> Feed:
        return lambda flat: leaf.read(flat).reshape(shape).astype(wanted.dtype, copy=False)

    if wanted.shape:
        batch, row = wanted.shape[0], _filled_in(wanted.shape[1:], leaf.shape)
        if same_numbers(row, leaf.shape):
            return numbers((-1, *row)), batch
        if leaf.values and row == (len(leaf.values),):
            values = np.array(leaf.values)
            return lambda flat: (flat[:, leaf.columns] == values).astype(wanted.dtype), batch
    elif math.prod(leaf.shape) > 1:  # ONNX shows an unknown rank as a scalar's
        return numbers((-1, *leaf.shape)), None
    unbatched = _filled_in(wanted.shape, ())
    return (numbers(unbatched), 1) if same_numbers(unbatched, leaf.shape) else None


def _filled_in(shape: tuple[int | None, ...], own: tuple[int, ...]) -> tuple[int, ...]:
    """An axis of any length takes that of `own`; between shapes of unlike rank it fits nothing."""
    return tuple(size or (own[i] if len(own) == len(shape) else 0) for i, size in enumerate(shape))


def same_numbers(shape: tuple[int, ...], own: tuple[int, ...]) -> bool:
    """Whether `shape` is `own`, or `own` flattened, up to axes of length 1."""
    long = [size for size in shape if size != 1]
    return long in ([size for size in own if size != 1], [math.prod(own)])
