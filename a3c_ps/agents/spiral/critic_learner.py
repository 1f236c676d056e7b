"""Takes the critic's gradient on a replay of finished paintings."""

import collections

import numpy as np
import tensorflow as tf

from a3c_ps.compiled import Compiled
from a3c_ps.config.spiral import SpiralSettings
from a3c_ps.networks.critic import Critic
from a3c_ps.rl.losses import CriticLoss, critic_loss


class CriticLearner:
    def __init__(self, settings: SpiralSettings, critic: Critic, pictures: tf.TensorSpec) -> None:
        self._settings, self._critic = settings, critic
        capacity = settings.buffer_batch_num * settings.disc_batch_size
        self._replay = collections.deque[np.ndarray](maxlen=capacity)
        self._credit = 0.0  # Samples that it may draw.
        self._gradient = Compiled(self._gradient_op, pictures, pictures, tf.TensorSpec((None,)))

    @property
    def is_ready(self) -> bool:
        size, ratio = self._settings.disc_batch_size, self._settings.disc_replay_ratio
        return len(self._replay) >= size and (not ratio or self._credit >= size)

    def add(self, paintings: np.ndarray, targets: np.ndarray) -> None:
        self._replay.extend(np.stack([paintings, targets], axis=1))
        self._credit += len(paintings) * self._settings.disc_replay_ratio
        self._credit = min(self._credit, len(self._replay))

    def gradient(self, random: np.random.Generator) -> tuple[np.ndarray, dict[str, float]]:
        size = self._settings.disc_batch_size
        self._credit -= size
        pairs = np.stack([self._replay[i] for i in random.integers(len(self._replay), size=size)])
        gradient, terms = self._gradient(pairs[:, 0], pairs[:, 1], random.random(size, np.float32))
        names = (f"critic_{name}" for name in CriticLoss._fields)
        return gradient.numpy(), dict(zip(names, terms.numpy().tolist(), strict=True))

    def _gradient_op(
        self, paintings: tf.Tensor, targets: tf.Tensor, mixes: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        critic = self._critic
        real, fake = critic.inputs(targets, targets), critic.inputs(paintings, targets)
        terms = critic_loss(critic.scores, real, fake, mixes, self._settings.wgan_lambda)
        gradient = critic.weights.flatten(tf.gradients(terms.loss, critic.weights.trainable))
        return gradient, tf.stack(terms)
