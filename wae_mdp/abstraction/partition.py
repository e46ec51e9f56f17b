"""Decision trees that split codes into finer states. The policy still sees only the code."""

import dataclasses

import numpy as np
import tensorflow as tf

from wae_mdp.latent.model import LatentModel

CODE_BITS = 32  # a state is its code, plus the number of its leaf above these bits
MAX_RAW_FEATURES = 32  # an observation with more is split on the encoder's logits alone


@dataclasses.dataclass(frozen=True)
class Forest:
    """Node i < len(codes) is the root of codes[i]. A node's children are `left`, `left` + 1."""

    codes: np.ndarray  # [R] sorted
    feature: np.ndarray  # [nodes]
    threshold: np.ndarray  # [nodes] the right child takes greater values
    left: np.ndarray  # [nodes] 0 in a leaf
    depth: int = 0

    @staticmethod
    def of_roots(codes: np.ndarray) -> Forest:
        zeros = np.zeros(len(codes), np.int64)
        return Forest(codes, zeros, zeros.astype(float), zeros)

    def split(self, leaves: np.ndarray, feature: np.ndarray, threshold: np.ndarray) -> Forest:
        def grown(column: np.ndarray, values: np.ndarray) -> np.ndarray:
            column = np.pad(column, (0, 2 * len(leaves)))
            column[leaves] = values
            return column

        left = len(self.left) + 2 * np.arange(len(leaves))
        columns = grown(self.feature, feature), grown(self.threshold, threshold)
        return Forest(self.codes, *columns, grown(self.left, left), self.depth + 1)

    def descend(self, nodes: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
        """One level down from `nodes` [B], given `features` [B, K]. Leaves stay."""
        value = tf.gather(features, tf.gather(self.feature, nodes), batch_dims=1)
        left = tf.gather(self.left, nodes)
        right = tf.cast(value > tf.gather(self.threshold, nodes), tf.int64)
        return tf.where(left > 0, left + right, nodes)

    def leaves(self, roots: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
        """All the way down."""
        (leaves,) = tf.while_loop(
            lambda _: True,
            lambda nodes: [self.descend(nodes, features)],
            [roots],
            shape_invariants=[tf.TensorShape([None])],
            maximum_iterations=self.depth,
        )
        return leaves

    def states(self, codes: tf.Tensor, nodes: tf.Tensor) -> tf.Tensor:
        """A code that is not split is its own state."""
        return tf.where(nodes < len(self.codes), codes, codes + nodes * 2**CODE_BITS)


def split_features(model: LatentModel, observations: tf.Tensor) -> tf.Tensor:
    """[B, D] -> [B, K] float64: the encoder's logits, then the standardised observation."""
    raw = tf.cast(model.features(observations), tf.float64)
    logits = tf.cast(model.free_logits(raw), tf.float64)
    return tf.concat([logits, raw], -1) if model.feature_size <= MAX_RAW_FEATURES else logits


@dataclasses.dataclass(frozen=True)
class Partition:
    """From observations and their codes to states. Without a forest, those are the codes."""

    model: LatentModel
    forest: Forest | None = None

    def __call__(self, observations: tf.Tensor, codes: tf.Tensor) -> tf.Tensor:
        if (forest := self.forest) is None or not forest.depth:
            return codes
        features = split_features(self.model, observations)
        roots, has_root = find(forest.codes, codes)
        return tf.where(has_root, forest.states(codes, forest.leaves(roots, features)), codes)


def find(ordered: tf.Tensor, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For each key, an index into `ordered`, and whether the key stands there."""
    last = tf.size(ordered, tf.int64) - 1
    index = tf.minimum(tf.searchsorted(ordered, keys, out_type=tf.int64), last)
    return index, tf.gather(ordered, index) == keys
