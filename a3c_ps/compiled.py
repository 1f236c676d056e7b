"""A TensorFlow function with one fixed signature."""

import contextlib
import contextvars
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from a3c_ps.views import as_tensor

# In a cluster, freeing a traced function calls every ps with the GIL held, so a frozen ps would
# stop all threads at a moment of the garbage collector's choosing. There, none is ever freed.
_KEPT: list[object] = []
_in_cluster = False
# What `_light_executor` cannot run, or would hold a thread for.
_NOT_PLAIN = re.compile(r"(Stateless)?(If|While|Case)|RemoteCall")
_is_tracing = contextvars.ContextVar("is_tracing", default=False)


def keep_all_functions() -> None:
    global _in_cluster
    _in_cluster = True


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """Has XLA make one kernel of `function`, once per shape, within a `Compiled` only.

    Exports thus hold plain operations. XLA's convolutions are slower than oneDNN's, so this is for
    chains of element-wise operations.
    """
    return (
        tf.function(function, autograph=False, jit_compile=True) if _is_tracing.get() else function
    )


def _light_executor() -> Any:
    """Runs a graph's operations in a fixed order, with no scheduling between them."""
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")


class Compiled:
    """Traces at first use, and skips the per-call argument analysis of `tf.function`."""

    def __init__(self, function: Callable[..., Any], *signature: tf.TensorSpec) -> None:
        self._function = tf.function(function, autograph=False)
        self._signature = signature
        self._inference: Any = None
        self._executor: Callable[[], Any] = contextlib.nullcontext
        self._captured: list[tf.Tensor] = []
        self._empty: dict[object, tf.Tensor] = {}

    @functools.cached_property
    def concrete(self) -> Any:
        token = _is_tracing.set(True)
        try:
            concrete = self._function.get_concrete_function(*self._signature)
        finally:
            _is_tracing.reset(token)
        if _in_cluster:
            _KEPT.append((self._function, concrete))
        return concrete

    def graph(self) -> bytes:
        """A serialised GraphDef, for TensorBoard."""
        return bytes(self.concrete.graph.as_graph_def().SerializeToString())

    def __call__(self, *arguments: Any) -> Any:
        tensors = [self._tensor(*pair) for pair in zip(arguments, self._signature, strict=True)]
        if self._inference:  # Binding the arguments would take as long as a small network does.
            with self._executor():
                return self._inference.call_preflattened(tensors + self._captured)
        if self._is_plain(tensors):
            self._executor = _light_executor
        with self._executor():
            results = self.concrete(*tensors)  # It checks their shapes, once.
        self._captured, self._inference = self.concrete.captured_inputs, self.concrete.inference_fn
        return results

    def _is_plain(self, tensors: list[tf.Tensor]) -> bool:
        devices = {tensor.device for tensor in [*tensors, *self.concrete.captured_inputs]}
        if len(devices) > 1 or tf.config.get_visible_devices("GPU"):
            return False
        graph = self.concrete.graph.as_graph_def()
        inner = [node for function in graph.library.function for node in function.node_def]
        return not any(_NOT_PLAIN.fullmatch(node.op) for node in [*graph.node, *inner])

    def _tensor(self, value: Any, spec: tf.TensorSpec) -> tf.Tensor:
        """A conversion costs a tenth of a small network's pass, even that of an empty state."""
        if not isinstance(value, np.ndarray) or value.size:
            return as_tensor(value, spec.dtype)
        if (key := (value.shape, spec.dtype)) not in self._empty:
            self._empty[key] = tf.convert_to_tensor(value, spec.dtype)
        return self._empty[key]
