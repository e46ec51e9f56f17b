"""Finds the state of a recurrent model: its inputs, their batch axes, and their next values."""

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from policies.formats.model import Arrays, Input, Model
from policies.formats.model_inputs import bind_inputs, could_be_observed, is_keyed
from policies.spaces.observations import ObservationLayout
from wae_support.errors import InputError

_STATE_NAME = r"(?i).*(hidden|memory|recurrent|lstm|gru|rnn|state_?in).*|[hc][x0]?(_.*)?"
# What exporters add to a state's name to tell its value before a step from that after it
_BEFORE_OR_AFTER = r"(in|out)(put)?s?|prev(ious)?|init(ial)?|last|next|new|final|n"


class NoStateError(InputError):
    """An input is no part of an observation, and no one output is its next value."""


class Layout(NamedTuple):
    """An input that carries state. Without a batch `axis`, all of it belongs to one episode."""

    name: str
    axis: int | None
    initial: np.ndarray  # of one episode

    def fed(self, rows: np.ndarray) -> np.ndarray:
        """[B, ...] -> the input."""
        return rows[0] if self.axis is None else np.moveaxis(rows, 0, self.axis).copy()

    def rows(self, output: np.ndarray) -> np.ndarray:
        """The inverse of `fed`."""
        return output[None] if self.axis is None else np.moveaxis(output, self.axis, 0)


def readings(
    model: Model, inputs: list[Input], observations: ObservationLayout
) -> Iterator[tuple[Model, list[Input]]]:
    """The ways in which some of `inputs` take an observation, with a time axis or without."""
    declared = {state.input for state in model.states}
    inputs = [wanted for wanted in inputs if wanted.name not in declared]
    for axis in (None, 1, 0):
        stepwise = (_without_axis(wanted, axis) for wanted in inputs)
        fitting = [i for i in stepwise if i and could_be_observed(i, observations)]
        fitting.sort(key=lambda wanted: bool(re.fullmatch(_STATE_NAME, wanted.name)))
        counts = [len(fitting)] if is_keyed(observations) else [len(observations.leaves), 1]
        for observed in (fitting[:count] for count in counts):
            # Without a state, a time axis is meant for the whole history.
            is_recurrent = declared or len(observed) < len(inputs)
            if bind_inputs(observed, model.ordered, observations)[0]:
                if axis is None or is_recurrent:
                    yield model if axis is None else _one_step(model, observed, axis), observed
                break


def lay_out(
    model: Model, inputs: list[Input], batch: int | None
) -> tuple[list[Layout], int | None]:
    """`batch` is the fixed one of the observation, if any. A state may fix it too."""
    if not batch and any(None not in wanted.shape for wanted in inputs):
        batch = 1
    given, layouts = {state.input: state.initial for state in model.states}, []
    for wanted in inputs:
        axes = [axis for axis, size in enumerate(wanted.shape) if size in (None, batch)]
        if batch != 1 and not axes:
            raise InputError(
                f"the teacher's input {wanted.name} has no axis for a batch of {batch}"
            )
        # PyTorch's recurrent layers take [layers, batch, units].
        axis = None if batch == 1 else 1 if len(wanted.shape) == 3 and 1 in axes else axes[0]
        whole = given.get(wanted.name)
        if whole is None:
            whole = np.zeros([size or 1 for size in wanted.shape], wanted.dtype)
        layouts.append(Layout(wanted.name, axis, whole if axis is None else whole.take(0, axis)))
    return layouts, batch


def next_outputs(model: Model, states: list[Layout], outputs: Arrays, batch: int) -> list[str]:
    """The output that is each state's next value: by its name, or by its shape and its place."""
    shapes = {s.name: s.fed(np.repeat(s.initial[None], batch, 0)).shape for s in states}
    found = {state.input: state.output for state in model.states}
    for name, shape in shapes.items():
        named = [n for n, x in outputs.items() if x.shape == shape and _stem(n) == _stem(name)]
        if name not in found and len(named) == 1 and named[0] not in found.values():
            found[name] = named[0]
    for name, shape in shapes.items():
        if name in found:
            continue
        alike = [n for n in shapes if shapes[n] == shape and n not in found]
        free = [n for n, x in outputs.items() if x.shape == shape and n not in found.values()]
        is_small = np.prod(shape) == batch and not re.fullmatch(_STATE_NAME, name)  # as a value is
        if len(free) != len(alike) or len(found) + len(free) == len(outputs) or is_small:
            raise NoStateError(
                f"if {name} is a recurrent state, name the output with its next value next_{name}"
            )
        found.update(zip(alike, free, strict=True))
    return [found[state.name] for state in states]


def _stem(name: str) -> tuple[str, ...]:
    """The same for state_in_0 and state_out_0, and for h0 and hn."""
    words = re.findall(r"[a-z]+|\d+", re.sub(r"^([hc])_?[0nx]$", r"\1", name.lower()))
    return tuple(word for word in words if not re.fullmatch(_BEFORE_OR_AFTER, word))


def _without_axis(wanted: Input, axis: int | None) -> Input | None:
    """None if that cannot be a time axis which takes one step."""
    if axis is None:
        return wanted
    shape = wanted.shape
    can_be = len(shape) > 1 and shape[axis] in (1, None)
    return wanted._replace(shape=shape[:axis] + shape[axis + 1 :]) if can_be else None


def _one_step(model: Model, observed: list[Input], axis: int) -> Model:
    """The model, with `observed` in place of the inputs that have a time axis."""
    stepwise = {wanted.name: wanted for wanted in observed}

    def run(feed: Arrays) -> Arrays:
        return model.run(feed | {name: np.expand_dims(feed[name], axis) for name in stepwise})

    inputs = [stepwise.get(wanted.name, wanted) for wanted in model.inputs]
    return dataclasses.replace(model, inputs=inputs, run=run)
