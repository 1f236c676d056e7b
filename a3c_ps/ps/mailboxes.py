"""How workers send each other data through the ps tasks: mailboxes, ensembles and queues.

Any number of workers may take part, and no call ever waits for another worker.
"""

import functools
import io
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from a3c_ps.ps.backends import StoreBackend
from a3c_ps.ps.control import Control, Phase, queue_op, take_waiting_op, when
from a3c_ps.ps.layout import (
    Group,
    State,
    Tensors,
    from_tensors,
    member_name,
    member_versions,
    to_tensors,
    version_of,
)

_NUMBER = tf.TensorSpec((), tf.int64)


class Mailbox:
    """Holds each worker's newest message, which is a version and some byte strings.

    A message is not sharded: it lies whole on the ps that its worker's index picks.
    """

    def __init__(self, control: Control, name: str, parts: int = 1) -> None:
        self._control, self._name, self._parts = control, name, parts
        backend, shards = control.backend, range(control.backend.shards)
        specs = (_NUMBER, _NUMBER, _NUMBER, tf.TensorSpec((parts,), tf.string))
        self._put = [
            backend.function(i, functools.partial(self._put_op, i), *specs) for i in shards
        ]
        self._get = [backend.function(i, self._get_op, _NUMBER, _NUMBER) for i in shards]
        self._versions = [backend.function(i, self._versions_op) for i in shards]

    def put(self, index: int, version: int, *parts: bytes, during: Phase = Phase.READY) -> bool:
        """Replaces all parts at once. Returns False if the ps is in another phase, and refuses.

        It also refuses a process that another has replaced, whose message would be the older one.
        """
        return bool(self._put[index % len(self._put)](during, index, version, list(parts)))

    def get(self, index: int, parts: int = 1) -> list[bytes]:
        """Returns the first parts of a message that `versions` has listed."""
        return list(self._get[index % len(self._get)](index, parts))

    def versions(self) -> dict[int, int]:
        """Returns the version of each worker's message, by the worker's index."""
        found = [zip(*call(), strict=True) for call in self._versions]
        return dict(sorted((int(index), int(version)) for each in found for index, version in each))

    def _put_op(
        self, shard: int, during: tf.Tensor, index: tf.Tensor, version: tf.Tensor, parts: tf.Tensor
    ) -> tf.Tensor:
        def put() -> None:
            insert = functools.partial(tf.raw_ops.LookupTableInsertV2, keys=index[None])
            with tf.control_dependencies(
                [insert(table_handle=self._messages(), values=parts[None])]
            ):
                insert(table_handle=self._version_table(), values=version[None])

        holds = self._control.holds_token_op()
        return self._control.fenced_op(shard, lambda in_phase: when(in_phase & holds, put), during)

    def _get_op(self, index: tf.Tensor, parts: tf.Tensor) -> tf.Tensor:
        blank = tf.zeros(self._parts, tf.string)
        message = tf.raw_ops.LookupTableFindV2(
            table_handle=self._messages(), keys=index[None], default_value=blank
        )
        return message[0, :parts]

    def _versions_op(self) -> tuple[tf.Tensor, ...]:
        table = self._version_table()
        return tuple(
            tf.raw_ops.LookupTableExportV2(table_handle=table, Tkeys=tf.int64, Tvalues=tf.int64)
        )

    def _messages(self) -> tf.Tensor:
        return tf.raw_ops.MutableHashTableOfTensorsV2(
            key_dtype=tf.int64,
            value_dtype=tf.string,
            value_shape=(self._parts,),
            shared_name=f"{self._name}/messages",
            container=self._control.backend.container,
        )

    def _version_table(self) -> tf.Tensor:
        return tf.raw_ops.MutableHashTableV2(
            key_dtype=tf.int64,
            value_dtype=tf.int64,
            shared_name=f"{self._name}/versions",
            container=self._control.backend.container,
        )


class Ensemble:
    """Each worker's own copy of a group, as it last published it. It outlasts its owner."""

    def __init__(self, control: Control, name: str, group: Group) -> None:
        self._name, self._group = name, group
        self._mailbox = Mailbox(control, name, parts=3)
        self.versions = self._mailbox.versions

    def publish(self, index: int, version: int, state: State, during: Phase = Phase.READY) -> bool:
        parts = state.vectors[0].tobytes(), state.vectors[1:].tobytes(), b"%d" % state.updates
        return self._mailbox.put(index, version, *parts, during=during)

    def weights(self, index: int) -> np.ndarray:
        return np.frombuffer(self._mailbox.get(index)[0], np.float32)

    def state(self, index: int) -> State:
        weights, slots, updates = self._mailbox.get(index, 3)
        vectors = np.frombuffer(weights + slots, np.float32).reshape(-1, self._group.size)
        return State(vectors, int(updates))

    def read(self) -> Tensors:
        tensors: Tensors = {}
        for index, version in self.versions().items():
            name = member_name(self._name, index)
            tensors |= to_tensors(name, self._group, self.state(index))
            tensors[version_of(name)] = np.asarray(version, np.int64)
        return tensors

    def write(self, tensors: Mapping[str, np.ndarray]) -> None:
        """Puts back a checkpoint's members, while the chief loads the ps tasks."""
        for index, version in member_versions(self._name, tensors).items():
            state = from_tensors(member_name(self._name, index), self._group, tensors)
            self.publish(index, version, state, during=Phase.LOADING)


class Queue:
    """A bounded queue of byte strings, from many workers to one, on the last ps.

    Producers that put at the same instant can each overfill it by one.
    """

    def __init__(self, backend: StoreBackend, name: str, capacity: int) -> None:
        self._name, self._container, self._capacity = name, backend.container, capacity
        shard = backend.shards - 1
        self._put = backend.function(shard, self._put_op, tf.TensorSpec((), tf.string))
        self._take = backend.function(shard, self._take_op, tf.TensorSpec((), tf.int32))
        self._size = backend.function(shard, lambda: tf.raw_ops.QueueSizeV2(handle=self._handle()))

    def size(self) -> int:
        return int(self._size())

    def is_full(self) -> bool:
        return self.size() >= self._capacity

    def put(self, message: bytes) -> bool:
        """Adds a message, or returns False if the queue is full."""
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


def to_bytes(*arrays: np.ndarray) -> bytes:
    """Packs arrays into one byte string, for a queue or a mailbox. It uses no pickle."""
    buffer = io.BytesIO()
    for array in arrays:
        np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def from_bytes(data: bytes) -> list[np.ndarray]:
    buffer, arrays = io.BytesIO(data), []
    while buffer.tell() < len(data):
        arrays.append(np.load(buffer, allow_pickle=False))
    return arrays
