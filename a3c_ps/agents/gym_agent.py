"""What the agents that play gymnasium's environments share: evaluation, export, random play."""

import contextlib
import functools
import logging
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from a3c_ps import heartbeat
from a3c_ps.agents.config import EVAL_EPISODES, GymSettings
from a3c_ps.agents.gym_adapter import GymAdapter, export_graph
from a3c_ps.agents.interface import (
    Agent,
    EnvAdapter,
    EvaluationRequest,
    Export,
    InferencePolicy,
    Row,
)
from a3c_ps.agents.scales import INPUTS
from a3c_ps.envs.base import EnvBatch, EpisodeTracker
from a3c_ps.envs.factory import (
    closing_batches,
    make_batch,
    spec_of,
)
from a3c_ps.errors import describe
from a3c_ps.networks.inputs import moments_of, statistics_from
from a3c_ps.networks.layers import Weights
from a3c_ps.ps.layout import CONSTANTS, TABLES, Tensors, prefixed
from a3c_ps.rl.returns import score_summary
from a3c_ps.rundir.files import INFO
from a3c_ps.rundir.media import Video

SettingsT = TypeVar("SettingsT", bound=GymSettings, covariant=True)
_MAX_BATCH = 16  # Episodes that an evaluation plays at once.
_REMARK_EVERY = 10.0  # Seconds between log lines on progress.
_SHARE_WITH_METRICS = 1.15  # The time for episodes and metrics, over that for episodes alone.
_RANDOM_ENVS = 4  # Environments in random play.
_LEAST_STEPS = 100  # Steps of random play that no time limit cuts.
log = logging.getLogger(__name__)


class GymAgent(Agent[SettingsT]):
    """Evaluates, plays and exports through the subclass's `inference_policy`."""

    @functools.cached_property
    def _evaluated_policy(self) -> InferencePolicy:
        return self.inference_policy()

    def evaluate(self, request: EvaluationRequest) -> Row:
        with closing_batches():
            return Evaluation(self.settings, self._evaluated_policy, request).run()

    def env_adapter(self, tensors: Tensors) -> EnvAdapter:
        return GymAdapter(self.settings)

    def export_policy(self, tensors: Tensors) -> Export:
        settings = self.settings
        policy = self.inference_policy()
        policy.load(tensors)
        policy.reset(1)
        return export_graph(policy.graph(), settings)


class Outcome(NamedTuple):
    """The result of one evaluation episode."""

    score: float
    length: int
    capped: bool  # The evaluation or a time limit cut it short.
    info: Mapping[str, float] = {}


class _OutOfTimeError(BaseException):
    """Cuts a batch's step short. It is no `Exception`, which a user's wrapper might catch."""


