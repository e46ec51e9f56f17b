"""Distils with a researcher's own encoder and loss term: python -m examples.own_loss RUN"""

import sys

import tensorflow as tf

from wae_mdp import api


def encoder(features: int, bits: int) -> tf.Module:
    """Any Keras model or tf.Module from standardised observations to the logits of the bits."""
    layers = tf.keras.layers
    return tf.keras.Sequential([layers.Dense(32, "tanh"), layers.Dense(bits)], name="own")


def slowness(model, batch, encoded) -> dict[str, tf.Tensor]:
    """Prefers codes that change few bits in a step. Each name is logged under loss/extra/."""
    flips = tf.reduce_sum(tf.square(encoded.next_code - encoded.code), -1)
    return {"slowness": 0.01 * tf.reduce_mean(batch.real * flips)}


def distil(save_dir: str, **flags) -> api.Run:
    return api.distil("CartPole-v0", save_dir, encoder=encoder, extra_loss=slowness, **flags)


if __name__ == "__main__":
    run = distil(sys.argv[1])
    print(run.certificate["quantities"]["L_P"], api.check(run, 'P=? [F<=100 "unsafe_angle"]'))
