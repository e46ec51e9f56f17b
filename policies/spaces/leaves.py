"""One array or text of an observation: its columns in a flat row, and its features."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from wae_support.errors import InputError

MAX_ONE_HOT = 20_000  # values; a network sees a larger Discrete as its binary digits
MIN_BYTE_IMAGE_SIDE, MIN_FLOAT_IMAGE_SIDE = 5, 32
MIN_TEXT_BYTES, MAX_TEXT_BYTES = 256, 4096  # of the room for a text in a row
WORD_BUCKETS = 128
CACHED_TEXTS = 2**14


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array of an observation, and the columns of the flat row that hold it."""

    shape: tuple[int, ...]
    dtype: str
    start: int
    values: range | None  # of a Discrete space

    @property
    def size(self) -> int:
        """Of its columns."""
        return math.prod(self.shape)

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.size)

    @property
    def tensor_dtype(self) -> tf.DType:
        return tf.as_dtype(np.dtype(self.dtype))

    @property
    def digits(self) -> int:
        """How many binary digits stand for it, or 0."""
        count = len(self.values or ())
        return (count - 1).bit_length() if count > MAX_ONE_HOT else 0

    @property
    def width(self) -> int:
        """Of its features."""
        return self.digits or len(self.values or range(self.size))

    @property
    def is_categorical(self) -> bool:
        """Whether its features are bits that stand for a value."""
        return self.values is not None

    @property
    def fits_float32(self) -> bool:
        if self.values is None:
            return np.can_cast(self.dtype, np.float32)
        return max(-self.values.start, self.values.stop) <= 2**24

    @property
    def fits_byte(self) -> bool:
        if self.values is None:
            return np.can_cast(self.dtype, np.uint8)
        return self.values.start >= 0 and self.values.stop <= 256

    @property
    def image_shape(self) -> tuple[int, ...]:
        """(height, width, channels), with stacked frames as channels, or () if it is no image."""
        least = MIN_BYTE_IMAGE_SIDE if self.dtype == "uint8" else MIN_FLOAT_IMAGE_SIDE
        if not 2 <= len(self.shape) <= 4:
            return ()
        height, width = self.shape[self._height_axis :][:2]
        return (height, width, self.size // (height * width)) if min(height, width) >= least else ()

    @property
    def _height_axis(self) -> int:
        """The first of the two neighbouring axes whose shorter one is longest."""
        return int(np.argmax(np.minimum(self.shape[:-1], self.shape[1:])))

    def image(self, numbers: tf.Tensor) -> tf.Tensor:
        """[B, size] -> [B, height, width, channels]."""
        height, width, channels = self.image_shape
        before = math.prod(self.shape[: self._height_axis])
        if before > 1:
            frames = tf.reshape(numbers, [-1, before, height * width, channels // before])
            numbers = tf.transpose(frames, [0, 2, 1, 3])
        return tf.reshape(numbers, [-1, height, width, channels])

    def features(self, flat: tf.Tensor) -> tf.Tensor:
        if self.values is None:
            return flat[:, self.columns]
        index = tf.cast(flat[:, self.start], tf.int64) - self.values.start
        if self.digits:
            return tf.cast(index[:, None] // 2 ** np.arange(self.digits) % 2, tf.float32)
        return tf.one_hot(index, len(self.values))

    def nearest(self, features: tf.Tensor) -> tf.Tensor:
        """The inverse of `features`."""
        if self.values is None:
            return features
        index = tf.argmax(features, 1)
        if self.digits:
            index = tf.reduce_sum(
                tf.cast(features > 0.5, tf.int64) * 2 ** np.arange(self.digits), 1
            )
        return tf.cast(tf.minimum(index + self.values.start, self.values[-1])[:, None], tf.float32)

    def stack(self, raws: Sequence[Any]) -> np.ndarray:
        """B values as the environment gave them -> [B, size]."""
        return np.asarray(raws).reshape(len(raws), self.size)

    def read(self, flat: np.ndarray) -> np.ndarray:
        """[B, D] -> [B, ...] as the environment gives them."""
        return flat[:, self.columns].reshape(len(flat), *self.shape).astype(self.dtype)

    def read_tensor(self, row: tf.Tensor) -> tf.Tensor:
        """[D] -> its value, in the type of the row."""
        return tf.reshape(row[self.columns], self.shape)

    def names(self, prefix: str) -> list[str]:
        """Of each column."""
        return [prefix + "".join(f"[{i}]" for i in at) for at in np.ndindex(*self.shape)]


@dataclasses.dataclass(frozen=True)
class TextLeaf(Leaf):
    """Its columns are the text in UTF-8, filled up with zeros, and then its features.

    Those are a bit for each bucket that a word, or a pair of neighbouring words, is hashed to.
    """

    room: int  # in bytes

    is_categorical = fits_float32 = fits_byte = True

    @staticmethod
    def of(space: Any, start: int) -> TextLeaf:
        longest = 4 * (getattr(space, "max_length", None) or 0)  # UTF-8 takes up to 4 bytes
        return TextLeaf(
            (), "object", start, None, int(np.clip(longest, MIN_TEXT_BYTES, MAX_TEXT_BYTES))
        )

    @property
    def size(self) -> int:
        return self.room + WORD_BUCKETS

    @property
    def width(self) -> int:
        return WORD_BUCKETS

    def features(self, flat: tf.Tensor) -> tf.Tensor:
        return flat[:, self.start + self.room : self.columns.stop]

    def nearest(self, features: tf.Tensor) -> tf.Tensor:
        """Hashed words do not give a text back, so it is empty."""
        return tf.pad(tf.cast(features > 0.5, tf.float32), [[0, 0], [self.room, 0]])

    def stack(self, raws: Sequence[Any]) -> np.ndarray:
        return np.array([_text_columns(self, raw) for raw in raws])

    def read(self, flat: np.ndarray) -> np.ndarray:
        encoded = flat[:, self.start : self.start + self.room].astype(np.uint8)
        return np.array([row.tobytes().rstrip(b"\0").decode() for row in encoded], object)

    def read_tensor(self, row: tf.Tensor) -> tf.Tensor:
        characters = [b"", *(bytes([code]) for code in range(1, 256))]
        codes = tf.cast(row[self.start : self.start + self.room], tf.int32)
        return tf.strings.reduce_join(tf.gather(characters, codes))

    def columns_of(self, texts: tf.Tensor) -> tf.Tensor:
        """[B] strings -> [B, size] float32."""
        encoded = tf.io.decode_raw(texts, tf.uint8, fixed_length=self.room)
        return tf.concat([tf.cast(encoded, tf.float32), _hashed_words(texts)], 1)

    def names(self, prefix: str) -> list[str]:
        return [prefix] * self.size


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def _hashed_words(texts: tf.Tensor) -> tf.Tensor:
    """[B] -> [B, buckets] float32."""
    grams = tf.strings.ngrams(tf.strings.split("^ " + texts + " $"), [1, 2])
    buckets = tf.strings.to_hash_bucket_fast(grams.values, WORD_BUCKETS)
    places = tf.stack([grams.value_rowids(), buckets], 1)
    counts = tf.scatter_nd(places, tf.ones_like(buckets), [tf.size(texts, tf.int64), WORD_BUCKETS])
    return tf.cast(counts > 0, tf.float32)


@functools.lru_cache(CACHED_TEXTS)
def _text_columns(leaf: TextLeaf, text: str) -> np.ndarray:
    if len(encoded := str.encode(text)) > leaf.room:
        raise InputError(
            f"an observation has a text of {len(encoded)} bytes, and its space has room for "
            f"{leaf.room}; a Text space with a larger max_length has up to {MAX_TEXT_BYTES}"
        )
    words = _hashed_words(tf.constant([encoded]))[0].numpy().astype(np.uint8)
    return np.concatenate([np.frombuffer(encoded.ljust(leaf.room, b"\0"), np.uint8), words])