class Evaluation:
    """Plays the episodes of one evaluation request, within its time.

    Only the first episode of each environment in a batch counts, so that short episodes weigh no
    more than long ones.
    """

    def __init__(
        self, settings: GymSettings, policy: InferencePolicy, request: EvaluationRequest
    ) -> None:
        self._settings = settings
        self._policy = policy
        self._request = request
        self._outcomes: list[Outcome] = []
        self._episodes = request.episodes or EVAL_EPISODES
        # Unless this is 0, the evaluation lasts for so many steps, not for `_episodes`.
        self._steps = settings.eval_steps if request.is_routine else 0
        self._started_at = request.clock()
        self._remark_at = self._started_at + _REMARK_EVERY

    def run(self) -> Row:
        outcomes = self._outcomes
        cap = self._settings.eval_max_steps
        self._policy.load(self._request.tensors)
        for path in self._request.recordings:
            # Filming is slow, so any other episodes keep half of the time.
            share = 1 if self._episodes == 1 and not self._steps else 0.5
            outcomes += self._record(path, min(cap, self._steps or cap), share)
        if self._steps:
            while (left := self._steps - self._steps_played()) > 0 and self._has_time():
                outcomes += self.play(self._make_batch(1), min(cap, left))
        else:
            while (left := self._episodes - len(outcomes)) > 0 and self._has_time():
                outcomes += self.play(self._make_batch(min(left, _MAX_BATCH)), cap)
        total = sum(each.score for each in outcomes)
        # An episode that the last of the steps cut short counts only if there is no other.
        out_of_steps = self._steps == self._steps_played()
        if out_of_steps and outcomes[-1].capped and outcomes[-1].length < cap and len(outcomes) > 1:
            outcomes.pop()
        capped = sum(each.capped for each in outcomes)
        row = score_summary([each.score for each in outcomes], capped)
        row |= {"lengths": [each.length for each in outcomes], "total": total}
        for key in dict.fromkeys(key for each in outcomes for key in each.info):
            # An episode that never said it succeeded has not. Other numbers it leaves unknown.
            known = [each for each in outcomes if key in each.info or key == "is_success"]
            row[INFO + key] = statistics.fmean(each.info.get(key, 0) for each in known)
        with self._within(_SHARE_WITH_METRICS):
            row |= self._policy.metrics()
        return row

    def play(
        self,
        envs: EnvBatch,
        cap: int,
        share: float = 1,
        each_step: Callable[[], None] | None = None,
    ) -> list[Outcome]:
        """Plays one episode in each of `envs`, until `share` of the time is up, and closes them."""
        random = self._request.random
        tracker = EpisodeTracker(envs.count)
        done: dict[int, Outcome] = {}
        with contextlib.closing(envs), self._within(share):
            self._policy.reset(envs.count)
            observations = envs.reset(random)
            for length in range(cap):
                self._request.check_cancelled()
                self._remark(len(done), length)
                if each_step:
                    each_step()
                step = envs.step(self._policy.act(observations, random))
                for i, episode in tracker.add(step).items():
                    done.setdefault(i, Outcome(*episode, bool(step.truncated[i]), episode.info))
                observations = step.observations
                if len(done) == envs.count:
                    break
        unfinished = zip(tracker.scores.tolist(), tracker.lengths.tolist(), strict=True)
        return [done.get(i, Outcome(*each, True)) for i, each in enumerate(unfinished)]

    def _make_batch(self, count: int) -> EnvBatch:
        return make_batch(self._settings, count, self._request.threads)

    def _steps_played(self) -> int:
        return sum(each.length for each in self._outcomes)

    def _has_time(self) -> bool:
        if not self._outcomes:  # A result needs one episode, however late.
            return True
        return self._request.clock() - self._started_at < self._request.seconds

    @contextlib.contextmanager
    def _within(self, share: float) -> Iterator[None]:
        """Leaves the block at the first step of an environment after `share` of the time."""

        def check_time(stepping: bool) -> None:
            if self._request.clock() - self._started_at >= share * self._request.seconds:
                raise _OutOfTimeError

        with contextlib.suppress(_OutOfTimeError), heartbeat.listening(check_time):
            yield

    def _remark(self, ended: int, length: int) -> None:
        if self._request.clock() < self._remark_at:
            return
        self._remark_at = self._request.clock() + _REMARK_EVERY
        if self._steps:
            done = f"{self._steps_played() + length:,} of {self._steps:,} steps"
        else:
            done = f"{len(self._outcomes) + ended} of {self._episodes} episodes"
            done += f", and step {length:,} of the current ones"
        log.info("Evaluating: %s.", done)

    def _record(self, path: Path, cap: int, share: float) -> list[Outcome]:
        envs = None
        try:
            envs = make_batch(self._settings, 1, render=True)
            envs.reset(np.random.default_rng(0))
            envs.render()
        except Exception as error:  # Many environments cannot draw, each in its own way.
            log.debug("No video, since the environment does not render: %s", describe(error))
            if envs:
                envs.close()
            return []
        video = Video(path.with_name(f"{path.name}.webm"), envs.frames_per_second)

        def film() -> None:
            if not video.is_full:
                video.add(envs.render())

        try:
            return self.play(envs, cap, share, film)
        finally:
            video.close()


def measured_tensors(
    settings: GymSettings, weights: Weights, random: np.random.Generator, prefix: str = ""
) -> Tensors:
    """Returns a new network's weights that never learn, with any input statistics measured.

    They are named as in a checkpoint, and `prefix` tells several networks apart.
    """
    values = weights.read()
    constants = {name: values[name] for name in weights.shapes(trainable=False)}
    tables = {}
    if settings.input_norm == "standardize":
        frames = random_observations(settings, settings.input_norm_steps, random, part=-1)
        spec = spec_of(settings)
        moments = moments_of(frames, spec)
        constants |= statistics_from(moments, spec, settings.has_running_inputs)
        if settings.has_running_inputs:
            tables[TABLES + prefix + INPUTS] = moments
    return prefixed(CONSTANTS + prefix, constants) | tables


@closing_batches()
def random_observations(
    settings: GymSettings, count: int, random: np.random.Generator, part: Any = slice(None)
) -> np.ndarray:
    """Returns `count` observations, or fewer if that would take over --random_play_seconds.

    It stops only at 100 steps, 200, 400 and so on, so that a seed's result rarely depends on the
    machine's speed. `part` indexes each observation's stack.
    """
    envs = make_batch(settings, _RANDOM_ENVS, threads=_RANDOM_ENVS)
    observations = envs.reset(random)
    rows: list[np.ndarray] = []
    started_at = time.monotonic()
    remark_after = _REMARK_EVERY
    stop = _LEAST_STEPS  # The next step count at which it may give up.
    while (steps := len(rows) * envs.count) < count:
        seconds = time.monotonic() - started_at
        if steps >= stop:
            stop = min(2 * stop, count)
            if 0 < settings.random_play_seconds < seconds * stop / steps:
                message = "Random play ends after %d of %d steps, for --random_play_seconds."
                log.warning(message, steps, count)
                break
        if seconds >= remark_after:
            log.info("Playing at random, to measure the inputs: %d of %d steps.", steps, count)
            remark_after += _REMARK_EVERY
        observations = envs.step(envs.spec.random_actions(observations, random)).observations
        rows.append(observations[:, part].copy())
    return np.concatenate(rows)[:count]
