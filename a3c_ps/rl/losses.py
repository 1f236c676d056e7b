"""Losses as pure functions of tensors. Each returns one value per sample."""

from typing import NamedTuple

import tensorflow as tf


class ActorCriticLoss(NamedTuple):
    policy: tf.Tensor
    value: tf.Tensor
    entropy: tf.Tensor


def actor_critic_loss(
    logits: tf.Tensor,
    values: tf.Tensor,
    actions: tf.Tensor,
    advantages: tf.Tensor,
    targets: tf.Tensor,
    probability_epsilon: float = 0.0,
) -> ActorCriticLoss:
    """The three terms of A3C (Mnih et al. 2016). `logits` is [N, A]; the others are [N]."""
    logits.shape.assert_has_rank(2)
    for vector in (values, actions, advantages, targets):
        vector.shape.assert_is_compatible_with(logits.shape[:1])
    if probability_epsilon:
        probabilities = tf.nn.softmax(logits) + probability_epsilon
        log_probabilities = tf.math.log(probabilities)
    else:
        log_probabilities = tf.nn.log_softmax(logits)
        probabilities = tf.exp(log_probabilities)
    chosen = tf.reduce_sum(log_probabilities * tf.one_hot(actions, logits.shape[1]), axis=1)
    return ActorCriticLoss(
        policy=-chosen * tf.stop_gradient(advantages),
        value=tf.square(values - tf.stop_gradient(targets)),
        entropy=-tf.reduce_sum(probabilities * log_probabilities, axis=1),
    )
