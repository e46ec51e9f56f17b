"""The encoder convolves a large image, and reads the digits of a small one."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from policies.networks.layers import ACTIVATIONS, Convolutions, mlp
from policies.spaces.leaves import Leaf
from policies.spaces.observations import ObservationLayout

MIN_SIDE = 16  # a smaller image is a grid, which dense layers learn sooner
DIGITS = 4  # binary ones, of a cell of a grid
PATCHES_A_SIDE, MAX_PATCH = 12, 4  # the fewest that the first layer leaves; in pixels a side
LAST_SIDE = 7  # the later layers halve the image down to this
IMAGE_FEATURES = 128


def images(observations: ObservationLayout) -> list[tuple[Leaf, slice]]:
    """Those that are worth convolving, each with the place of its features."""
    slices = observations.feature_slices()
    return [(x, own) for x, own in slices if min(x.image_shape[:2], default=0) >= MIN_SIDE]


def grid_columns(observations: ObservationLayout) -> np.ndarray:
    """Those of the small images of bytes."""
    small = (x for x in observations.leaves if 0 < min(x.image_shape[:2], default=0) < MIN_SIDE)
    return np.r_[(slice(0), *(leaf.columns for leaf in small))]


def digits(cells: tf.Tensor) -> tf.Tensor:
    """[B, N] -> [B, N·DIGITS], the lowest ones.

    A grid's numbers often name kinds of things, and their order means nothing. With the digits,
    dense layers tell them apart from far less data.
    """
    cells = tf.cast(cells, tf.int32)
    found = [tf.bitwise.right_shift(cells, place) & 1 for place in range(DIGITS)]
    return tf.cast(tf.concat(found, 1), tf.float32)


class ImageEncoder(tf.Module):
    """Features [B, F] -> [B, outputs]. Dense layers join the convolved images and the rest."""

    def __init__(
        self,
        observations: ObservationLayout,
        size: int,
        hidden: Sequence[int],
        outputs: int,
        activation: str,
        rng: np.random.Generator,
    ) -> None:
        """The `size` features are those of the layout, and then any digits."""
        super().__init__()
        found, slices = images(observations), observations.feature_slices()
        rest = [own for leaf, own in slices if (leaf, own) not in found]
        if (end := slices[-1][1].stop) < size:
            rest.append(slice(end, size))
        # Functions, since a tf.Module would track the leaves and slices themselves.
        self._images = lambda features: [leaf.image(features[:, own]) for leaf, own in found]
        self._rest = lambda features: [features[:, own] for own in rest]
        self._activation = activation
        self.convolutions = [
            Convolutions(leaf.image_shape, IMAGE_FEATURES, rng, _layers(leaf.image_shape))
            for leaf, _ in found
        ]
        inputs = IMAGE_FEATURES * len(found) + sum(own.stop - own.start for own in rest)
        self.head = mlp(inputs, hidden, outputs, activation, rng)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        pairs = zip(self.convolutions, self._images(features), strict=True)
        seen = (ACTIVATIONS[self._activation](network(image)) for network, image in pairs)
        return self.head(*seen, *self._rest(features))


def _layers(shape: Sequence[int]) -> list[tuple[int, int]]:
    """The kernel's side and the stride of each. Patches cost less than overlapping kernels."""
    patch = int(np.clip(min(shape[:2]) // PATCHES_A_SIDE, 1, MAX_PATCH))
    halvings = int(np.ceil(np.log2(max(shape[:2]) / patch / LAST_SIDE)))
    return [(patch, patch) if patch > 1 else (3, 1), *[(3, 2)] * halvings]
