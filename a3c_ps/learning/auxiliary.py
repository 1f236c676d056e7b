"""The terms that A3C and PPO both add to their own losses."""

import tensorflow as tf

from a3c_ps.interface.extra_loss import LossInputs, extra_loss
from a3c_ps.learning.inverse_dynamics import action_information
from a3c_ps.networks.actor_critic import ActorCritic


class AuxiliaryLoss:
    """A glimpse's inverse dynamics and the function in --extra_loss, where a run has them."""

    def __init__(self, model: ActorCritic, function: str) -> None:
        self._space, self._function = model.spec.actions, function
        in_use = {"action_information": model.has_glimpse, "extra_loss": function}
        self.metrics = tuple(name for name, is_used in in_use.items() if is_used)

    def __call__(
        self, inputs: LossInputs, evidence: tf.Tensor | None, moves: tf.Tensor
    ) -> tuple[tf.Tensor | float, list[tf.Tensor]]:
        """Returns the [N] loss, and the [N] values of each of `metrics`.

        `evidence` and `moves` are as for `action_information`.
        """
        loss, metrics = 0.0, []
        if evidence is not None:
            metrics.append(action_information(self._space, evidence, moves))
            loss -= metrics[-1]
        if self._function:
            metrics.append(extra_loss(self._function, inputs))
            loss += metrics[-1]
        return loss, metrics
