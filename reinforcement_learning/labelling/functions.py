"""Labels that are functions of the observation, traced so that a run can keep them as data."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from policies.spaces.observations import ObservationLayout
from wae_support.errors import InputError, describe
from wae_support.files import atomic


class Traced(NamedTuple):
    of_rows: Any  # a concrete function: flat observations [B, D] of `dtype` -> bool [B]
    dtype: Any

    def __call__(self, parts: list[Any]) -> Any:
        """[B, size] for each leaf -> bool [B, 1], as a tensor or an array like the parts."""
        held = self.of_rows(tf.concat([tf.cast(part, self.dtype) for part in parts], 1))[:, None]
        return held if isinstance(parts[0], tf.Tensor) else held.numpy()


def trace(function: Callable[[Any], Any], layout: ObservationLayout) -> Traced:
    """`function` sees one observation, shaped as the environment gives it, as floats or text."""
    size, dtype = layout.leaves[-1].columns.stop, _floats(layout)

    @tf.function(input_signature=[tf.TensorSpec([size], dtype)])
    def of_one(row: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.cast(function(layout.one_of_tensor(row)), tf.bool), [])

    @tf.function(input_signature=[tf.TensorSpec([None, size], dtype)])
    def of_many(rows: tf.Tensor) -> tf.Tensor:
        return tf.vectorized_map(of_one, rows, warn=False)

    try:
        return Traced(of_many.get_concrete_function(), dtype)
    except Exception as error:
        cause = describe(error)[-200:]
        raise InputError(f"TensorFlow cannot trace it on {dtype}: {cause}") from error


def save_traced(path: Path, functions: Mapping[str, Traced]) -> None:
    """A SavedModel with one signature a label."""
    root = tf.Module()
    root.weights = [v for traced in functions.values() for v in traced.of_rows.variables]
    with atomic(path) as scratch:
        signatures = {f"label_{name}": traced.of_rows for name, traced in functions.items()}
        tf.saved_model.save(root, str(scratch), signatures)


def load_traced(path: Path, name: str, layout: ObservationLayout) -> Traced:
    try:
        saved = tf.saved_model.load(str(path))
        saved.signatures[f"label_{name}"]
    except Exception as error:  # the loader raises many unrelated types on a damaged file
        raise InputError(f"{path}: missing or damaged") from error
    return Traced(lambda rows: saved.signatures[f"label_{name}"](rows)["output_0"], _floats(layout))


def _floats(layout: ObservationLayout) -> np.dtype:
    return np.promote_types(layout.dtype, np.float32)
