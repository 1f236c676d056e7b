"""Bounded queues of byte strings, from many workers to one. A call never blocks."""

import tensorflow as tf

from a3c_ps.cluster.home import Home
from a3c_ps.cluster.ops import queue_op, take_waiting_op, when


class Queue:
    """On the last ps. Producers that put at the same instant can each overfill it by one."""

    def __init__(self, home: Home, name: str, capacity: int) -> None:
        self._name, self._container, self._capacity = name, home.container, capacity
        shard = home.shards - 1
        self._put = home.function(shard, self._put_op, tf.TensorSpec((), tf.string))
        self._take = home.function(shard, self._take_op, tf.TensorSpec((), tf.int32))
        self._size = home.function(shard, lambda: tf.raw_ops.QueueSizeV2(handle=self._handle()))

    def size(self) -> int:
        return int(self._size())

    def is_full(self) -> bool:
        return self.size() >= self._capacity

    def put(self, message: bytes) -> bool:
        """False if it is full."""
        return bool(self._put(message))

    def take(self, most: int) -> list[bytes]:
        return list(self._take(most))

    def _put_op(self, message: tf.Tensor) -> tf.Tensor:
        queue = self._handle()
        has_room = tf.raw_ops.QueueSizeV2(handle=queue) < self._capacity
        when(has_room, lambda: tf.raw_ops.QueueEnqueueV2(handle=queue, components=[message]))
        return has_room

    def _take_op(self, most: tf.Tensor) -> tf.Tensor:
        return take_waiting_op(self._handle(), most)

    def _handle(self) -> tf.Tensor:
        return queue_op(f"queues/{self._name}", self._container)
