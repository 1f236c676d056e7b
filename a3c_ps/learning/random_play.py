"""Random play, and the input statistics that a new network takes from it."""

import logging
import time
from collections.abc import Sequence

import numpy as np

from a3c_ps.envs.atari import atari_id
from a3c_ps.envs.factory import closing_batches, make_batch, spec_of
from a3c_ps.envs.spec import Trajectory
from a3c_ps.interface.gym_settings import GymSettings
from a3c_ps.learning.inputs import PIXELS, SAMPLE, STATISTICS, STEPS, as_weights, statistics_for
from a3c_ps.networks.layers import Weights
from a3c_ps.ps.layout import CONSTANTS, TABLES, Tensors, prefixed
from a3c_ps.rl.input_statistics import SCALE, draw_sample, pixel_moments

log = logging.getLogger(__name__)

_REMARK_EVERY = 10.0  # Seconds between log lines on progress.
_EMULATORS = 4  # They run side by side. Of any other environment, one copy plays.
_LEAST_STEPS = 100  # No time limit cuts these.


def measured_tensors(
    settings: GymSettings,
    weights: Weights,
    random: np.random.Generator,
    prefix: str = "",
    shown: Sequence[Trajectory] = (),
) -> Tensors:
    """Returns a new network's weights that never learn, with any input statistics measured.

    They are named as in a checkpoint, and `prefix` tells several networks apart. Episodes that
    are `shown` take the place of random play.
    """
    values = weights.read()
    constants = {name: values[name] for name in weights.shapes(trainable=False)}
    tables = {}
    frames = None
    if shown and settings.networks.input_norm == "standardize":
        earlier = np.concatenate([np.roll(each.frames, 1, axis=0) for each in shown])
        frames = np.concatenate([each.frames for each in shown])
    elif settings.networks.random_play_steps:
        count = settings.networks.random_play_steps
        pairs = random_observations(settings, count, random, part=slice(-2, None))
        earlier, frames = pairs[:, 0], pairs[:, -1]  # In a stack of one, these are the same.
        log.info("Random play took %d steps, to measure the inputs.", len(frames))
    if frames is not None:
        spec = spec_of(settings.environment)
        sample = draw_sample(frames, spec, 1, np.random.default_rng(0))
        moments = pixel_moments(frames, earlier, spec)
        statistics = statistics_for(settings.networks, sample, moments, spec)
        constants |= as_weights(statistics)
        if settings.networks.has_running_inputs:
            steps = np.array([len(frames)], np.float64)
            tables = {STEPS: steps, SAMPLE: sample, PIXELS: moments, STATISTICS: statistics}
    elif settings.networks.has_running_inputs:
        constants[SCALE] = np.zeros_like(constants[SCALE])
    return prefixed(CONSTANTS + prefix, constants) | prefixed(TABLES + prefix, tables)


@closing_batches()
def random_observations(
    settings: GymSettings, count: int, random: np.random.Generator, part: slice = slice(None)
) -> np.ndarray:
    """Returns `count` observations, or fewer if that would take over --random_play_seconds.

    It stops only at 100 steps, 200, 400 and so on, so that a seed's result rarely depends on the
    machine's speed. `part` indexes each observation's stack.
    """
    copies = _EMULATORS if atari_id(settings.environment.env) else 1
    envs = make_batch(settings.environment, copies, threads=copies)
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
