"""What tasks tell each other through the ps tasks: phases, identities, notes and reports."""

import functools
import json
import secrets
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from a3c_ps.cluster.home import Home
from a3c_ps.cluster.ops import queue_op, take_waiting_op, when
from a3c_ps.cluster.states import Phase, PsState, ReplacedError

# Scalars on every shard. A ps sets them to zero when it starts, and watches them itself.
NUMBERS = (
    "phase",
    "generation",
    "leaving",
    "chief_beats",
    "clients",
    "steps",
    "updates",
    "edition",
)
TEXTS = ("identity", "plan", "notes")

_REPORT_CAPACITY = 100_000  # Beyond this, with the chief away, new reports are dropped.
_NUMBER = tf.TensorSpec((), tf.int64)
_TEXT = tf.TensorSpec((), tf.string)


class Control:
    """One task's view of the control variables. Methods named `*_op` build graph pieces."""

    def __init__(self, home: Home, task: str) -> None:
        self.home = home
        self._task = task
        self._token = secrets.randbits(62) + 1
        kinds = dict.fromkeys(NUMBERS, tf.int64) | dict.fromkeys(TEXTS, tf.string)
        self._variables = [
            {name: home.variable(shard, name, (), dtype) for name, dtype in kinds.items()}
            for shard in range(home.shards)
        ]
        self._has_started = self._on_each(self._has_started_op)
        self._state = self._on_each(self._state_op, _NUMBER)
        self._mark = self._on_each(self._mark_op, _NUMBER, _NUMBER)
        self._count_client = self._on_each(lambda i: self._variables[i]["clients"].assign_add(1))
        self._take_token = home.function(0, self._take_token_op)
        self._report = home.function(0, self._idle_report_op, _NUMBER, _NUMBER, _TEXT)
        self._collect = home.function(0, self._collect_op, _TEXT)

    def has_started(self) -> bool:
        """A ps opens its port a moment before it has made its variables."""
        return all(call() for call in self._has_started)

    def states(self, as_chief: bool = False) -> list[PsState]:
        """The chief's asking is also its sign of life to each ps."""
        rows = [call(int(as_chief)) for call in self._state]
        return [PsState(Phase(phase), int(stamp), bool(leaving)) for phase, stamp, leaving in rows]

    def mark(self, phase: Phase, generation: int, shards: list[int] | None = None) -> None:
        for shard in range(self.home.shards) if shards is None else shards:
            self._mark[shard](phase, generation)

    def claim(self) -> int:
        """Takes this task's name from any process that holds it. Returns a count of claims."""
        counts = [int(call()) for call in self._count_client]
        self._take_token()
        return counts[0]

    def read(self, name: str, shard: int = 0) -> Any:
        """One of `NUMBERS`, or the JSON value in one of `TEXTS`."""
        with self.home.on(shard):
            value = self._variables[shard][name].numpy()
        return int(value) if name in NUMBERS else json.loads(value or "null")

    def write(self, name: str, value: Any) -> None:
        with tf.device("CPU:0"):
            variable = self._variables[0][name]
            tensor = tf.constant(value if name in NUMBERS else json.dumps(value), variable.dtype)
        with self.home.on(0):
            variable.assign(tensor)

    def report(
        self, message: dict[str, Any] | None = None, steps: int = 0, updates: int = 0
    ) -> "Reply":
        """A worker's report with no push. `updates` are those that it made on its own."""
        return Reply(self._report(steps, updates, encode(message)))

    def collect(self, notes: Any = None) -> tuple["Reply", list[dict[str, Any]]]:
        """For the chief: leaves notes for its successor, and takes all waiting reports."""
        row, messages = self._collect(encode(notes))
        return Reply(row), [json.loads(message) for message in messages]

    def phase_op(self, shard: int) -> tf.Tensor:
        return self._variables[shard]["phase"].read_value()

    def is_ready_op(self, shard: int) -> tf.Tensor:
        return self.phase_op(shard) == int(Phase.READY)

    def report_op(
        self, ready: tf.Tensor, steps: tf.Tensor, updates: tf.Tensor | int, message: tf.Tensor
    ) -> tf.Tensor:
        """On shard 0: counts the work if `ready`, queues the message, and returns a `Reply` row."""
        variables, queue = self._variables[0], self._queue()
        variables["steps"].assign_add(steps * tf.cast(ready, tf.int64))
        variables["updates"].assign_add(updates * tf.cast(ready, tf.int64))
        wanted = (message != "") & (tf.raw_ops.QueueSizeV2(handle=queue) < _REPORT_CAPACITY)
        when(wanted, lambda: tf.raw_ops.QueueEnqueueV2(handle=queue, components=[message]))
        return self._reply_op()

    def _idle_report_op(
        self, steps: tf.Tensor, updates: tf.Tensor, message: tf.Tensor
    ) -> tf.Tensor:
        return self.report_op(self.is_ready_op(0), steps, updates, message)

    def _reply_op(self) -> tf.Tensor:
        shown = ("phase", "steps", "updates", "edition")
        counters = [self._variables[0][name].read_value() for name in shown]
        names = tf.raw_ops.LookupTableSizeV2(table_handle=self._tokens())
        rejoins = self._variables[0]["clients"].read_value() - names
        return tf.stack([*counters, rejoins, tf.cast(self._holds_token_op(), tf.int64)])

    def _collect_op(self, notes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        queue, holds = self._queue(), self._holds_token_op()
        when(holds & (notes != ""), lambda: self._variables[0]["notes"].assign(notes))
        reply = self._reply_op()
        with tf.control_dependencies([reply]):
            return reply, take_waiting_op(queue, tf.where(holds, tf.int32.max, 0))

    def _has_started_op(self, shard: int) -> tf.Tensor:
        handles = [variable.handle for variable in self._variables[shard].values()]
        return tf.reduce_all([tf.raw_ops.VarIsInitializedOp(resource=h) for h in handles])

    def _state_op(self, shard: int, beats: tf.Tensor) -> tf.Tensor:
        variables = self._variables[shard]
        variables["chief_beats"].assign_add(beats)
        return tf.stack([variables[name].read_value() for name in PsState._fields])

    def _mark_op(self, shard: int, phase: tf.Tensor, generation: tf.Tensor) -> None:
        variables = self._variables[shard]
        with tf.control_dependencies(
            [variables["generation"].assign(generation, read_value=False)]
        ):
            variables["phase"].assign(phase)

    def _take_token_op(self) -> None:
        token = tf.constant(self._token, tf.int64)
        tf.raw_ops.LookupTableInsertV2(table_handle=self._tokens(), keys=self._task, values=token)

    def _holds_token_op(self) -> tf.Tensor:
        token = tf.constant(self._token, tf.int64)
        found = tf.raw_ops.LookupTableFindV2(
            table_handle=self._tokens(), keys=self._task, default_value=token
        )
        return tf.reshape(found, ()) == token

    def _queue(self) -> tf.Tensor:
        return queue_op("reports", self.home.container)

    def _tokens(self) -> tf.Tensor:
        return tf.raw_ops.MutableHashTableV2(
            key_dtype=tf.string,
            value_dtype=tf.int64,
            shared_name="tokens",
            container=self.home.container,
        )

    def _on_each(self, op: Callable[..., Any], *specs: tf.TensorSpec) -> list[Callable[..., Any]]:
        shards = range(self.home.shards)
        return [self.home.function(shard, functools.partial(op, shard), *specs) for shard in shards]


class Reply:
    """What shard 0 answers to every report. Raises if the task has been replaced."""

    def __init__(self, row: Any) -> None:
        # `edition` counts changes of the plan; `rejoins`, clients that took an earlier one's name.
        phase, self.steps, self.updates, self.edition, self.rejoins, holds_token = map(int, row)
        self.phase = Phase(phase)
        if not holds_token:
            raise ReplacedError("another process has started with this role and index")


def encode(message: Any) -> str:
    return "" if message is None else json.dumps(message)
