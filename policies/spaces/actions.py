"""Actions as plain arrays, whatever space the environment declares."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from policies.spaces.observations import discrete_values, space_kind
from wae_support.errors import InputError
from wae_support.hashing import splitmix, uniform_hash


class ActionLayout:
    """`discrete` actions are 0 to `count` − 1. Any others are an array between two bounds.

    That is how MultiDiscrete and MultiBinary are taken, and a Discrete that starts elsewhere.
    Those are `categorical`: an action outside the bounds has no nearest one.
    """

    def __init__(self, space: Any) -> None:
        kind, (low, high) = space_kind(space), _bounds(space)
        self.discrete, self.categorical = kind == "Discrete" and low == 0, kind != "Box"
        self.shape: tuple[int, ...] = tuple(space.shape)
        self.count = len(discrete_values(space)) if self.discrete else 0
        self.dtype = np.dtype(np.int64 if self.discrete else space.dtype)
        self.low, self.high = np.asarray(low, self.dtype), np.asarray(high, self.dtype)

    def spec(self) -> Any:
        from tf_agents.specs import BoundedTensorSpec

        return BoundedTensorSpec(self.shape, self.dtype, self.low, self.high, name="action")

    @property
    def whole(self) -> bool:
        """Whether the entries of an action are integers."""
        return self.dtype.kind != "f"

    def nearest(self, actions: Any) -> Any:
        """[B, ...] real numbers, as a tensor -> the nearest actions of a Box."""
        actions = tf.cast(tf.round(actions) if self.whole else actions, tf.float64)
        low, high = (bound.astype(float) for bound in (self.low, self.high))
        return tf.cast(tf.clip_by_value(actions, low, high), self.dtype)

    @property
    def mask_sizes(self) -> np.ndarray:
        """A mask has an entry for each value of each entry of a categorical action, in turn."""
        return np.ravel(self.high.astype(np.int64) - self.low + 1)

    def stack_masks(self, given: Sequence[np.ndarray | None]) -> np.ndarray:
        """B masks -> bool [B, M]. Where there is none, or it allows no value, all are allowed."""
        every = np.ones(self.mask_sizes.sum(), bool)
        for mask in given:
            if mask is not None and (
                np.size(mask) != len(every) or np.asarray(mask).dtype.kind not in "biuf"
            ):
                shown = " ".join(str(mask).split())
                raise InputError(
                    f"an action mask must be {len(every)} truth values, not {shown:.60}"
                )
        masks = np.array([every if mask is None else np.ravel(mask) > 0 for mask in given])
        some = np.logical_or.reduceat(masks, np.cumsum(self.mask_sizes) - self.mask_sizes, axis=1)
        return masks | ~np.repeat(some, self.mask_sizes, axis=1)

    def allowed(self, actions: tf.Tensor, masks: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        """Each entry that `masks` [B, M] forbids gives way to the nearest allowed value.

        A `discrete` action gives way to the allowed one with the highest of its `scores` [B, M].
        """
        low, sizes = self.low.ravel().astype(np.int64), self.mask_sizes.tolist()
        wanted, entries = tf.reshape(tf.cast(actions, tf.int64), [-1, len(sizes)]) - low, []
        for i, given in enumerate(tf.split(masks, sizes, 1)):
            mask = given | ~tf.reduce_any(given, 1, keepdims=True)
            distance = tf.cast(abs(wanted[:, i, None] - np.arange(sizes[i])), tf.float64)
            merit = tf.cast(scores, tf.float64) if self.discrete else -distance
            merit = tf.where(distance == 0, np.float64(np.inf), merit)
            entries.append(tf.argmax(tf.where(mask, merit, np.float64(-np.inf)), 1))
        return tf.reshape(tf.cast(tf.stack(entries, 1) + low, self.dtype), [-1, *self.shape])

    def uniform(self, draws: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        """[B] uniform draws -> B uniform actions, among those that any `masks` [B, M] allow.

        An unbounded side reaches to 1 past the other.
        """
        if self.discrete and masks is None:
            return (draws * self.count).astype(self.dtype)
        keys = splitmix(np.array(draws, float).view(np.uint64))[:, None]
        unit = uniform_hash(keys + np.arange(self.low.size, dtype=np.uint64))
        if masks is not None:
            ranks = (mask.cumsum(1) for mask in np.split(masks, np.cumsum(self.mask_sizes)[:-1], 1))
            values = [(x <= unit[:, [i]] * x[:, -1:]).sum(1) for i, x in enumerate(ranks)]
            return (np.transpose(values).reshape(-1, *self.shape) + self.low).astype(self.dtype)
        low, high = self.low.astype(float), self.high.astype(float)
        low = np.where(np.isfinite(low), low, np.minimum(high - 1, -1))
        high = np.where(np.isfinite(high), high, np.maximum(low + 1, 1))
        spread = low + unit.reshape(len(draws), *self.shape) * (high - low + self.whole)
        return np.clip(np.floor(spread) if self.whole else spread, low, high).astype(self.dtype)


def _bounds(space: Any) -> tuple[Any, Any]:
    match space_kind(space):
        case "Box":
            return space.low, space.high
        case "Discrete":
            return discrete_values(space)[0], discrete_values(space)[-1]
        case "MultiBinary":
            return np.zeros(space.shape), np.ones(space.shape)
        case "MultiDiscrete":
            start = getattr(space, "start", 0 * space.nvec)
            return start, start + space.nvec - 1
    raise InputError(f"actions must be Discrete, MultiDiscrete, MultiBinary or Box, not {space}")
