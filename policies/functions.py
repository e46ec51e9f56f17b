"""Teachers that are Python functions from one raw observation to one action."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from policies.binding import check_output, seeds_from, shapes, to_actions
from policies.spaces import ActionLayout, ObservationLayout, Policy
from wae_support.errors import InputError, describe


def as_policy(
    function: Callable[[Any], Any], observations: ObservationLayout, actions: ActionLayout
) -> Policy:
    """Each call finds `random` and `np.random` seeded from its draw, so that an episode replays."""

    def ask(raw: Any) -> Any:
        try:
            return function(raw)
        except Exception as error:
            raise InputError(
                f"the teacher raised {describe(error)}, "
                f"on an observation of shape {shapes(observations)}"
            ) from error

    def act(flat: np.ndarray, draws: np.ndarray) -> np.ndarray:
        rows = []
        with _generators_restored():
            for raw, seed in zip(_raw(flat, observations), seeds_from(draws), strict=True):
                random.seed(seed)
                np.random.seed(seed)
                rows.append(_numbers(ask(raw), actions))
        return to_actions(np.array(rows), actions)

    # Zeros may be no state of the environment, so the function has the right to fail on them.
    answer = None
    with _generators_restored(), contextlib.suppress(InputError), np.errstate(all="ignore"):
        answer = ask(_raw(np.zeros((1, observations.size), np.float32), observations)[0])
    if answer is not None:
        _numbers(answer, actions)
    return act


def _raw(flat: np.ndarray, observations: ObservationLayout) -> list[Any]:
    """[B, D] -> B observations as the environment gives them, with an int for a Discrete."""
    arrays = tf.nest.flatten(observations.unflatten(flat))
    columns = [
        array if leaf.values is None else array.tolist()
        for array, leaf in zip(arrays, observations.leaves, strict=True)
    ]
    if not tf.nest.is_nested(observations.structure):
        return list(columns[0])
    rows = zip(*columns, strict=True)
    return [tf.nest.pack_sequence_as(observations.structure, row) for row in rows]


def _numbers(answer: Any, actions: ActionLayout) -> np.ndarray:
    try:
        numbers = np.asarray(answer).astype(float, casting="same_kind")
    except (TypeError, ValueError) as error:
        shown = " ".join(repr(answer).split())
        raise InputError(f"the teacher returned {shown:.80}, which is no action") from error
    check_output(numbers.shape, actions)
    return numbers.ravel()


@contextlib.contextmanager
def _generators_restored() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
