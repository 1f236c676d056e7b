"""The off-policy agents' actor, and the way of its steps into every worker's replay."""

import collections
from collections.abc import Callable

import numpy as np

from a3c_ps.envs.base import EnvBatch, Step
from a3c_ps.envs.episodes import EpisodeTracker, RewardMonitor
from a3c_ps.interface.gym_settings import GymSettings
from a3c_ps.interface.worker import WorkerContext
from a3c_ps.learning.inputs import RunningInputs
from a3c_ps.learning.replay import Replay, row_type
from a3c_ps.learning.rewards import RewardScale
from a3c_ps.ps.log import Log

REPLAY = "replay"  # The name of its log.
_RECENT_EPISODES = 5
_WORKER_BIT = 48  # A key's higher bits name its worker.

# Returns actions for observations, given which of them begin a return.
Choose = Callable[[np.ndarray, np.ndarray], np.ndarray]


class ReplayActor:
    """Plays a batch of environments, and turns their steps into a replay's rows."""

    def __init__(
        self,
        settings: GymSettings,
        envs: EnvBatch,
        worker: WorkerContext,
        inputs: RunningInputs,
        scale: RewardScale,
        ends_returns: bool = True,
    ) -> None:
        """With `ends_returns`, the statistics of the returns start anew after a time limit too."""
        self._settings, self._envs, self._worker = settings.environment, envs, worker
        self._inputs, self._scale, self._ends_returns = inputs, scale, ends_returns
        self._tracker = EpisodeTracker(envs.count)
        # Recent episodes' sums of the rewards as a replay holds them, which may be clipped.
        self.returns = collections.deque[float](maxlen=_RECENT_EPISODES)
        self._sums = np.zeros(envs.count)
        self._rewards = RewardMonitor(settings.environment)
        self._observations = envs.reset(worker.random)
        self._is_first = np.ones(envs.count, bool)
        self._type = row_type(envs.spec)
        starts = worker.random.integers(2 ** (_WORKER_BIT - 1), size=envs.count)
        self._keys = starts + (_owner(worker) << _WORKER_BIT)
        self._rows: list[np.ndarray] = []
        self._begin(self._is_first)

    def play(self, length: int, choose: Choose, measures_inputs: bool = True) -> np.ndarray:
        """Plays `length` steps, and returns their rows."""
        seen, steps = [], []
        for _ in range(length):
            actions = choose(self._observations, self._is_first)
            step = self._envs.step(actions)
            self._worker.record_steps(step.taken, self._tracker.add(step).values())
            seen.append(self._observations)
            steps.append(step)
            self._add(actions, step)
        step = Step.joined(steps)
        played = step.rewards.ravel() if step.idle is None else step.rewards[~step.idle]
        self._worker.record_metrics(self._rewards.add([played]))
        if measures_inputs:
            self._inputs.observe(np.array(seen))
        ends = step.terminal(self._settings) | (step.restarts & self._ends_returns)
        self._scale.observe(step.clipped_rewards(self._settings), ends, step.idle)
        rows, self._rows = np.concatenate(self._rows, dtype=self._type), []
        return rows

    def _add(self, actions: np.ndarray, step: Step) -> None:
        self._observations, terminal = step.observations, step.terminal(self._settings)
        self._is_first = terminal | step.restarts
        rewards = step.clipped_rewards(self._settings)
        self._sums += rewards
        self.returns.extend(self._sums[step.ended].tolist())
        self._sums[step.ended] = 0
        rows = np.empty(len(actions), self._type)
        rows["key"], rows["acted"], rows["action"] = self._keys, True, actions
        rows["reward"] = rewards
        rows["terminal"], rows["ended"] = terminal, step.ended
        rows["frame"] = step.observations[:, -1]
        rows["frame"][step.truncated] = step.final_observations[:, -1]
        self._keys += 1
        self._rows.append(rows if step.idle is None else rows[~step.idle])
        self._begin(step.ended if step.idle is None else step.idle)

    def _begin(self, marks: np.ndarray) -> None:
        """Adds whole first stacks, so that their padding comes back as the policy saw it."""
        if marks.any():
            stacks = self._observations[marks]
            rows = np.zeros(stacks.shape[:2], self._type)
            rows["key"], rows["frame"] = self._keys[marks, None] + range(rows.shape[1]), stacks
            self._keys[marks] += rows.shape[1]
            self._rows.append(rows.ravel())


class SharedReplay:
    """Keeps a worker's replay a copy of the log on the ps, which outlives any worker."""

    def __init__(self, replay: Replay, log: Log, owner: WorkerContext | None = None) -> None:
        """With an `owner`, the copy holds only that worker's steps."""
        self._replay, self._type, self._log, self._owner = replay, row_type(replay.spec), log, owner
        self._next = 0
        self._exchange([])

    def add(self, rows: np.ndarray) -> None:
        """Call it before the worker reports these steps."""
        self._exchange([rows.tobytes()])

    def _exchange(self, own: list[bytes]) -> None:
        for part in self._log.exchange(self._next, own):
            self._next, rows = part.end, np.frombuffer(b"".join(part.entries), self._type)
            if self._owner:
                rows = rows[rows["key"] >> _WORKER_BIT == _owner(self._owner)]
            self._replay.extend(rows)


def _owner(worker: WorkerContext) -> int:
    return worker.index % 2 ** (63 - _WORKER_BIT)
