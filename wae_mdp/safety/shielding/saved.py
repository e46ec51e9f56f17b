"""RUN/shield, a SavedModel that needs none of our code. It is what is played and certified."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from policies.spaces.observations import ObservationLayout
from policies.spaces.policy import Context, Policy
from reinforcement_learning.pool import EnvPool
from wae_support.errors import InputError, describe
from wae_support.files import atomic

_OWN_INPUTS = ("step", "action")


def input_names(layout: ObservationLayout) -> list[str]:
    """A key of the observation that is called like another input gets an underscore."""
    names = list(_OWN_INPUTS)
    for name in (spec.name for spec in layout.input_specs()):
        while name in names:
            name += "_"
        names.append(name)
    return names


def arguments(
    layout: ObservationLayout, rows: np.ndarray, steps: np.ndarray, actions: np.ndarray
) -> list[tf.Tensor]:
    """In the order of `input_names`."""
    return list(map(tf.constant, (steps, actions, *layout.inputs(rows).values())))


def save_shield(path: Path, shield: Any) -> None:
    root = tf.Module()
    root.weights = list(shield.variables)
    correct = tf.function(shield.correct, autograph=False).get_concrete_function(*shield.specs())
    with atomic(path) as scratch:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, str(scratch), {"correct": correct}, options)


class Shielded:
    """The teacher behind a saved shield. This is a `Policy`."""

    def __init__(self, teacher: Policy, folder: Path, pool: EnvPool) -> None:
        self.teacher, self._layout, self._kind = teacher, pool.observations, pool.actions.dtype
        self._names = input_names(pool.observations)
        self.has_memory = getattr(teacher, "has_memory", False)
        try:
            self._saved = tf.saved_model.load(str(folder))
            self._correct = self._saved.signatures["correct"]
            rows, steps = np.zeros((1, self._layout.size), self._layout.row_dtype), np.zeros(1, int)
            self.correct(rows, steps, pool.actions.uniform(np.zeros(1)))
        except Exception as error:  # the loader raises a dozen unrelated types on a damaged file
            cause = describe(error)
            raise InputError(f"{folder} is no shield for this environment: {cause:.200}") from error

    def __call__(self, rows: np.ndarray, context: Context) -> np.ndarray:
        return self.correct(rows, context.step, self.teacher(rows, context))

    def correct(self, rows: np.ndarray, steps: np.ndarray, taught: np.ndarray) -> np.ndarray:
        given = arguments(self._layout, rows, steps, np.asarray(taught, self._kind))
        return self._correct(**dict(zip(self._names, given, strict=True)))["action"].numpy()
