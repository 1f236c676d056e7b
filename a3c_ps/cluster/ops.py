"""Pieces of the graphs that run on a ps."""

from collections.abc import Callable

import tensorflow as tf


def when(condition: tf.Tensor, action: Callable[[], object]) -> tf.Tensor:
    """Runs the operations that `action` builds if `condition` holds, and then returns that."""

    def act() -> bool:
        action()
        return True

    return tf.cond(condition, act, lambda: False)


def queue_op(name: str, container: str) -> tf.Tensor:
    """Of strings. It has no bound of its own, as a blocked call would hold a thread of the ps."""
    return tf.raw_ops.FIFOQueueV2(
        component_types=[tf.string], shapes=[()], shared_name=name, container=container
    )


def take_waiting_op(queue: tf.Tensor, most: tf.Tensor) -> tf.Tensor:
    """Never blocks, as long as the queue has one consumer."""
    count = tf.minimum(tf.raw_ops.QueueSizeV2(handle=queue), most)
    return tf.cond(
        count > 0,
        lambda: tf.raw_ops.QueueDequeueManyV2(handle=queue, n=count, component_types=[tf.string])[
            0
        ],
        lambda: tf.zeros([0], tf.string),
    )
