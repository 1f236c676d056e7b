"""What the agents that play gymnasium's environments share: evaluation, export, random play."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import gymnasium
import numpy as np
import tensorflow as tf

from a3c_ps import heartbeat
from a3c_ps.agents.config import EVAL_EPISODES, GymSettings
from a3c_ps.agents.interface import (
    Agent,
    EnvAdapter,
    EvaluationRequest,
    Export,
    InferencePolicy,
    Row,
)
from a3c_ps.config.fields import values_of
from a3c_ps.envs.base import DiscreteActions, EnvBatch, EnvSpec, EpisodeTracker
from a3c_ps.envs.config import EnvSettings
from a3c_ps.envs.factory import batch_of, describe_protocol, make_batch, make_env, spec_of
from a3c_ps.envs.gym_batch import Env
from a3c_ps.envs.preprocessing import Frames, FrameStack, FrameVariant, adapt_actions
from a3c_ps.errors import describe
from a3c_ps.networks.layers import Weights, input_statistics
from a3c_ps.ps.layout import Tensors
from a3c_ps.rl.distributions import Categorical
from a3c_ps.rl.returns import score_summary
from a3c_ps.rundir.media import Video

SettingsT = TypeVar("SettingsT", bound=GymSettings, covariant=True)
_MAX_BATCH = 16
_REMARK_EVERY = 10.0
_SHARE_WITH_METRICS = 1.15  # Of the time for games.
_RANDOM_ENVS = 4
_LEAST_STEPS = 100
log = logging.getLogger(__name__)


class GymAgent(Agent[SettingsT]):
    """Evaluates, plays and exports through the subclass's `inference_policy`."""

    @functools.cached_property
    def _evaluated_policy(self) -> InferencePolicy:
        return self.inference_policy()

    def evaluate(self, request: EvaluationRequest) -> Row:
        return Evaluation(self.settings, self._evaluated_policy, request).run()

    def env_adapter(self, tensors: Tensors) -> EnvAdapter:
        return GymAdapter(self.settings)

    def export_policy(self, tensors: Tensors) -> Export:
        settings, policy = self.settings, self.inference_policy()
        policy.load(tensors)
        policy.reset(1)
        graph, spec = policy.graph(), spec_of(settings)

        def step(*inputs: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            outputs, state = graph.function(*inputs)
            actions = best_actions_op(next(iter(outputs.values())), settings)
            return outputs | {"actions": actions}, state

        observations = tf.TensorSpec((None, *spec.shape), spec.dtype, "observations")
        protocol = {
            "summary": describe_protocol(settings, spec),
            "environment": values_of(settings, EnvSettings),
        }
        return Export(step, [observations], graph.variables, graph.state_size, protocol)


class GymAdapter(EnvAdapter):
    """Preprocesses one environment's observations as a `GymBatch` does."""

    def __init__(self, settings: GymSettings) -> None:
        env = make_env(settings)
        env.close()
        self._settings, self._frames = settings, Frames(env.observation_space, settings)
        actions, self._translate = adapt_actions(env.action_space, settings)
        spec = EnvSpec((settings.frame_stack or 1, *self._frames.shape), actions)
        self._stack, self._is_first = FrameStack(1, spec, settings), True
        self._vary = FrameVariant(settings, self._frames.shape) if settings.variant else np.copy

    def make_env(self, render: bool = False) -> Env:
        limits = (self._settings.max_episode_steps, self._settings.eval_max_steps)
        env = make_env(self._settings, render)
        return gymnasium.wrappers.TimeLimit(env, min(filter(None, limits)))

    def reset(self) -> None:
        self._is_first = True

    def to_batch(self, observation: Any) -> np.ndarray:
        if self._is_first:
            self._stack.start(0, self._frames(observation))
        else:
            self._stack.push([self._frames(observation)])
        self._is_first = False
        return self._vary(self._stack.frames)

    def to_action(self, actions: np.ndarray) -> Any:
        return self._translate(actions[0])


def best_actions_op(outputs: tf.Tensor, settings: GymSettings) -> tf.Tensor:
    """From a policy's outputs or Q values to actions as the environment takes them."""
    env = make_env(settings)
    env.close()
    space: Any = env.action_space
    own, translate = adapt_actions(space, settings)
    origin = np.asarray(translate(np.zeros(own.width, own.dtype)))
    if not isinstance(own, DiscreteActions):
        # The translation is a straight line, until it meets the bounds.
        slope = translate(np.ones(own.width, own.dtype)) - origin
        means = tf.cast(tf.reshape(outputs[:, : own.width], (-1, *space.shape)), space.dtype)
        return tf.clip_by_value(origin + slope * means, space.low, space.high)
    best = Categorical(own, outputs).mode()
    if isinstance(space, gymnasium.spaces.Discrete):
        values = [translate(np.array([choice])) for choice in range(own.outputs)]
        return tf.gather(tf.constant(values, tf.int64), best[:, 0])
    return tf.reshape(best, (-1, *space.shape)) + origin.astype(np.int64)


class Outcome(NamedTuple):
    score: float
    length: int
    capped: bool  # The evaluation or a time limit cut it short.


class _OutOfTimeError(BaseException):
    """Cuts a batch's step short. It is no `Exception`, which a user's wrapper might catch."""


class Evaluation:
    """Each game of a batch counts once, so short games weigh no more than long ones."""

    def __init__(
        self, settings: GymSettings, policy: InferencePolicy, request: EvaluationRequest
    ) -> None:
        self._settings, self._policy, self._request = settings, policy, request
        self._outcomes: list[Outcome] = []
        self._episodes = request.episodes or EVAL_EPISODES
        self._steps = settings.eval_steps if request.is_routine else 0  # If so, it goes by steps.
        self._started_at = request.clock()
        self._remark_at = self._started_at + _REMARK_EVERY

    def run(self) -> Row:
        settings, request, games, steps = self._settings, self._request, self._outcomes, self._steps
        cap, episodes = settings.eval_max_steps, self._episodes
        self._policy.load(request.tensors)
        for (
            path
        ) in request.recordings:  # Filming is slow, so the other games keep half of the time.
            share = 1 if episodes == 1 and not steps else 0.5
            games += self._record(path, min(cap, steps or cap), share)
        while (left := steps - sum(game.length for game in games)) > 0 and self._has_time():
            games += self.play(make_batch(settings, 1, request.threads), min(cap, left))
        while not steps and len(games) < episodes and self._has_time():
            count = min(episodes - len(games), _MAX_BATCH)
            games += self.play(make_batch(settings, count, request.threads), cap)
        total = sum(game.score for game in games)
        spent = sum(game.length for game in games)
        if steps == spent and games[-1].capped and games[-1].length < cap and len(games) > 1:
            games.pop()  # What the last steps cut short counts only if there is nothing else.
        row = score_summary([game.score for game in games], sum(game.capped for game in games))
        row |= {"lengths": [game.length for game in games], "total": total}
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
        """Plays one game in each of `envs`, until `share` of the time is up, and closes them."""
        random, board = self._request.random, EpisodeTracker(envs.count)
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
                ended = {
                    i: Outcome(*e, bool(step.truncated[i])) for i, e in board.add(step).items()
                }
                observations, done = step.observations, ended | done
                if len(done) == envs.count:
                    break
        unfinished = zip(board.scores.tolist(), board.lengths.tolist(), strict=True)
        return [done.get(i, Outcome(*each, True)) for i, each in enumerate(unfinished)]

    def _has_time(self) -> bool:
        """A result needs one game, however late."""
        return (
            not self._outcomes or self._request.clock() - self._started_at < self._request.seconds
        )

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
            done = (
                f"{sum(game.length for game in self._outcomes) + length:,} of {self._steps:,} steps"
            )
        else:
            done = f"{len(self._outcomes) + ended} of {self._episodes} episodes"
            done += f", and step {length:,} of the current ones"
        log.info("Evaluating: %s.", done)

    def _record(self, path: Path, cap: int, share: float) -> list[Outcome]:
        try:
            env = make_env(self._settings, render=True)
            env.reset(seed=0)
            np.asarray(env.render(), np.uint8).shape[2]
        except Exception as error:  # Many environments cannot draw, each in its own way.
            log.debug("No video, since the environment does not render: %s", describe(error))
            return []
        video = Video(path.with_name(f"{path.name}.webm"), env.metadata.get("render_fps") or 30)

        def film() -> None:
            if not video.is_full:
                video.add(np.asarray(env.render(), np.uint8))

        try:
            return self.play(batch_of([env], self._settings), cap, share, film)
        finally:
            video.close()


def random_observations(
    settings: GymSettings, count: int, random: np.random.Generator, part: Any = slice(None)
) -> np.ndarray:
    """Returns `count` observations, or fewer if that would take over --random_play_seconds.

    It stops only at 100 steps, 200, 400 and so on, so that a seed's result rarely depends on the
    machine's speed. `part` indexes each observation's stack.
    """
    envs = make_batch(settings, _RANDOM_ENVS, threads=_RANDOM_ENVS)
    envs.reset(random)
    rows: list[np.ndarray] = []
    started_at, remark_after, stop = time.monotonic(), _REMARK_EVERY, _LEAST_STEPS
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
        step = envs.step(envs.spec.actions.uniform(envs.count, random))
        rows.append(step.observations[:, part].copy())
    envs.close()
    return np.concatenate(rows)[:count]


def first_constants(
    settings: GymSettings, weights: Weights, random: np.random.Generator
) -> Tensors:
    """A new network's weights that never learn, with the input statistics that it asks for."""
    values = weights.read()
    constants = {name: values[name] for name in weights.shapes(trainable=False)}
    if settings.input_norm == "standardize":
        frames = random_observations(settings, settings.input_norm_steps, random, part=-1)
        constants |= input_statistics(frames)
    return constants
