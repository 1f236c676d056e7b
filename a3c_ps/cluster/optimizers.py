"""Update rules that run where the weights are, as TensorFlow's fused kernels."""

from collections.abc import Sequence

import tensorflow as tf

from a3c_ps.config.settings import OptimizerSettings

# Each optimizer's slots, with their first values.
SLOTS: dict[str, dict[str, float]] = {
    "adam": {"adam_mean": 0.0, "adam_square": 0.0},
    "rmsprop": {"rmsprop_square": 1.0, "rmsprop_momentum": 0.0},
    "sgd": {},
}


def apply_gradient(
    settings: OptimizerSettings,
    weights: tf.Variable,
    slots: Sequence[tf.Variable],
    gradient: tf.Tensor,
    learning_rate: tf.Tensor,
    count: tf.Tensor,
) -> None:
    """One update. `slots` are in the order of `SLOTS`; `count` numbers the updates from 1."""
    shared = {"var": weights.handle, "use_locking": settings.use_locking}
    if settings.optimizer == "adam":
        power = tf.cast(count, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            m=slots[0].handle,
            v=slots[1].handle,
            beta1_power=settings.adam_beta1**power,
            beta2_power=settings.adam_beta2**power,
            lr=learning_rate,
            beta1=float(settings.adam_beta1),
            beta2=float(settings.adam_beta2),
            epsilon=float(settings.optimizer_epsilon),
            grad=gradient,
            **shared,
        )
    elif settings.optimizer == "rmsprop":
        tf.raw_ops.ResourceApplyRMSProp(
            ms=slots[0].handle,
            mom=slots[1].handle,
            lr=learning_rate,
            rho=float(settings.rmsprop_decay),
            momentum=float(settings.rmsprop_momentum),
            epsilon=float(settings.optimizer_epsilon),
            grad=gradient,
            **shared,
        )
    else:
        tf.raw_ops.ResourceApplyGradientDescent(alpha=learning_rate, delta=gradient, **shared)
