"""What is taken from random play: input statistics, and states to hold."""

import logging
import time
from typing import Any

import numpy as np

from a3c_ps.cluster.layout import Tensors
from a3c_ps.config.games import GameSettings
from a3c_ps.envs.factory import make_batch
from a3c_ps.networks.inputs import input_statistics
from a3c_ps.networks.weights import Weights

log = logging.getLogger(__name__)

_GAMES = 4
_LEAST_STEPS = 100
_REMARK_EVERY = 15.0


def random_observations(
    settings: GameSettings, count: int, random: np.random.Generator, part: Any = slice(None)
) -> np.ndarray:
    """Returns `count` observations, or fewer if that would take over --random_play_seconds.

    It stops only at 100 steps, 200, 400 and so on, so that a seed's result rarely depends on the
    machine's speed. `part` indexes each observation's stack.
    """
    envs = make_batch(settings, _GAMES, threads=_GAMES)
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
    settings: GameSettings, weights: Weights, random: np.random.Generator
) -> Tensors:
    """A new network's weights that never learn, with the input statistics that it asks for."""
    values = weights.read()
    constants = {name: values[name] for name in weights.shapes(trainable=False)}
    if settings.input_norm == "standardize":
        frames = random_observations(settings, settings.input_norm_steps, random, part=-1)
        constants |= input_statistics(frames)
    return constants
