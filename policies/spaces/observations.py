"""Observations and actions as plain arrays, whatever space the environment declares.

Inside the library an observation is one flat row of D numbers, in which a Discrete entry is its
own integer, and a text is its bytes. Any action mask comes last. Spaces are read by class name,
so gym's and gymnasium's both fit.
"""

import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from policies.spaces.leaves import Leaf, TextLeaf
from policies.spaces.packing import Packing
from wae_support.errors import InputError

MAX_OBSERVATION_SIZE = 100_000
TEXT_KINDS = ("Text", "MissionSpace")
MASK = "action_mask"  # its name in `info`, and as an input of a saved model


class ObservationLayout:
    """Maps between raw observations and flat rows.

    `raw_structure` is a nest of `Leaf` with the environment's own keys. `structure` is the same
    with text for every key, as TensorFlow needs.
    """

    def __init__(self, space: Any) -> None:
        self.size = 0
        self.raw_structure = self._lay_out(space)
        self.structure = _map(lambda leaf: leaf, self.raw_structure, key=str)
        self.leaves: list[Leaf] = tf.nest.flatten(self.structure)
        self.mask: Leaf | None = None
        self._example: Any = None  # a raw observation, for the order of its keys
        if self.size > MAX_OBSERVATION_SIZE:
            raise InputError(
                f"an observation has {self.size} numbers; the limit is {MAX_OBSERVATION_SIZE}"
            )
        # That of a row that loses nothing, and that of a row in an episode.
        narrow = all(leaf.fits_float32 for leaf in self.leaves)
        self.dtype: np.dtype = np.dtype(np.float32 if narrow else np.float64)
        self.row_dtype: np.dtype = np.dtype(np.float32)
        if self._byte_images and all(leaf.fits_byte for leaf in self.leaves):
            self.dtype = self.row_dtype = np.dtype(np.uint8)
        self.packing = self._packing()

    def _lay_out(self, space: Any) -> Any:
        kind = space_kind(space)
        if kind == "Dict":
            keys = sorted(space.spaces, key=str)
            if len(set(map(str, keys))) < len(keys):
                raise InputError(f"two keys of an observation read the same as text: {keys}")
            return {key: self._lay_out(space.spaces[key]) for key in keys}
        if kind == "Tuple":
            return tuple(self._lay_out(part) for part in space.spaces)
        if kind in TEXT_KINDS:
            leaf: Leaf = TextLeaf.of(space, self.size)
        elif kind in ("Box", "Discrete", "MultiBinary", "MultiDiscrete"):
            values = discrete_values(space) if kind == "Discrete" else None
            leaf = Leaf(tuple(space.shape), np.dtype(space.dtype).name, self.size, values)
        else:
            raise InputError(
                f"observations must be Box, Discrete, Text, Tuple or Dict, not {space}"
            )
        self.size = leaf.columns.stop
        return leaf

    def add_mask(self, size: int) -> None:
        """From now on a row ends in so many columns, which say what actions are allowed."""
        self.mask = Leaf((size,), "bool", self.size, None)
        self.size = self.mask.columns.stop
        self.packing = self._packing()

    def masks(self, flat: Any) -> Any:
        """[B, D] -> bool [B, M], as an array or a tensor. None where rows have no mask."""
        return self.mask and flat[:, self.mask.columns] > 0

    @property
    def _byte_images(self) -> list[Leaf]:
        return [leaf for leaf in self.leaves if leaf.image_shape and leaf.fits_byte]

    def _packing(self) -> Packing | None:
        images = tuple(leaf.columns for leaf in self._byte_images)
        if not images or self.row_dtype == np.uint8:
            return None
        return Packing(images, np.delete(np.arange(self.size), np.r_[images]))

    def pack(self, rows: np.ndarray) -> np.ndarray:
        """[..., D] -> the form in which they are kept, with one byte a pixel."""
        return self.packing.pack(rows) if self.packing else rows.astype(self.row_dtype, copy=False)

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        return self.packing.unpack(packed) if self.packing else packed

    @property
    def row_bytes(self) -> int:
        """Of a packed row."""
        return self.pack(np.zeros(self.size)).nbytes

    def flatten(self, raw: Any) -> np.ndarray:
        """One raw observation -> [D]."""
        return self.join(self.parts([raw]))[0]

    def parts(self, raws: Sequence[Any]) -> list[np.ndarray]:
        """B raw observations -> [B, size] for each leaf, in the type that the environment gave."""
        self._example = raws[0]
        return _stack(self.raw_structure, raws)

    def parts_of_batch(self, batch: Any, count: int) -> list[np.ndarray]:
        """The same for one observation of a batched environment, whose arrays have `count` rows."""
        return [
            leaf.stack(functools.reduce(operator.getitem, path, batch)).reshape(count, leaf.size)
            for path, leaf in _paths(self.raw_structure)
        ]

    def batch_of(self, flat: np.ndarray) -> Any:
        """[B, D] -> one observation of a batched environment."""
        return _map(lambda leaf: leaf.read(flat), self.raw_structure)

    def one_of_tensor(self, row: tf.Tensor) -> Any:
        """[D] -> one observation, as tensors."""
        return _map(lambda leaf: leaf.read_tensor(row), self.raw_structure)

    def join(self, parts: list[np.ndarray], masks: np.ndarray | None = None) -> np.ndarray:
        """[B, size] for each leaf -> [B, D]. Without `masks` [B, M], every action is allowed."""
        if self.mask:
            parts = [
                *parts,
                np.ones((len(parts[0]), self.mask.size), bool) if masks is None else masks,
            ]
        if self.dtype == np.uint8:
            parts = list(map(_as_bytes, parts))
        return np.concatenate(parts, axis=1, dtype=self.dtype, casting="same_kind")

    def unflatten(self, flat: np.ndarray) -> list[Any]:
        """[B, D] -> B observations shaped as the environment gives them."""
        return _unstack(self.raw_structure, flat, self._example)

    def spec(self) -> Any:
        """The nest of `tf.TensorSpec` of one raw observation, in a dict with any mask."""
        specs = [
            tf.TensorSpec(leaf.shape, leaf.tensor_dtype, _joined("observation", *path))
            for path, leaf in _paths(self.structure)
        ]
        nest = tf.nest.pack_sequence_as(self.structure, specs)
        if not self.mask:
            return nest
        return {"observation": nest, MASK: tf.TensorSpec(self.mask.shape, tf.bool, MASK)}

    def input_specs(self) -> list[tf.TensorSpec]:
        """The batched inputs of a signature that takes observations: float32, or strings."""
        return [
            tf.TensorSpec([None, *leaf.shape], leaf.tensor_dtype, name)
            for name, leaf in self._input_leaves().items()
        ]

    def inputs(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """[B, D] -> those inputs, by name."""
        return {name: leaf.read(flat) for name, leaf in self._input_leaves().items()}

    def flatten_tensors(self, nest: Any) -> tf.Tensor:
        """Those inputs in their order, or batched tensors as `spec` nests them -> [B, D]."""
        if self.mask and isinstance(nest, Mapping):
            nest = [nest["observation"], nest[MASK]]
        texts = (leaf for leaf in self.leaves if isinstance(leaf, TextLeaf))
        parts = [
            next(texts).columns_of(part)
            if part.dtype == tf.string
            else tf.reshape(tf.cast(part, tf.float32), [-1, part.shape[1:].num_elements()])
            for part in tf.nest.flatten(nest)
        ]
        return tf.concat(parts, 1)

    def _input_leaves(self) -> dict[str, Leaf]:
        """One for each key of a Dict. A nested part is flat, unless it holds text."""
        parts, found = self.structure, dict[str, Leaf]()
        named = list((parts if isinstance(parts, dict) else {"observation": parts}).items())
        for key, part in named + [(MASK, self.mask)] * bool(self.mask):
            leaves = list(_paths(part, (key,)))
            if not isinstance(part, Leaf) and not any(isinstance(x, TextLeaf) for _, x in leaves):
                size = sum(leaf.size for _, leaf in leaves)
                leaves = [((key,), Leaf((size,), "float32", leaves[0][1].start, None))]
            for path, leaf in leaves:
                name = next(
                    n for i in itertools.count() if (n := _joined(*path) + "_" * i) not in found
                )
                is_text = isinstance(leaf, TextLeaf)
                found[name] = leaf if is_text else Leaf(leaf.shape, "float32", leaf.start, None)
        return found

    @property
    def _sources(self) -> list[Leaf]:
        """Of a row's columns."""
        return [*self.leaves, self.mask] if self.mask else self.leaves

    def features(self, flat: Any) -> tf.Tensor:
        """[B, D] -> [B, F] float32, what a network should see: Discrete entries become one-hot."""
        flat = tf.cast(flat, tf.float32)
        return tf.concat([leaf.features(flat) for leaf in self._sources], axis=1)

    def feature_slices(self) -> list[tuple[Leaf, slice]]:
        """Where the features of each leaf stand, and those of any mask."""
        ends = itertools.accumulate(leaf.width for leaf in self._sources)
        return [(x, slice(end - x.width, end)) for x, end in zip(self._sources, ends, strict=True)]

    def nearest(self, features: tf.Tensor) -> tf.Tensor:
        """[B, F] -> [B, D], the observations whose features these most resemble."""
        return tf.concat([leaf.nearest(features[:, own]) for leaf, own in self.feature_slices()], 1)

    def one_hot_columns(self) -> np.ndarray:
        """[F] bool, the features that come from Discrete entries, text or the mask."""
        bits = [leaf.is_categorical or leaf is self.mask for leaf in self._sources]
        return np.repeat(bits, [leaf.width for leaf in self._sources])

    @property
    def image_shape(self) -> tuple[int, ...]:
        """(height, width, channels) if an observation is one image of bytes, or else ()."""
        leaf = self.structure
        is_image = isinstance(leaf, Leaf) and leaf.dtype == "uint8" and len(leaf.shape) == 3
        return leaf.shape if is_image else ()

    def column_names(self) -> list[str]:
        """Each column as a label's expression would name it."""
        names = [
            name
            for path, leaf in _paths(self.raw_structure)
            for name in leaf.names("obs" + "".join(f"[{key!r}]" for key in path))
        ]
        return names + (self.mask.names(f"info[{MASK!r}]") if self.mask else [])

    def number_columns(self) -> np.ndarray:
        """The columns that hold no text."""
        return np.r_[(slice(0), *(x.columns for x in self._sources if not isinstance(x, TextLeaf)))]

    def shown(self, row: np.ndarray) -> str:
        """[D] -> its numbers, and then its texts."""
        texts = (repr(x.read(row[None])[0]) for x in self.leaves if isinstance(x, TextLeaf))
        return " ".join([str(row[self.number_columns()]), *texts])


def tensor_name(key: str) -> str:
    """A Dict's key as the name of a signature's input, which cannot hold every character."""
    return re.sub(r"^(?![A-Za-z0-9])", "x", re.sub(r"[^A-Za-z0-9_./-]", "_", str(key)))


def space_kind(space: Any) -> str:
    bases = type(space).__mro__
    own = (c.__name__ for c in bases if c.__module__.startswith("gym") or c.__name__ in TEXT_KINDS)
    return next(own, "")


def discrete_values(space: Any) -> range:
    start = int(getattr(space, "start", 0))  # gym 0.21 has none
    return range(start, start + int(space.n))


def _joined(*path: Any) -> str:
    return tensor_name("/".join(map(str, path)))


def _as_bytes(part: np.ndarray) -> np.ndarray:
    narrow = part.astype(np.uint8, copy=False)
    if narrow is not part and not np.array_equal(narrow, part):
        raise ValueError("a number is no byte")
    return narrow


def _items(structure: Any) -> Any:
    return structure.items() if isinstance(structure, Mapping) else enumerate(structure)


def _paths(structure: Any, above: tuple = ()) -> Iterator[tuple[tuple, Leaf]]:
    """Each leaf with the keys that lead to it, in the order of the row."""
    if isinstance(structure, Leaf):
        yield above, structure
    else:
        for key, part in _items(structure):
            yield from _paths(part, (*above, key))


def _map(function: Callable[[Leaf], Any], structure: Any, key: Callable = lambda k: k) -> Any:
    if isinstance(structure, Leaf):
        return function(structure)
    mapped = {key(name): _map(function, part, key) for name, part in _items(structure)}
    return mapped if isinstance(structure, Mapping) else tuple(mapped.values())


def _stack(structure: Any, raws: Sequence[Any]) -> list[np.ndarray]:
    if isinstance(structure, Leaf):
        return [structure.stack(raws)]
    parts = _items(structure)
    return [array for key, part in parts for array in _stack(part, [raw[key] for raw in raws])]


def _unstack(structure: Any, flat: np.ndarray, example: Any) -> list[Any]:
    if isinstance(structure, Leaf):
        column = structure.read(flat)
        return list(column) if structure.values is None else column.tolist()
    is_dict = isinstance(structure, Mapping)
    keys = [k for k in example or structure if k in structure] if is_dict else range(len(structure))
    columns = [_unstack(structure[k], flat, None if example is None else example[k]) for k in keys]
    rows = zip(*columns, strict=True)
    return [dict(zip(keys, row, strict=True)) for row in rows] if is_dict else list(rows)
