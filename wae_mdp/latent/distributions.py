"""Distributions over bits and latent actions, relaxed or at temperature zero."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow_probability import bijectors as tfb
from tensorflow_probability import distributions as tfd

from policies.networks.layers import ACTIVATIONS, mlp


class _Sigmoid(tfb.Sigmoid):
    """TensorFlow Probability's own has a NaN gradient past 88, which low temperatures reach."""

    def _forward(self, x: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(x)


class _OneHotCategorical(tfd.OneHotCategorical):
    """TensorFlow Probability's own passes no gradient to the value, which an encoder needs."""

    def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(x * tf.nn.log_softmax(self.logits), -1)


def bernoulli(logits: tf.Tensor, temperature: float = 0, noise: Any = 1.0) -> tfd.Distribution:
    """One bit for each logit α. Relaxed, it is σ((α + noise × l) / temperature), l logistic.

    With a `noise` of 1 that is `tfd.RelaxedBernoulli`, but for the `_Sigmoid`. Its `distribution`
    is that of the sigmoid's argument, whose density stays finite at any temperature.
    """
    if not temperature:
        return tfd.Bernoulli(logits=logits, dtype=logits.dtype)
    logistic = tfd.Logistic(logits / temperature, noise / temperature)
    return tfd.TransformedDistribution(logistic, _Sigmoid())


def categorical(logits: tf.Tensor, temperature: float = 0) -> tfd.Distribution:
    """Over one-hot vectors [B, A]; relaxed, over the simplex."""
    if not temperature:
        return _OneHotCategorical(logits=logits, dtype=logits.dtype)
    return tfd.RelaxedOneHotCategorical(temperature, logits=logits)


def straight_through(value: tf.Tensor, surrogate: tf.Tensor) -> tf.Tensor:
    """`value`, with the gradient of `surrogate`."""
    value = tf.stop_gradient(tf.cast(value, surrogate.dtype))
    return value + (surrogate - tf.stop_gradient(surrogate))


def hard_bits(relaxed: tf.Tensor) -> tf.Tensor:
    """The nearest bits, with the gradient of the relaxed ones."""
    return straight_through(relaxed > 0.5, relaxed)


def hard_choice(relaxed: tf.Tensor) -> tf.Tensor:
    """The nearest one-hot vector, with the gradient of the relaxed one."""
    return straight_through(tf.one_hot(tf.argmax(relaxed, -1), relaxed.shape[-1]), relaxed)


def pack(bits: tf.Tensor) -> tf.Tensor:
    """[B, n] -> [B] int64, with bit i worth 2^i."""
    return tf.reduce_sum(tf.cast(bits, tf.int64) * 2 ** np.arange(bits.shape[-1]), -1)


def unpack(codes: tf.Tensor, size: int) -> tf.Tensor:
    """[B] int64 -> its lowest bits, [B, size] float32."""
    return tf.cast(tf.bitwise.right_shift(codes[:, None], np.arange(size)) % 2, tf.float32)


def centre(bits: tf.Tensor) -> tf.Tensor:
    """Bits as networks take them, in [−1, 1]."""
    return 2 * bits - 1


class BitModel(tf.Module, abc.ABC):
    """A distribution over `size` bits given a context [B, C]."""

    size: int

    @abc.abstractmethod
    def logits(self, bits: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        """[B, n], [B, C] -> α [B, n], where α_i depends on no bit from i on."""

    @abc.abstractmethod
    def distribution(self, context: tf.Tensor, temperature: float = 0) -> tfd.Distribution:
        """Over [B, n]. Relaxed, bit i is σ((α_i + l_i) / temperature), with l_i logistic."""

    def conditionals(
        self, bits: tf.Tensor, context: tf.Tensor, temperature: float = 0
    ) -> tfd.Distribution:
        """Of each bit, given the `bits` before it."""
        return bernoulli(self.logits(bits, context), temperature)

    def log_prob(self, bits: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        """[B], at temperature zero. A gradient passes to `bits`."""
        return self.distribution(context).log_prob(bits)


class IndependentBits(BitModel):
    """The VAE-MDP's transitions."""

    def __init__(
        self,
        size: int,
        context_size: int,
        hidden: Sequence[int],
        activation: str,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.size, self.network = size, mlp(context_size, hidden, size, activation, rng)

    def logits(self, bits: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        return self.network(context)

    def distribution(self, context: tf.Tensor, temperature: float = 0) -> tfd.Distribution:
        return tfd.Independent(bernoulli(self.network(context), temperature), 1)


class BitFlow(BitModel):
    """TensorFlow Probability's conditional MADE gives the logits. From bit `learned` on they are 0.

    The MADE's first input is a constant. Without it no hidden unit would feed the first bit.
    """

    def __init__(
        self,
        size: int,
        context_size: int,
        hidden: Sequence[int],
        activation: str,
        rng: np.random.Generator,
        learned: int | None = None,
    ) -> None:
        super().__init__()
        self.size, self._learned, self._activation = size, learned or size, activation
        made = tfb.AutoregressiveNetwork(
            params=1,
            event_shape=[1 + size],
            conditional=bool(context_size),
            conditional_event_shape=[context_size] if context_size else None,
            hidden_units=list(hidden),
            activation=ACTIVATIONS[activation],
            kernel_initializer=lambda shape, dtype: tf_keras.initializers.GlorotUniform(
                int(rng.integers(2**31))
            )(shape, dtype),
        )
        made.build([None, 1 + size])
        # Holding the layer itself would make a SavedModel trace it, which takes seconds.
        self._made = made.call
        matrices = [variable for variable in made.weights if variable.shape.rank == 2]
        self.biases = [variable for variable in made.weights if variable.shape.rank == 1]
        self.context_kernels = [kernel for kernel in matrices if not kernel.constraint]
        self.kernels = [kernel for kernel in matrices if kernel.constraint]
        self._stages = _stages(self.kernels, size)

    def logits(self, bits: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        inputs = tf.concat([tf.ones_like(bits[..., :1]), centre(bits)], -1)
        logits = self._made(inputs, context)[..., 1:, 0]
        if self._learned == self.size:
            return logits
        return logits * (np.arange(self.size) < self._learned).astype(np.float32)

    def distribution(self, context: tf.Tensor, temperature: float = 0) -> tfd.Distribution:
        zeros = tf.pad(context[:, :0], [[0, 0], [0, self.size]])
        if not temperature:
            return tfd.Autoregressive(
                lambda bits: tfd.Independent(self.conditionals(bits, context), 1), zeros, self.size
            )

        def bit_from_noise(bits: tf.Tensor) -> tfb.Bijector:
            shift = tfb.Shift(self.logits(bits, context))
            return tfb.Chain([_Sigmoid(), tfb.Scale(1 / temperature), shift])

        flow = _Flow(bit_from_noise, lambda noise: self._forward(noise, context, temperature))
        return tfd.TransformedDistribution(tfd.Independent(tfd.Logistic(zeros, 1.0), 1), flow)

    def _forward(self, noise: tf.Tensor, context: tf.Tensor, temperature: float) -> tf.Tensor:
        """Computes each unit of the MADE once, as soon as the bits that it reads are drawn."""
        offsets = [bias[None] for bias in self.biases]
        for layer, kernel in enumerate(self.context_kernels):
            offsets[layer] += context @ kernel
        kernels, offsets = (
            [tf.split(whole, sizes, 1) for whole, sizes in zip(parts, self._stages.T, strict=True)]
            for parts in (self.kernels, offsets)
        )
        noises, bits = tf.split(noise, self.size, 1), []
        units = [tf.ones_like(noises[0]), *(noise[:, :0] for _ in kernels[1:])]
        for i in range(self._learned):
            for layer, known in enumerate(units):
                x = known @ kernels[layer][i][: known.shape[1]] + offsets[layer][i]
                if layer + 1 < len(units):
                    new = ACTIVATIONS[self._activation](x)
                    units[layer + 1] = tf.concat([units[layer + 1], new], 1)
            bits.append(tf.sigmoid((noises[i] + x[:, -1:]) / temperature))
            units[0] = tf.concat([units[0], centre(bits[-1])], 1)
        return tf.concat([*bits, tf.sigmoid(noise[:, self._learned :] / temperature)], 1)


class _Flow(tfb.MaskedAutoregressiveFlow):
    """Replaces the forward pass, which runs the whole MADE once for each bit.

    Ours gives the same values several times faster: see benchmarks/flow_speed.md.
    """

    def __init__(self, bijector_fn: Callable, forward: Callable[[tf.Tensor], tf.Tensor]) -> None:
        super().__init__(bijector_fn=bijector_fn)
        self._forward = forward

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType) -> dict:
        return {}


def _stages(kernels: Sequence[tf.Variable], size: int) -> np.ndarray:
    """[bit, layer] how many more of a layer's units are computed to draw that bit."""
    reads, stages = np.arange(1 + size), []  # the last input that each unit depends on
    for kernel in kernels[:-1]:
        mask = kernel.constraint(tf.ones_like(kernel)).numpy()
        reads = (mask * reads[:, None]).max(0).astype(int)
        stages.append(np.bincount(reads, minlength=size))
    return np.column_stack([*stages, np.r_[2, np.ones(size - 1, int)]])
