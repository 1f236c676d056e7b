"""Paints the held-out images, and measures how close the paintings come."""

import logging

import numpy as np

from a3c_ps.agents.base import Row, Trial
from a3c_ps.agents.spiral.studio import Studio
from a3c_ps.cluster.layout import CONSTANTS, POLICY, under, weights_of
from a3c_ps.config.spiral import SpiralSettings
from a3c_ps.networks.painter import Painter
from a3c_ps.painting import pictures
from a3c_ps.rl.scores import score_summary
from a3c_ps.runs import files

log = logging.getLogger(__name__)

TRAINING = "images/training"
HELD_OUT = "images/held_out"
_BATCH = 64
_REMARK_EVERY = 10.0
_STAMPED_TARGETS = 200
_PAIRS_SHOWN = 48


def is_greedy(settings: SpiralSettings) -> bool:
    return settings.conditional if settings.eval_greedy is None else settings.eval_greedy


def evaluate(settings: SpiralSettings, painter: Painter, trial: Trial) -> Row:
    painter.weights.write(under(weights_of(POLICY), trial.tensors))
    studio = Studio(settings, painter, None, _BATCH)
    targets = trial.tensors.get(CONSTANTS + HELD_OUT)
    if targets is None:
        count, canvas = trial.episodes or _STAMPED_TARGETS, studio.canvases[0]
        targets = np.stack([canvas.reset(seed=seed)[0]["target"] for seed in range(count)])
    targets = targets[: trial.episodes]
    finished: list[np.ndarray] = []
    scores, started_at, remarks = [], trial.clock(), 0
    for start in range(0, len(targets), _BATCH):
        trial.check_cancelled()
        seconds = trial.clock() - started_at
        if finished and seconds >= trial.seconds:
            log.info("The time is up, so only %d of %d images count.", start, len(targets))
            targets = targets[:start]
            break
        if seconds >= (remarks + 1) * _REMARK_EVERY:
            log.info("Evaluating: %d of %d paintings.", start, len(targets))
            remarks += 1
        batch = studio.paint(
            trial.random, list(targets[start : start + _BATCH]), is_greedy(settings)
        )
        finished += list(batch.canvases[:, -1])
        scores += batch.rewards.sum(axis=1).tolist()
    studio.close()
    for path in trial.recordings[:1]:
        with (
            files.tolerating("the paintings"),
            files.replacing(path.with_name(f"{path.name}.png")) as file,
        ):
            file.write(pictures.png(_grid(settings, targets, finished)))
    row = score_summary(scores) | {"lengths": [settings.episode_length] * len(scores)}
    return row | _errors(settings, targets, finished)


def _errors(settings: SpiralSettings, targets: np.ndarray, finished: list[np.ndarray]) -> Row:
    """Mean squared errors at the size in which the targets are kept, with pixels in [0, 1]."""
    real = targets.reshape(len(targets), -1) / 255
    painted = np.stack([pictures.fit(each, *targets.shape[2:]).ravel() for each in finished]) / 255
    norms = np.square(painted).sum(axis=1)[:, None] + np.square(real).sum(axis=1)
    errors = np.maximum(norms - 2 * painted @ real.T, 0) / real.shape[1]  # Of every pair.
    others = errors[~np.eye(len(errors), dtype=bool)]
    return {
        "mse": float((errors.diagonal() if settings.conditional else errors.min(axis=1)).mean()),
        "mse_shuffled": float(others.mean()) if others.size else None,
        "mse_blank": float(np.square(1 - real).mean()),
    }


def _grid(settings: SpiralSettings, targets: np.ndarray, finished: list[np.ndarray]) -> np.ndarray:
    """The first ones, as they come: each target to the left of its painting."""
    if not settings.conditional:
        return pictures.grid([[each] for each in finished[: 2 * _PAIRS_SHOWN]], columns=12)
    shown = (pictures.fit(each, *finished[0].shape[1:]) for each in targets[:_PAIRS_SHOWN])
    return pictures.grid(list(zip(shown, finished, strict=False)), columns=6)
