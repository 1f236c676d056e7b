"""Scales that look after themselves: those of the inputs, of the rewards, and of the step size.

Each is a sum on the ps, to which all workers add. So they agree, and checkpoints hold it.
"""

import math

import numpy as np

from a3c_ps.agents.config import GymSettings
from a3c_ps.agents.interface import WorkerContext
from a3c_ps.agents.live_workers import LiveWorkers
from a3c_ps.envs.base import EnvSpec
from a3c_ps.networks.inputs import moments_of, statistics_from
from a3c_ps.ps.layout import Sums, Tensors, prefixed

INPUTS, RETURNS = "input_moments", "return_moments"
STEP_SIZE = "log_step_size"

# A worker merges its samples once they are this share of all, or this many.
_MERGE_SHARE = 0.05
_MERGE_SAMPLES = 4096
_LEAST_SPREAD = 0.1  # Of the returns, as a share of their size. It keeps values below about 10.
_LEAST_STEP_SIZE = 0.01
_STEERING_GAIN = 0.2


def scale_sums(settings: GymSettings, spec: EnvSpec, prefix: str = "") -> dict[str, Sums]:
    """Declares what `Scales` keeps on the ps. `prefix` tells several networks apart."""

    def constants(moments: np.ndarray) -> Tensors:
        return prefixed(prefix, statistics_from(moments, spec, running=True))

    sums = {}
    if settings.has_running_inputs:
        sums[prefix + INPUTS] = Sums((3, *spec.unpacked.shape[1:]), constants)
    if settings.normalize_rewards:
        sums[prefix + RETURNS] = Sums((3,))
    return sums


class Scales:
    """A worker's view of the running statistics of observations and of discounted returns."""

    def __init__(
        self,
        settings: GymSettings,
        spec: EnvSpec,
        worker: WorkerContext,
        discount: float,
        prefix: str = "",
    ) -> None:
        self._settings, self._spec, self._discount = settings, spec, discount
        self._moments = {
            name.removeprefix(prefix): _SharedMoments(worker, name, sums.shape)
            for name, sums in scale_sums(settings, spec, prefix).items()
        }
        self._returns: np.ndarray | float = 0.0  # Each environment's discounted sum so far.

    def observe(self, observations: np.ndarray, rewards: np.ndarray, ends: np.ndarray) -> None:
        """Takes [T, B, ...] steps. `ends` is true where a return ends."""
        if inputs := self._moments.get(INPUTS):
            frames = observations[:, :, -1].reshape(-1, *observations.shape[3:])
            inputs.add(moments_of(frames, self._spec))
        if moments := self._moments.get(RETURNS):
            returns = np.empty(rewards.shape)
            for t, (reward, end) in enumerate(zip(rewards, ends, strict=True)):
                returns[t] = self._discount * self._returns + reward
                self._returns = returns[t] * ~end
            moments.add(np.array([returns.size, returns.sum(), np.square(returns).sum()]))

    def end_returns(self) -> None:
        """Prepares for new environments, of any number."""
        self._returns = 0.0

    def new_input_statistics(self) -> Tensors:
        """Returns the weights of the network's input layer, if they changed since the last call."""
        inputs = self._moments.get(INPUTS)
        if inputs is None or not inputs.is_new:
            return {}
        inputs.is_new = False
        return statistics_from(inputs.merged, self._spec, running=True)

    def reward_factor(self) -> float:
        """Returns what --normalize_rewards multiplies rewards by."""
        if (moments := self._moments.get(RETURNS)) is None:
            return 1.0
        count, total, squares = (moments.merged + moments.own).tolist()
        if not squares:
            return 1.0
        variance = squares / count - (total / count) ** 2
        return 1 / math.sqrt(max(variance, _LEAST_SPREAD**2 * squares / count))


class _SharedMoments:
    """Counts, sums and sums of squares: those of all workers, and one's own since it merged."""

    def __init__(self, worker: WorkerContext, name: str, shape: tuple[int, ...]) -> None:
        self._worker, self._name = worker, name
        self.own = np.zeros(shape)
        self._merge()

    def add(self, moments: np.ndarray) -> None:
        self.own += moments
        if self.own.flat[0] >= min(_MERGE_SAMPLES, _MERGE_SHARE * self.merged.flat[0]):
            self._merge()

    def _merge(self) -> None:
        self.merged = self._worker.add(self._name, self.own)
        self.own = np.zeros_like(self.own)
        self.is_new = bool(self.merged.flat[0])


class StepSize:
    """The factor on the learning rate, at most 1, that holds the measured KL near --target_kl.

    The target may change during a run, and 0 turns the steering off. Beyond `full_rate_workers`,
    the factor also falls with the root of the live workers: late gradients make the values swing,
    which the KL does not show.
    """

    def __init__(
        self, worker: WorkerContext, workers: LiveWorkers, full_rate_workers: int = 0
    ) -> None:
        self._worker, self._workers = worker, workers
        self._full_rate_workers = full_rate_workers or math.inf
        self._log: float | None = None

    def factor(self, target: float) -> float:
        steered = math.exp(_bounded(self._known_log())) if target else 1.0
        return steered * math.sqrt(min(1, self._full_rate_workers / self._workers.count))

    def steer(self, kl: float, target: float) -> None:
        """Takes the KL divergence from the policy that played a rollout to the one after it."""
        if target and math.isfinite(kl):
            # It falls faster than it rises, as one large step can undo much training.
            error, log = min(max(math.log(target / max(kl, 1e-12)), -3), 1), self._known_log()
            gain = _STEERING_GAIN / self._workers.count  # All of them answer the same error.
            # The sum may have passed a bound. If all who saw that took it back, it would swing.
            least, most = min(log, math.log(_LEAST_STEP_SIZE)), max(log, 0)
            self._add(min(max(log + gain * error, least), most) - log)

    def _known_log(self) -> float:
        return self._add(0.0) if self._log is None else self._log

    def _add(self, change: float) -> float:
        self._log = float(self._worker.add(STEP_SIZE, np.array([change]))[0])
        return self._log


def _bounded(log_step_size: float) -> float:
    return min(max(log_step_size, math.log(_LEAST_STEP_SIZE)), 0)
