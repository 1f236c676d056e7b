"""A batch whose environments run in child processes, which `gymnasium.vector` manages.

Each child holds a `GymBatch` of its share of the environments, and so preprocesses them too.
"""

import contextlib
import contextvars
import functools
import gc
import itertools
import signal
import sys
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from a3c_ps import heartbeat
from a3c_ps.envs.base import EnvBatch, Step, seed_global_generators
from a3c_ps.envs.gym_batch import GymBatch
from a3c_ps.errors import RunError, UsageError, describe_crash

# A forked child knows the environments that a script or a notebook has registered, and starts at
# once. It never touches the TensorFlow that it inherits.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"


class ProcessBatch(EnvBatch):
    """Steps its children at the same time, and joins their steps into one."""

    def __init__(self, make: Callable[[int], GymBatch], count: int, processes: int) -> None:
        """`make` builds a batch of a given size. No environment is made in this process."""
        self.count = count
        processes = min(processes, count)
        edges = [count * index // processes for index in range(processes + 1)]
        self._starts = edges[:-1]
        shares = [
            functools.partial(_Share, make, slice(*ends), np.random.randint(2**31 - 1))
            for ends in itertools.pairwise(edges)
        ]
        # A daemon could not start processes of its own, as some environments do.
        self._children = gymnasium.vector.AsyncVectorEnv(
            shares, shared_memory=False, context=_START_METHOD, daemon=False
        )
        try:
            self.spec, self.frames_per_second = self._call("describe")[0]
        except BaseException:
            self.close()
            raise

    def reset(self, random: np.random.Generator) -> np.ndarray:
        return np.concatenate(self._call("start", self._seeds(random)))

    def step(self, actions: np.ndarray) -> Step:
        heartbeat.beat(stepping=True)
        steps: list[Step] = self._call("step", actions)
        arrays = [np.concatenate(each) for each in zip(*(s[:-1] for s in steps), strict=True)]
        shares = zip(self._starts, steps, strict=True)
        infos = {start + i: info for start, step in shares for i, info in step.infos.items()}
        return Step._make([*arrays, infos])

    def render(self) -> np.ndarray:
        return np.asarray(self._call("render")[0])

    def close(self) -> None:
        try:
            self._children.close()
        except (OSError, EOFError):  # One has died. The others close when their pipes do.
            for pipe in self._children.parent_pipes:
                pipe.close()
            self._children.closed = True

    def _call(self, method: str, *rows: np.ndarray) -> list[Any]:
        try:
            results = list(self._children.call("run", method, *rows))
        except (OSError, EOFError):
            codes = [each.exitcode for each in self._children.processes if not each.is_alive()]
            how = f" (exit code {codes[0]})" if codes else ""
            raise RunError(f"An environment's child process has died{how}") from None
        heartbeat.beat()
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results


class _Share(gymnasium.Env[int, int]):
    """A child's environments. They are made at the first call, as gymnasium builds a spare."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)  # type: ignore[assignment]

    def __init__(self, make: Callable[[int], GymBatch], places: slice, seed: int) -> None:
        self._make = make
        self._places = places
        self._seed = seed
        self._batch: GymBatch | None = None

    def run(self, method: str, *rows: np.ndarray) -> Any:
        """Calls the batch with its own rows. An error is returned, in a form that can travel."""
        try:
            # An empty context keeps the parent's heartbeat listeners from running here.
            return contextvars.Context().run(self._run, method, [r[self._places] for r in rows])
        except (Exception, SystemExit) as error:
            kind = UsageError if isinstance(error, UsageError) else RunError
            return kind(describe_crash(error))

    def close(self) -> None:
        if self._batch:
            self._batch.close()

    def _run(self, method: str, rows: list[np.ndarray]) -> Any:
        if self._batch is None:
            _become_child(self._seed)
            self._batch = self._make(self._places.stop - self._places.start)
        if method == "describe":
            return self._batch.spec, self._batch.frames_per_second
        return getattr(self._batch, method)(*rows)


def _become_child(seed: int) -> None:
    gc.freeze()  # Freeing the parent's TensorFlow objects would wait for threads that are not here.
    for number in (signal.SIGINT, signal.SIGHUP):  # The parent ends its children in order.
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(OSError):
        sys.stdout = sys.stderr = open(2, "w", buffering=1, closefd=False)  # noqa: SIM115
    seed_global_generators(seed)
