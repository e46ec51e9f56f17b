"""A network from a file, whatever library runs it."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]


class Input(NamedTuple):
    name: str
    shape: tuple[int | None, ...]  # with the batch axis, if the model has one
    dtype: np.dtype


class State(NamedTuple):
    """An input of a recurrent model, and the output that gives its value at the next step."""

    input: str
    output: str
    initial: np.ndarray | None = None  # for a batch of one, or the model's fixed batch; else zeros


@dataclasses.dataclass(frozen=True)
class Model:
    """One that is random can be seeded, and is then run row by row.

    `ordered` says that the file gives the order of `inputs`. `states` are those that the file
    declares; others are found from the names and shapes of inputs and outputs. With `unit_actions`,
    the model acts between -1 and 1, which stand for the bounds of a Box.
    """

    inputs: list[Input]
    run: Callable[[Arrays], Arrays]
    seed: Callable[[int], object] | None = None
    ordered: bool = True
    states: tuple[State, ...] = ()
    unit_actions: bool = False
