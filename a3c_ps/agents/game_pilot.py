"""Plays a game for someone who holds the environment: from its observations to its actions."""

from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from a3c_ps.agents.base import Pilot
from a3c_ps.agents.player import Player
from a3c_ps.cluster.layout import Tensors
from a3c_ps.config.games import GameSettings
from a3c_ps.envs.actions import adapt_actions
from a3c_ps.envs.factory import make_game
from a3c_ps.envs.frames import Frames, first_stack
from a3c_ps.envs.gym_batch import Env
from a3c_ps.envs.variants import FrameVariant
from a3c_ps.rl.action_spaces import Choices


class GamePilot(Pilot):
    def __init__(self, settings: GameSettings, player: Player, tensors: Tensors) -> None:
        self._settings, self._player, self._tensors = settings, player, tensors
        env = make_game(settings)
        env.close()
        self._frames = Frames(env.observation_space, settings)
        self._translate = adapt_actions(env.action_space, settings)[1]
        self._vary = FrameVariant(settings, self._frames.shape) if settings.variant else None
        self.reset()

    def make_env(self, render: bool = False) -> Env:
        limits = (self._settings.max_episode_steps, self._settings.eval_max_steps)
        env = make_game(self._settings, render)
        return gymnasium.wrappers.TimeLimit(env, min(filter(None, limits)))

    def reset(self) -> None:
        self._player.start(self._tensors, 1)
        self._stack: np.ndarray | None = None

    def act(self, observation: Any, random: np.random.Generator) -> Any:
        frame = self._frames(observation)
        if self._stack is None:
            self._stack = first_stack(frame, self._settings)
        else:
            self._stack = np.concatenate([self._stack[1:], frame[None]])
        seen = self._vary(self._stack[None]) if self._vary else self._stack[None]
        return self._translate(self._player.act(seen, random)[0])


def best_actions_op(outputs: tf.Tensor, settings: GameSettings) -> tf.Tensor:
    """From a policy's outputs or Q values to actions as the environment takes them."""
    env = make_game(settings)
    env.close()
    space: Any = env.action_space
    own, translate = adapt_actions(space, settings)
    origin = np.asarray(translate(np.zeros(own.width, own.dtype)))
    if not isinstance(own, Choices):
        # The translation is a straight line, until it meets the bounds.
        slope = translate(np.ones(own.width, own.dtype)) - origin
        means = tf.cast(tf.reshape(outputs[:, : own.width], (-1, *space.shape)), space.dtype)
        return tf.clip_by_value(origin + slope * means, space.low, space.high)
    best = tf.stack([tf.argmax(part, axis=1) for part in tf.split(outputs, own.sizes, axis=1)], 1)
    if isinstance(space, gymnasium.spaces.Discrete):
        values = [translate(np.array([choice])) for choice in range(own.outputs)]
        return tf.gather(tf.constant(values, tf.int64), best[:, 0])
    return tf.reshape(best, (-1, *space.shape)) + origin.astype(np.int64)
