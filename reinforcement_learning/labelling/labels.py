"""Named conditions on a state, which properties speak of."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from policies.spaces.observations import ObservationLayout
from reinforcement_learning.labelling.expressions import Compiled, Compiler, Inputs
from reinforcement_learning.labelling.functions import Traced, trace
from reinforcement_learning.labelling.readings import MAX_NAMES, Reading
from reinforcement_learning.simulation.entries import Path
from wae_support.errors import InputError
from wae_support.importing import import_function, is_function_name

Definition = str | Callable[[Any], Any] | Traced  # an expression, `module:function`, or a function

MAX_STATE_LABELS, MAX_EVENT_LABELS = 24, 8
FUNCTION = "a function"  # the text of a label that is one
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


class Labels:
    """State labels read the observation alone. Event labels also read the reward or `info`.

    `names` lists the state labels first. Only those become bits of the policy's input.
    """

    def __init__(self, definitions: Mapping[str, Definition], layout: ObservationLayout) -> None:
        self._layout, compiler = layout, Compiler(layout)
        self.functions: dict[str, Traced] = {}
        compiled = {name: self._compile(name, d, compiler) for name, d in definitions.items()}
        self.event_names = tuple(
            name for name, c in compiled.items() if c.readings or c.reads_reward
        )
        self.names = (
            *(name for name in compiled if name not in self.event_names),
            *self.event_names,
        )
        self._compiled = {name: compiled[name] for name in self.names}
        self.texts = {
            n: d if isinstance(d := definitions[n], str) else FUNCTION for n in self.names
        }
        self.event_count = len(self.event_names)
        self.state_count = len(self.names) - self.event_count
        self.readings = compiler.readings
        self.unset_at_start: set[str] = set()  # labels that lacked a value at some step 0
        self._keys: set[Path] = set()
        if self.state_count > MAX_STATE_LABELS or self.event_count > MAX_EVENT_LABELS:
            raise InputError(
                f"at most {MAX_STATE_LABELS} labels may read the observation alone, "
                f"and {MAX_EVENT_LABELS} the reward or info"
            )
        zeros = [np.zeros((1, leaf.size)) for leaf in layout.leaves]
        one = np.zeros((1, 1))
        for name in (name for name in self.names if not compiled[name].readings):
            self._truth(name, Inputs(zeros, one))

    def of_states(self, observations: Any) -> tf.Tensor:
        """[B, D] -> [B, state labels] bool: the bits that the encoder sees, on float32."""
        rows = tf.cast(observations if self.state_count else observations[:, :0], tf.float32)
        inputs = Inputs([rows[:, leaf.columns] for leaf in self._layout.leaves])
        false = tf.zeros([tf.shape(rows)[0], 1], tf.bool)
        held = [false | self._compiled[n].evaluate(inputs) for n in self.names[: self.state_count]]
        return tf.concat([false[:, :0], *held], axis=1)

    def events(self, held: np.ndarray) -> dict[str, np.ndarray]:
        """All labels [B, L] -> the event labels [B], by name."""
        return dict(zip(self.event_names, held[:, self.state_count :].T, strict=True))

    def as_version_1(self, names: Iterable[str]) -> None:
        """Gives these labels the meaning that they have in a run of format 1."""
        for index in (index for name in names for index in self._compiled[name].readings):
            self.readings[index].optional, self.readings[index].at_start = True, False

    @property
    def wants_keys(self) -> bool:
        """Whether the keys of `info` could still show that a label is misspelt."""
        return len(self._keys) < MAX_NAMES and not all(reading.seen for reading in self.readings)

    def note_keys(self, keys: Iterable[Path]) -> None:
        self._keys.update(keys)

    def evaluate(
        self, parts: list[np.ndarray], rewards: np.ndarray | None, columns: Sequence[Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Every label [B, L] on what the environment gave, and a checksum [B] of `columns`.

        At step 0 there are no `rewards`. `columns` holds B entries of `info` for each reading.
        """
        count = len(parts[0])
        if rewards is None:
            pairs = zip(self.readings, columns, strict=True)
            columns = [column if r.at_start else np.full(count, None) for r, column in pairs]
        numbers: list[Any] = [r.numbers(c) for r, c in zip(self.readings, columns, strict=True)]
        if any(column is None for column in numbers):
            alone = [
                self.evaluate(
                    [part[row] for part in parts],
                    None if rewards is None else rewards[row],
                    [column[row] for column in columns],
                )
                for row in (slice(i, i + 1) for i in range(count))
            ]
            return tuple(map(np.concatenate, zip(*alone, strict=True)))  # type: ignore[return-value]
        earned = np.full((count, 1), np.nan) if rewards is None else rewards[:, None]
        inputs, held = Inputs(parts, earned, numbers), np.empty((count, len(self.names)), bool)
        missing = [np.isnan(column).any() for column in numbers]
        for column, (name, compiled) in enumerate(self._compiled.items()):
            held[:, column] = self._truth(name, inputs)
            lacking = [index for index in compiled.readings if missing[index]]
            if rewards is None and (lacking or compiled.reads_reward):
                self.unset_at_start.add(name)
            elif lacking:
                self._refuse_if_ambiguous(name, inputs, lacking, held[:, column])
        checksum = np.zeros(count, np.uint64)
        for values in numbers:
            bits = np.nan_to_num(values.astype(float), nan=0.5).view(np.uint64)
            checksum = (checksum + bits.sum(1, np.uint64)) * _HASH_FACTOR
        return held, checksum

    def learn(self, readings: Sequence[Reading], unset_at_start: set[str]) -> None:
        """Takes in what the same labels have seen in another process."""
        self.unset_at_start |= unset_at_start
        for own, other in zip(self.readings, readings, strict=True):
            own.seen |= other.seen
            own.texts |= other.texts

    def refuse_misspelt(self) -> None:
        """A key that never came may just be rare, unless one that is nearly the same did come."""
        others = self._keys - {
            reading.path for reading in self.readings if not _has_slice(reading.path)
        }
        for name, compiled in self._compiled.items():
            for index in compiled.readings:
                if fault := self.readings[index].fault(others):
                    raise InputError(f"label {name!r}: {fault}")

    def absences(self, optional: bool, names: Iterable[str] | None = None) -> list[str]:
        """For the readings that are optional, or else the others: those that could not fire."""
        return [
            f"label {name!r}: {absence}"
            for name in (self.names if names is None else names)
            for reading in map(
                self.readings.__getitem__, dict.fromkeys(self._compiled[name].readings)
            )
            if reading.optional == optional and (absence := reading.absence())
        ]

    def _truth(self, name: str, inputs: Inputs) -> np.ndarray:
        try:
            with np.errstate(all="ignore"):
                held = np.atleast_2d(self._compiled[name].evaluate(inputs))
        except ValueError as error:
            raise InputError(
                f"label {name!r}: its parts differ in size, or are no lists"
            ) from error
        if held.shape[1] != 1:
            raise InputError(
                f"label {name!r} gives {held.shape[1]} answers, not one: pick one number, or "
                "combine them with any, all, min, max or sum"
            )
        return held[:, 0]

    def _refuse_if_ambiguous(
        self, name: str, inputs: Inputs, lacking: list[int], held: np.ndarray
    ) -> None:
        """A missing number makes comparisons false. Its author may as well have meant 0."""
        required = [i for i in lacking if not self.readings[i].optional]
        zeroed = [np.nan_to_num(x) if i in required else x for i, x in enumerate(inputs.readings)]
        if required and np.any(self._truth(name, inputs._replace(readings=zeroed)) != held):
            self.refuse_misspelt()
            raise InputError(
                f"label {name!r}: {self.readings[required[0]]} is missing or NaN at some steps, "
                'and the label depends on what that means; give a default, as in info.get("key", 0)'
            )

    def _compile(self, name: str, definition: Definition, compiler: Compiler) -> Compiled:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InputError(f"label {name!r}: a name is made of letters, digits and _")
        try:
            if isinstance(definition, str) and not is_function_name(definition):
                return compiler.compile(definition)
            function = import_function(definition) if isinstance(definition, str) else definition
            traced = function if isinstance(function, Traced) else trace(function, self._layout)
        except InputError as error:
            raise InputError(f"label {name!r}: {error}") from error
        self.functions[name] = traced
        return Compiled(lambda inputs: traced(inputs.parts))


def is_expression(definition: Definition) -> bool:
    return (
        isinstance(definition, str) and definition != FUNCTION and not is_function_name(definition)
    )


def read_definitions(texts: Iterable[str]) -> dict[str, str]:
    """Splits each `name: expression`. A later definition replaces an earlier one of its name."""
    definitions = {}
    for text in texts:
        name, _, expression = (part.strip() for part in text.partition(":"))
        if not expression or "[" in name:
            raise InputError(f"write a label as 'name: expression', not {text!r}")
        definitions[name] = expression
    return definitions


def _has_slice(path: Path) -> bool:
    return not all(isinstance(key, str | int) for key in path)
