"""What each worker publishes for the others. Any number may take part, and none ever waits."""

import functools
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from a3c_ps.cluster.control import Control
from a3c_ps.cluster.layout import Group, Tensors, member_name, member_stamps, stamp_of
from a3c_ps.cluster.ops import when
from a3c_ps.cluster.packing import State, from_tensors, to_tensors
from a3c_ps.cluster.states import Phase

_NUMBER = tf.TensorSpec((), tf.int64)


class Shelf:
    """Each worker's newest post: a stamp and some byte strings, whole on the ps of its index."""

    def __init__(self, control: Control, name: str, parts: int = 1) -> None:
        self._control, self._name, self._parts = control, name, parts
        home, shards = control.home, range(control.home.shards)
        post = (_NUMBER, _NUMBER, _NUMBER, tf.TensorSpec((parts,), tf.string))
        self._put = [home.function(i, functools.partial(self._put_op, i), *post) for i in shards]
        self._get = [home.function(i, self._get_op, _NUMBER, _NUMBER) for i in shards]
        self._stamps = [home.function(i, self._stamps_op) for i in shards]

    def put(self, index: int, stamp: int, *parts: bytes, during: Phase = Phase.READY) -> bool:
        """Replaces all parts at once. Returns False if the ps is in another phase, and refuses.

        It also refuses a process that another has replaced, whose post would be the older one.
        """
        return bool(self._put[index % len(self._put)](during, index, stamp, list(parts)))

    def get(self, index: int, parts: int = 1) -> list[bytes]:
        """The first parts of a post that `stamps` has listed."""
        return list(self._get[index % len(self._get)](index, parts))

    def stamps(self) -> dict[int, int]:
        found = [zip(*call(), strict=True) for call in self._stamps]
        return dict(sorted((int(index), int(stamp)) for each in found for index, stamp in each))

    def _put_op(
        self, shard: int, during: tf.Tensor, index: tf.Tensor, stamp: tf.Tensor, parts: tf.Tensor
    ) -> tf.Tensor:
        def put() -> None:
            insert = functools.partial(tf.raw_ops.LookupTableInsertV2, keys=index[None])
            with tf.control_dependencies([insert(table_handle=self._posts(), values=parts[None])]):
                insert(table_handle=self._stamp_table(), values=stamp[None])

        holds = self._control.holds_token_op()
        return self._control.fenced_op(shard, lambda in_phase: when(in_phase & holds, put), during)

    def _get_op(self, index: tf.Tensor, parts: tf.Tensor) -> tf.Tensor:
        blank = tf.zeros(self._parts, tf.string)
        post = tf.raw_ops.LookupTableFindV2(
            table_handle=self._posts(), keys=index[None], default_value=blank
        )
        return post[0, :parts]

    def _stamps_op(self) -> tuple[tf.Tensor, ...]:
        table = self._stamp_table()
        return tuple(
            tf.raw_ops.LookupTableExportV2(table_handle=table, Tkeys=tf.int64, Tvalues=tf.int64)
        )

    def _posts(self) -> tf.Tensor:
        return tf.raw_ops.MutableHashTableOfTensorsV2(
            key_dtype=tf.int64,
            value_dtype=tf.string,
            value_shape=(self._parts,),
            shared_name=f"{self._name}/posts",
            container=self._control.home.container,
        )

    def _stamp_table(self) -> tf.Tensor:
        return tf.raw_ops.MutableHashTableV2(
            key_dtype=tf.int64,
            value_dtype=tf.int64,
            shared_name=f"{self._name}/stamps",
            container=self._control.home.container,
        )


class Ensemble:
    """Each worker's own copy of a group, as it last published it. It outlasts its owner."""

    def __init__(self, control: Control, name: str, group: Group) -> None:
        self._name, self._group = name, group
        self._shelf = Shelf(control, name, parts=3)
        self.stamps = self._shelf.stamps

    def publish(self, index: int, stamp: int, state: State, during: Phase = Phase.READY) -> bool:
        parts = state.vectors[0].tobytes(), state.vectors[1:].tobytes(), b"%d" % state.updates
        return self._shelf.put(index, stamp, *parts, during=during)

    def weights(self, index: int) -> np.ndarray:
        return np.frombuffer(self._shelf.get(index)[0], np.float32)

    def state(self, index: int) -> State:
        weights, slots, updates = self._shelf.get(index, 3)
        vectors = np.frombuffer(weights + slots, np.float32).reshape(-1, self._group.size)
        return State(vectors, int(updates))

    def read(self) -> Tensors:
        tensors: Tensors = {}
        for index, stamp in self.stamps().items():
            name = member_name(self._name, index)
            tensors |= to_tensors(name, self._group, self.state(index))
            tensors[stamp_of(name)] = np.asarray(stamp, np.int64)
        return tensors

    def write(self, tensors: Mapping[str, np.ndarray]) -> None:
        """For the chief, while it loads the ps."""
        for index, stamp in member_stamps(self._name, tensors).items():
            state = from_tensors(member_name(self._name, index), self._group, tensors)
            self.publish(index, stamp, state, during=Phase.LOADING)
