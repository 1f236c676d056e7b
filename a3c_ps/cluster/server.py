"""A ps: a TensorFlow server, and its own window on the control variables that it holds."""

import json
from typing import Any

import tensorflow as tf

from a3c_ps.cluster.control import NUMBERS, TEXTS
from a3c_ps.cluster.home import CONTAINER
from a3c_ps.cluster.opening import open_for_clients
from a3c_ps.cluster.topology import Task, split_address
from a3c_ps.errors import RunError


class ParameterServer:
    def __init__(self, task: Task, identity: dict[str, Any], threads: int) -> None:
        """Starts serving. A server cannot be stopped: it ends with its process."""
        _, port = split_address(task.ps_hosts[task.index])
        # It knows of no other task, and its own name need not resolve.
        cluster = tf.train.ClusterSpec({"ps": {task.index: f"localhost:{port}"}})
        config = tf.compat.v1.ConfigProto(
            inter_op_parallelism_threads=max(4, threads),
            intra_op_parallelism_threads=1,
            device_count={"GPU": 0},
        )
        try:
            self._server = tf.distribute.Server(cluster, "ps", task.index, config=config)
        except tf.errors.OpError:
            raise RunError(f"Cannot listen on port {port}: is another program using it?") from None
        open_for_clients(f"localhost:{port}", self._server.server_def)

        # The server's variables are out of reach of this process's eager context, but not of a
        # session that targets the server.
        with tf.Graph().as_default() as graph:
            first: dict[str, Any] = dict.fromkeys(NUMBERS, tf.constant(0, tf.int64))
            first |= dict.fromkeys(TEXTS, tf.constant(""))
            first["identity"] = tf.constant(json.dumps(identity))
            handles = {
                name: tf.raw_ops.VarHandleOp(
                    dtype=value.dtype, shape=(), shared_name=name, container=CONTAINER
                )
                for name, value in first.items()
            }
            start = [
                tf.raw_ops.AssignVariableOp(resource=handles[n], value=first[n]) for n in first
            ]
            self._numbers = {
                name: tf.raw_ops.ReadVariableOp(resource=handles[name], dtype=tf.int64)
                for name in NUMBERS
            }
            one = tf.constant(1, tf.int64)
            self._leave = tf.raw_ops.AssignVariableOp(resource=handles["leaving"], value=one)
        self._session = tf.compat.v1.Session(self._server.target, graph)
        self._session.run(start)

    def numbers(self) -> dict[str, int]:
        return {name: int(value) for name, value in self._session.run(self._numbers).items()}

    def announce_leaving(self) -> None:
        self._session.run(self._leave)
