"""Network builders that all learners share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

ACTIVATIONS = {
    "relu": tf.nn.relu,
    "leaky_relu": tf.nn.leaky_relu,
    "tanh": tf.nn.tanh,
    "silu": lambda x: x * tf.sigmoid(x),
    "smooth_elu": lambda x: tf.nn.softplus(2 * x + 2) / 2 - 1,
    "elu": tf.nn.elu,
    "norm_relu": lambda x: tf.nn.relu(layer_norm(x)),
}
FILTERS, HALVINGS = 32, ((3, 2),) * 4
MAX_SPREAD = 50  # the largest deviation that a Standardiser leaves to its `possible` rows


def layer_norm(x: tf.Tensor) -> tf.Tensor:
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-5)


def _glorot(shape: Sequence[int], rng: np.random.Generator) -> tf.Variable:
    """A kernel [..., inputs, outputs]."""
    limit = np.sqrt(6 / (math.prod(shape[:-2]) * sum(shape[-2:])))
    return tf.Variable(rng.uniform(-limit, limit, shape), dtype=tf.float32)


class Mlp(tf.Module):
    """Dense layers with a linear last one. A plain module traces and saves faster than Keras."""

    def __init__(self, sizes: Sequence[int], activation: str, rng: np.random.Generator) -> None:
        super().__init__()
        self._activation = activation
        self.kernels, self.biases = [], []
        for inputs, outputs in zip(sizes, sizes[1:], strict=False):
            self.kernels.append(_glorot((inputs, outputs), rng))
            self.biases.append(tf.Variable(np.zeros(outputs, np.float32)))

    def __call__(self, *inputs: tf.Tensor) -> tf.Tensor:
        """The inputs, each [B, ·], are joined side by side. Their type sets the precision."""
        x = tf.concat(inputs, axis=-1)
        for layer, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True)):
            x = ACTIVATIONS[self._activation](x) if layer else x
            x = x @ tf.cast(kernel, x.dtype) + tf.cast(bias, x.dtype)
        return x

    def input_norms(self) -> tf.Tensor:
        """[inputs] the norm of each input's weights. Their sum is the group lasso penalty."""
        return tf.sqrt(tf.reduce_sum(tf.square(self.kernels[0]), 1) + 1e-8)


def mlp(
    inputs: int, hidden: Sequence[int], outputs: int, activation: str, rng: np.random.Generator
) -> Mlp:
    return Mlp([inputs, *hidden, outputs], activation, rng)


class Convolutions(tf.Module):
    """Images [B, H·W·C] or [B, H, W, C] -> [B, outputs]. Their type sets the precision."""

    def __init__(
        self,
        shape: Sequence[int],
        outputs: int,
        rng: np.random.Generator,
        layers: Sequence[tuple[int, int]] = HALVINGS,
    ) -> None:
        """Each of the `layers` is the side of a kernel, and its stride."""
        super().__init__()
        self._shape = height, width, channels = tuple(shape)
        sides, self._strides = zip(*layers, strict=True)
        self.kernels = [
            _glorot((side, side, FILTERS if i else channels, FILTERS), rng)
            for i, side in enumerate(sides)
        ]
        self.biases = [tf.Variable(np.zeros(FILTERS, np.float32)) for _ in sides]
        shrunk = math.prod(self._strides)
        self._size = math.ceil(height / shrunk) * math.ceil(width / shrunk) * FILTERS
        self.head = mlp(self._size, (), outputs, "relu", rng)

    def __call__(self, rows: tf.Tensor) -> tf.Tensor:
        x = tf.reshape(rows, [-1, *self._shape])
        for kernel, bias, stride in zip(self.kernels, self.biases, self._strides, strict=True):
            x = tf.nn.conv2d(x, tf.cast(kernel, x.dtype), stride, "SAME")
            x = tf.nn.relu(x + tf.cast(bias, x.dtype))
        return self.head(tf.reshape(x, [-1, self._size]))


class Chain(tf.Module):
    """One network, then another."""

    def __init__(self, first: Callable[..., tf.Tensor], second: Callable[..., tf.Tensor]) -> None:
        super().__init__()
        self.first, self.second = first, second

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return self.second(self.first(x))


class Standardiser(tf.Module):
    """Shifts and scales each column to the mean 0 and deviation 1 that it has in some data."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean = tf.Variable(np.zeros(size, np.float32), trainable=False)
        self.scale = tf.Variable(np.ones(size, np.float32), trainable=False)

    def fit(self, data: np.ndarray, possible: np.ndarray | None = None) -> None:
        """A constant column keeps its scale. `possible` rows bound each scale from below."""
        deviation = data.std(axis=0, dtype=np.float64)
        if possible is not None:
            deviation = np.maximum(deviation, possible.std(axis=0, dtype=np.float64) / MAX_SPREAD)
        self.mean.assign(data.mean(axis=0, dtype=np.float64).astype(np.float32))
        self.scale.assign(np.where(deviation > 1e-8, deviation, 1).astype(np.float32))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return (x - self.mean) / self.scale


class _Keras3(tf.Module):
    """Its variables wrap TensorFlow's, where no module would find them to train or to save."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self._call, self._held = network.__call__, [each.value for each in network.variables]

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        return self._call(inputs)


def as_module(network: Any, inputs: int) -> Any:
    """A user's own network of [B, inputs], with its variables made."""
    network(tf.zeros([1, inputs]))
    is_keras_3 = hasattr(network, "stateless_call")
    return _Keras3(network) if is_keras_3 else network
