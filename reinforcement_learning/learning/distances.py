"""The equations of bisimulation metric learning, for the teacher's codes and the latent model's."""

import tensorflow as tf
import tf_keras

MAX_INTRINSIC_REWARD = 0.1


def norm(x: tf.Tensor) -> tf.Tensor:
    """[B, K] -> [B], with a finite gradient at 0."""
    return tf.sqrt(tf.reduce_sum(tf.square(x), -1) + 1e-8)


def distance(x: tf.Tensor) -> tf.Tensor:
    """[B, K] -> [B], from each row to the one before: the rows of a batch are independent."""
    return norm(x - tf.roll(x, 1, 0))


def project(codes: tf.Tensor, radius: tf.Tensor) -> tf.Tensor:
    """[B, K] -> the nearest points of the ball."""
    return codes * tf.minimum(1.0, radius / norm(codes))[:, None]


def intrinsic_reward(predicted: tf.Tensor, actual: tf.Tensor) -> tf.Tensor:
    """[B, K] each -> [B], the clipped error of a predicted code, before its weight η."""
    return tf.minimum(MAX_INTRINSIC_REWARD, tf.reduce_mean(tf.square(predicted - actual), -1) / 2)


def bisimulation_loss(
    codes: tf.Tensor, rewards: tf.Tensor, next_codes: tf.Tensor, c_r: float, c_t: float
) -> tf.Tensor:
    """Huber's loss of ‖φ(s) − φ(t)‖ against c_R ‖r_s − r_t‖ + c_T ‖next_s − next_t‖.

    [B, K], [B, M], [B, L] -> a scalar. No gradient flows into the target.
    """
    target = tf.stop_gradient(c_r * distance(rewards) + c_t * distance(next_codes))
    return tf.reduce_mean(tf_keras.losses.huber(target[:, None], distance(codes)[:, None]))
