"""The latent model's replay buffers. The one for images keeps each frame once, as bytes."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from policies.spaces.observations import ObservationLayout
from reinforcement_learning.learning.replay_buffer import ReplayBuffer
from wae_mdp.latent.images import images
from wae_mdp.training.samples import Samples
from wae_support.batching import in_chunks

MAX_FRAME_BYTES = 2**30  # of a buffer whose observations share no frame


class Replay(ReplayBuffer):
    """Of `Samples`, whose observations are in the form that `stored` gives them."""

    def stored(self, rows: Any) -> np.ndarray:
        """[V, D] -> [V, ·]."""
        return np.asarray(rows)

    def arrays(self) -> list[np.ndarray]:
        """For a checkpoint."""
        return list(self.rows())

    def load(self, arrays: Sequence[np.ndarray], added: int) -> None:
        self.restore(Samples(*arrays), added)


class FrameReplay(Replay):
    """A stored observation is a few `bytes`: one for each frame, and those between the images.

    Equal frames that are added together are one object, which lives until its last row is replaced.
    """

    def __init__(self, capacity: int, layout: ObservationLayout) -> None:
        super().__init__(min(capacity, MAX_FRAME_BYTES // layout.row_bytes))
        self._layout, numbers = layout, np.zeros(layout.size)
        for leaf, _ in images(layout):
            frames = 1 if leaf.shape[:2] == leaf.image_shape[:2] else leaf.shape[0]
            numbers[leaf.columns] = 1 + np.arange(frames).repeat(leaf.size // frames) % 2
        packed = layout.pack(numbers)
        self._dtype, self._cuts = packed.dtype, np.flatnonzero(np.diff(packed)) + 1

    def stored(self, rows: Any) -> np.ndarray:
        known: dict[bytes, bytes] = {}

        def shared(chunk: np.ndarray) -> np.ndarray:
            parts = np.split(self._layout.pack(chunk), self._cuts, 1)
            frames = (frame.tobytes() for row in zip(*parts, strict=True) for frame in row)
            return _objects([known.setdefault(x, x) for x in frames]).reshape(len(chunk), -1)

        return in_chunks(shared, rows)

    def take(self, index: np.ndarray) -> Samples:
        def rows(frames: np.ndarray) -> np.ndarray:
            packed = np.frombuffer(b"".join(frames.flat), self._dtype)
            return self._layout.unpack(packed.reshape(*index.shape, -1))

        return super().take(index).with_observations(rows)

    def arrays(self) -> list[np.ndarray]:
        """The columns with a number for each frame, then all the frames, and where each ends."""
        numbers: dict[bytes, int] = {}
        number = np.vectorize(lambda frame: numbers.setdefault(frame, len(numbers)), [np.int64])
        columns, ends = self.rows().with_observations(number), np.cumsum([*map(len, numbers)])
        return [*columns, np.frombuffer(b"".join(numbers), np.uint8), ends]

    def load(self, arrays: Sequence[np.ndarray], added: int) -> None:
        *columns, data, ends = arrays
        frames = _objects([data[a:b].tobytes() for a, b in itertools.pairwise([0, *ends])])
        self.restore(Samples(*columns).with_observations(frames.take), added)


def _objects(frames: list[bytes]) -> np.ndarray:
    return np.fromiter(frames, object, len(frames))
