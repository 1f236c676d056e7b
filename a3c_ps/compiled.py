"""A TensorFlow function with one fixed signature."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

# In a cluster, freeing a traced function calls every ps with the GIL held, so a frozen ps would
# stop all threads at a moment of the garbage collector's choosing. There, none is ever freed.
_KEPT: list[object] = []
_in_cluster = False


def keep_all_functions() -> None:
    global _in_cluster
    _in_cluster = True


class Compiled:
    """Traces at first use, and skips the per-call argument analysis of `tf.function`."""

    def __init__(self, function: Callable[..., Any], *signature: tf.TensorSpec) -> None:
        self._function = tf.function(function, autograph=False)
        self._signature = signature

    @functools.cached_property
    def concrete(self) -> Any:
        concrete = self._function.get_concrete_function(*self._signature)
        if _in_cluster:
            _KEPT.append((self._function, concrete))
        return concrete

    def graph(self) -> bytes:
        """A serialised GraphDef, for TensorBoard."""
        return bytes(self.concrete.graph.as_graph_def().SerializeToString())

    def __call__(self, *arguments: Any) -> Any:
        pairs = zip(arguments, self._signature, strict=True)
        return self.concrete(*(tf.convert_to_tensor(value, spec.dtype) for value, spec in pairs))
