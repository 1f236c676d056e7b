"""What an agent gives the runtime, and what the runtime gives a worker."""

import abc
import concurrent.futures
import dataclasses
import math
import pkgutil
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import gymnasium
import numpy as np
import tensorflow as tf

from a3c_ps import liveness
from a3c_ps.cluster.layout import Layout, Tensors
from a3c_ps.cluster.queues import Queue
from a3c_ps.cluster.shelves import Ensemble, Shelf
from a3c_ps.config.settings import Settings
from a3c_ps.envs.base import Episode

AgentSettings = TypeVar("AgentSettings", bound=Settings, covariant=True)
Row = dict[str, Any]


class Job(Protocol):
    """A worker's whole view of the run. It cannot tell a cluster from a single process."""

    index: int
    threads: int  # Its share of the cores.
    random: np.random.Generator  # No other worker, restart or evaluation draws this stream.

    @property
    def steps(self) -> int:
        """The run's, as far as this worker knows."""

    @property
    def updates(self) -> int:
        """The run's, when the ps last answered."""

    def scheduled(self) -> dict[str, float]:
        """`Settings.scheduled` for this point of the run, with the user's live edits."""

    def keep_going(self) -> bool:
        """False when the loop must end. Reports unpushed steps, and waits out a pause."""

    def idle(self) -> None:
        """Lets a moment pass. Call it while there is nothing to do, as a sign of life."""

    def constants(self) -> Tensors: ...

    def pull(self, group: str) -> np.ndarray: ...

    def pull_average(self, group: str) -> np.ndarray: ...

    def add(self, table: str, increments: np.ndarray) -> np.ndarray:
        """Returns the table, with every worker's increments so far."""

    def ensemble(self, name: str) -> Ensemble: ...

    def shelf(self, name: str) -> Shelf: ...

    def queue(self, name: str) -> Queue: ...

    def push(self, group: str, gradients: np.ndarray, learning_rate: float) -> np.ndarray:
        """Applies the gradients, reports all that was recorded, and returns fresh weights.

        They are read-only. With `--half_wire` they may be rounded, where `pull` is exact.
        """

    def record_steps(self, count: int, episodes: Iterable[Episode] = ()) -> None:
        """Call after each step of the environments: it is also the worker's sign of life."""

    def record_updates(self, count: int) -> None:
        """Those that the worker made on weights of its own. A push counts itself."""

    def record_terms(self, terms: Mapping[str, float]) -> None:
        """Numbers to average into the metrics, such as losses."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trial:
    """An evaluation to make."""

    tensors: Tensors  # A checkpoint's.
    random: np.random.Generator
    episodes: int | None  # None: as many as suit the agent.
    is_routine: bool = False  # One of training's own, which the run's settings may size otherwise.
    game: str = ""  # One of `settings.games()`.
    recordings: Sequence[Path] = ()  # One for each of the first episodes. The agent adds a suffix.
    threads: int = 1
    cancelled: threading.Event = dataclasses.field(default_factory=threading.Event)
    seconds: float = math.inf  # After this time, unfinished episodes count as capped.
    clock: Callable[[], float] = time.monotonic

    def check_cancelled(self) -> None:
        """Call this often: it is also the evaluation's sign of life."""
        liveness.beat()
        if self.cancelled.is_set():
            raise concurrent.futures.CancelledError


class Pilot(abc.ABC):
    """Plays one episode at a time for someone who holds the environment."""

    @abc.abstractmethod
    def make_env(self, render: bool = False) -> gymnasium.Env[Any, Any]: ...

    @abc.abstractmethod
    def reset(self) -> None:
        """Begins an episode."""

    @abc.abstractmethod
    def act(self, observation: Any, random: np.random.Generator) -> Any: ...


class Export(NamedTuple):
    """A policy as TensorFlow alone can run it."""

    # From the inputs and a [N, state_size] state, to named outputs and the next state.
    function: Callable[..., tuple[dict[str, tf.Tensor], tf.Tensor]]
    inputs: Sequence[tf.TensorSpec]  # Named.
    variables: Sequence[tf.Variable]
    state_size: int
    protocol: Mapping[str, Any]


class Agent(abc.ABC, Generic[AgentSettings]):
    """The chief and each worker build their own from the run's settings."""

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings

    @abc.abstractmethod
    def layout(self) -> Layout:
        """What the tasks share."""

    @abc.abstractmethod
    def first_tensors(self, random: np.random.Generator) -> Tensors:
        """The weights and constants of a new run, named as in a checkpoint."""

    @abc.abstractmethod
    def work(self, job: Job) -> None:
        """What worker `job.index` does, until `job.keep_going()` is false."""

    @abc.abstractmethod
    def evaluate(self, trial: Trial) -> Row:
        """Returns `score_summary`'s numbers, and any others."""

    @abc.abstractmethod
    def pilot(self, tensors: Tensors, game: str = "") -> Pilot: ...

    @abc.abstractmethod
    def export(self, tensors: Tensors, game: str = "") -> Export: ...

    @abc.abstractmethod
    def summary(self) -> str:
        """The text of model.txt."""

    def graph(self) -> bytes | None:
        """A serialised GraphDef for TensorBoard."""
        return None


def create_agent(settings: Settings) -> Agent[Settings]:
    agent: Agent[Settings] = pkgutil.resolve_name(settings.implementation)(settings)
    return agent
