"""Network builders that all learners share."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

ACTIVATIONS = {
    "relu": tf.nn.relu,
    "leaky_relu": tf.nn.leaky_relu,
    "tanh": tf.nn.tanh,
    "silu": lambda x: x * tf.sigmoid(x),
    "smooth_elu": lambda x: tf.nn.softplus(2 * x + 2) / 2 - 1,
}


class Mlp(tf.Module):
    """Dense layers with a linear last one. A plain module traces and saves faster than Keras."""

    def __init__(self, sizes: Sequence[int], activation: str, rng: np.random.Generator) -> None:
        super().__init__()
        self._activation = activation
        self.kernels, self.biases = [], []
        for inputs, outputs in zip(sizes, sizes[1:], strict=False):
            limit = np.sqrt(6 / (inputs + outputs))
            kernel = rng.uniform(-limit, limit, (inputs, outputs))
            self.kernels.append(tf.Variable(kernel, dtype=tf.float32))
            self.biases.append(tf.Variable(np.zeros(outputs, np.float32)))

    def __call__(self, *inputs: tf.Tensor) -> tf.Tensor:
        """The inputs, each [B, ·], are joined side by side. Their type sets the precision."""
        x = tf.concat(inputs, axis=-1)
        for layer, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True)):
            x = ACTIVATIONS[self._activation](x) if layer else x
            x = x @ tf.cast(kernel, x.dtype) + tf.cast(bias, x.dtype)
        return x


def mlp(
    inputs: int, hidden: Sequence[int], outputs: int, activation: str, rng: np.random.Generator
) -> Mlp:
    return Mlp([inputs, *hidden, outputs], activation, rng)


class Standardiser(tf.Module):
    """Shifts and scales each column to the mean 0 and deviation 1 that it has in some data."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean = tf.Variable(np.zeros(size, np.float32), trainable=False)
        self.scale = tf.Variable(np.ones(size, np.float32), trainable=False)

    def fit(self, data: np.ndarray, possible: np.ndarray | None = None) -> None:
        """A constant column keeps its scale, and none is so fine that `possible` rows look huge."""
        deviation = data.std(axis=0, dtype=np.float64)
        if possible is not None:
            deviation = np.maximum(deviation, possible.std(axis=0, dtype=np.float64) / 50)
        self.mean.assign(data.mean(axis=0, dtype=np.float64).astype(np.float32))
        self.scale.assign(np.where(deviation > 1e-8, deviation, 1).astype(np.float32))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return (x - self.mean) / self.scale
