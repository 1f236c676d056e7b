"""Paints for someone who holds the canvas, in Python or through an export."""

from typing import Any

import numpy as np
import tensorflow as tf

from a3c_ps.agents.base import Export, Pilot
from a3c_ps.agents.spiral.evaluation import HELD_OUT, is_greedy
from a3c_ps.cluster.layout import CONSTANTS, POLICY, Tensors, under, weights_of
from a3c_ps.config.canvas import CanvasSettings
from a3c_ps.config.fields import values_of
from a3c_ps.config.spiral import SpiralSettings
from a3c_ps.networks.painter import NO_ACTION, Painter, Seen
from a3c_ps.painting.canvas import Canvas


class CanvasPilot(Pilot):
    def __init__(self, settings: SpiralSettings, painter: Painter, tensors: Tensors) -> None:
        self._settings, self._painter = settings, painter
        self._held_out = tensors.get(CONSTANTS + HELD_OUT)
        painter.weights.write(under(weights_of(POLICY), tensors))
        self.reset()

    def make_env(self, render: bool = False) -> Canvas:
        return Canvas(self._settings, self._held_out)

    def reset(self) -> None:
        self._noise: np.ndarray | None = None
        self._actions = np.full((1, self._painter.width), NO_ACTION, np.int32)
        self._state = np.zeros((1, self._painter.state_size), np.float32)

    def act(self, observation: Any, random: np.random.Generator) -> np.ndarray:
        if self._noise is None:
            self._noise = self._painter.draw_noise(1, random)
        canvas = observation["canvas"][None]
        target = observation["target"][None] if self._settings.conditional else canvas
        dice = random.random(self._actions.shape, np.float32) - is_greedy(self._settings)
        seen = Seen(canvas, target, self._noise, self._actions)
        self._actions, _, _, self._state = self._painter(seen, self._state, dice)
        return np.asarray(self._actions[0])


def export(settings: SpiralSettings, painter: Painter, tensors: Tensors) -> Export:
    painter.weights.write(under(weights_of(POLICY), tensors))
    canvases, targets, noise, last_actions, _, dice = painter.signature

    def step(*inputs: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        canvases, given, last_actions, dice, state = inputs
        targets, noise = (given, None) if settings.conditional else (None, given)
        made, state = painter.decide_op(Seen(canvases, targets, noise, last_actions), state, dice)
        return {
            name: getattr(made, name) for name in ("actions", "log_probabilities", "values")
        }, state

    inputs = canvases, targets if settings.conditional else noise, last_actions, dice
    protocol = {
        "environment": values_of(settings, CanvasSettings),
        "components": {each.name: each.size for each in settings.components()},
    }
    return Export(step, inputs, painter.weights.variables, painter.state_size, protocol)
