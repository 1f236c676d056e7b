"""The loss that shows a glimpse where to look: it must tell which action led to what it sees."""

import numpy as np
import tensorflow as tf

from a3c_ps.envs.spec import ActionSpace
from a3c_ps.learning.actor import Rollout
from a3c_ps.rl.distributions import distribution


def previous_moves(rollout: Rollout) -> np.ndarray:
    """Returns the policy's outputs, the action and a 1 for the step before each, as [T, B, ...].

    All are 0 where that step is not in the rollout, or did not lead to this one.
    """
    leads_on = (~rollout.ended & (rollout.importance > 0))[..., None]
    moves = np.concatenate([rollout.outputs, rollout.actions, leads_on], axis=2, dtype=np.float32)
    return np.concatenate([np.zeros_like(moves[:1]), (moves * leads_on)[:-1]])


def moves_spec(space: ActionSpace) -> tf.TensorSpec:
    return tf.TensorSpec((None, None, space.outputs + space.width + 1))


def action_information(space: ActionSpace, evidence: tf.Tensor, moves: tf.Tensor) -> tf.Tensor:
    """Computes how much likelier the evidence makes each last action, in nats, as [N].

    The evidence is added to the outputs of the policy that acted. So nothing is gained by looking
    at what the policy reacts to, such as a ball, but only by looking at what it moves.

    Args:
        space: the actions.
        evidence: [N, logits and means].
        moves: N rows of `previous_moves`.
    """
    prior, actions, is_known = tf.split(moves, [space.outputs, space.width, 1], axis=1)
    posterior = prior + tf.pad(evidence, [(0, 0), (0, space.outputs - evidence.shape[1])])
    after, before = (
        distribution(space, each).log_probability(tf.cast(actions, space.dtype))
        for each in (posterior, prior)
    )
    return is_known[:, 0] * (after - before)
