"""Where shared variables live. The store is written once, against this interface."""

import abc
import contextlib
import threading
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from a3c_ps.compiled import Compiled
from a3c_ps.views import as_array

CONTAINER = "a3c-ps"  # TensorFlow allows no underscore here.


class Home(abc.ABC):
    """A fixed number of shards, each of which holds named variables and runs functions on them."""

    shards: int
    container: str  # The namespace of named queues and tables.

    @abc.abstractmethod
    def variable(self, shard: int, name: str, shape: Sequence[int], dtype: tf.DType) -> Any:
        """The one variable of that name, for every task that asks. Its first value is undefined."""

    @abc.abstractmethod
    def on(self, shard: int) -> contextlib.AbstractContextManager[object]:
        """Runs the operations inside on a shard. For rare use: `function` is much cheaper."""

    @abc.abstractmethod
    def function(
        self, shard: int, body: Callable[..., Any], *signature: tf.TensorSpec, halved: bool = False
    ) -> Callable[..., Any]:
        """Makes `body` one call on a shard, from arrays to arrays, which may be read-only.

        `body` may touch that shard's variables only, so that a ps never has to dial anyone.
        With `halved`, float32 arrays that cross a network are rounded to 16 bits on the way.
        """


class LocalHome(Home):
    """One shard in this process, for workers that are threads. Opens no socket."""

    shards = 1

    def __init__(self) -> None:
        self.container = f"{CONTAINER}-{uuid.uuid4().hex}"
        self._variables: dict[str, tf.Variable] = {}
        self._lock = threading.Lock()

    def variable(self, shard: int, name: str, shape: Sequence[int], dtype: tf.DType) -> Any:
        with self._lock, self.on(shard):
            if name not in self._variables:
                self._variables[name] = tf.Variable(tf.zeros(shape, dtype), trainable=False)
            return self._variables[name]

    def on(self, shard: int) -> contextlib.AbstractContextManager[object]:
        return tf.device("CPU:0")

    def function(
        self, shard: int, body: Callable[..., Any], *signature: tf.TensorSpec, halved: bool = False
    ) -> Callable[..., Any]:
        compiled = Compiled(body, *signature)

        def call(*arguments: Any) -> Any:
            with self.on(shard):
                results = compiled(*arguments)
            return None if results is None else tf.nest.map_structure(as_array, results)

        return call
