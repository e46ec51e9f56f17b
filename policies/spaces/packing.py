"""Rows in which an image stands beside wider numbers, stored with one byte a pixel."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

WIDE = np.dtype(np.float32)


class Packing(NamedTuple):
    """A packed row is the columns of the images, and then the bytes of all others as float32."""

    images: tuple[slice, ...]
    others: np.ndarray  # the numbers of their columns

    def pack(self, rows: np.ndarray) -> np.ndarray:
        """[..., D] -> [..., bytes]."""
        wide = np.ascontiguousarray(rows[..., self.others], WIDE).view(np.uint8)
        parts = [*(rows[..., image] for image in self.images), wide]
        return np.concatenate(parts, -1, dtype=np.uint8, casting="unsafe")

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        sizes = [image.stop - image.start for image in self.images]
        *pixels, wide = np.split(packed, np.cumsum(sizes), -1)
        rows = np.empty((*packed.shape[:-1], sum(sizes) + len(self.others)), WIDE)
        rows[..., self.others] = np.ascontiguousarray(wide).view(WIDE)
        for image, values in zip(self.images, pixels, strict=True):
            rows[..., image] = values
        return rows


@dataclasses.dataclass(frozen=True)
class PackedRows:
    """Stands for an array [V, D], and unpacks only the rows that are asked for."""

    packed: np.ndarray
    packing: Packing

    dtype = WIDE

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self[:0].shape[1]

    def __len__(self) -> int:
        return len(self.packed)

    def __getitem__(self, index: Any) -> np.ndarray:
        rows, *columns = index if isinstance(index, tuple) else [index]
        return self.packing.unpack(self.packed[rows])[..., *columns]

    def __array__(self, dtype: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def some_rows(rows: Any, index: Any) -> Any:
    """Of an array or of `PackedRows`, which stay packed."""
    return (
        PackedRows(rows.packed[index], rows.packing)
        if isinstance(rows, PackedRows)
        else rows[index]
    )


def joined_rows(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], PackedRows):
        return PackedRows(np.concatenate([part.packed for part in parts]), parts[0].packing)
    return np.concatenate(parts)
