"""How SAC's actor follows demonstrations: it starts as their clone, and is held to them."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from a3c_ps.agents.sac.networks import Networks
from a3c_ps.envs.spec import EnvSpec, Trajectory
from a3c_ps.learning.cloning import BATCH, Cloner
from a3c_ps.tf_compat import Compiled


def cloning_loss(outputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Returns the mean squared distance of the actor's likeliest actions from [N, width] others."""
    return tf.reduce_mean(tf.square(tf.tanh(outputs[:, : actions.shape[1]]) - actions))


def clone_actor(
    networks: Networks, spec: EnvSpec, shown: Sequence[Trajectory], random: np.random.Generator
) -> None:
    cloner = Cloner(networks.actor_weights, spec, shown)

    def update_op(rate: tf.Tensor, observations: tf.Tensor, actions: tf.Tensor) -> None:
        outputs = networks.actor.run(networks.inputs.normalize(observations))
        cloner.minimize_op(cloning_loss(outputs, actions), rate)

    actions = tf.TensorSpec((None, spec.actions.width))
    update = Compiled(update_op, tf.TensorSpec(()), networks.signature, actions)
    for rate in cloner.rates():
        ids = cloner.replay.sample(BATCH, random)
        update(rate, cloner.replay.observations(ids), cloner.replay.field("action", ids))


def are_better(shown: Sequence[float], own: Sequence[float]) -> bool:
    """Tells whether the demonstrations' scores are clearly above those of recent play."""
    return bool(shown and (not own or np.mean(shown) - np.std(shown) / 2 > np.mean(own)))
