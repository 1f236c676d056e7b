"""Estimates how many workers are live, from what every push tells a worker anyway."""

from a3c_ps.agents.interface import WorkerContext

# Each estimate covers at least so many of the worker's own rollouts and steps.
_ROLLOUTS, _STEPS = 8, 256
# It counts only if it differs by this factor, since a change may cost the episodes under way.
_TOLERANCE = 1.7


class LiveWorkers:
    """`count` is the number of the run's steps for each step of this worker.

    A slow worker thus finds more workers than there are, and its rollouts are indeed staler.
    """

    def __init__(self, worker: WorkerContext, expected: int) -> None:
        self._worker = worker
        self.count = float(expected)
        self._run_steps: int | None = None
        self._own_steps = self._rollouts = 0
        self._is_doubted = False

    def add_rollout(self, steps: int) -> None:
        self._own_steps += steps
        self._rollouts += 1
        if self._rollouts < _ROLLOUTS or self._own_steps < _STEPS:
            return
        if self._run_steps is not None:  # At first, the workers are still starting.
            self._review(max(1, (self._worker.steps - self._run_steps) / self._own_steps))
        self._run_steps, self._own_steps, self._rollouts = self._worker.steps, 0, 0

    def _review(self, measured: float) -> None:
        """Takes the second estimate in a row that differs: the first may straddle a change."""
        differs = not 1 / _TOLERANCE < measured / self.count < _TOLERANCE
        if differs and self._is_doubted:
            self.count, differs = measured, False
        self._is_doubted = differs
