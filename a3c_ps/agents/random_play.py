"""What is taken from random play: input statistics, and states to hold."""

from typing import Any

import numpy as np

from a3c_ps.cluster.layout import Tensors
from a3c_ps.config.games import EnvSettings, GameSettings
from a3c_ps.envs.factory import make_batch
from a3c_ps.networks.inputs import input_statistics
from a3c_ps.networks.weights import Weights

_GAMES = 4


def random_observations(
    settings: EnvSettings, count: int, random: np.random.Generator, part: Any = slice(None)
) -> np.ndarray:
    """`part` indexes each observation's stack."""
    envs = make_batch(settings, _GAMES, threads=_GAMES)
    envs.reset(random)
    rows = []
    for _ in range(-(-count // envs.count)):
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
