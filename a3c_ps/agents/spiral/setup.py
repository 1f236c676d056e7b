"""Fits SPIRAL's settings to its canvas, dataset and brush."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from a3c_ps.agents.setup import Setup
from a3c_ps.config import limits
from a3c_ps.config.canvas import CANVASES, DatasetFacts
from a3c_ps.config.limits import Size
from a3c_ps.config.settings import EnvKind
from a3c_ps.config.spiral import SpiralSettings
from a3c_ps.errors import UsageError, suggest
from a3c_ps.painting import canvas


class CanvasSetup(Setup[SpiralSettings]):
    def canonical_name(self, env: str) -> str:
        name = env.lower().replace("-", "_")
        if name not in CANVASES:
            known = ", ".join(CANVASES)
            raise UsageError(f"--env={env} must be one of {known}.{suggest(env, CANVASES)}")
        return name

    def kind_of(self, env: str, given: Mapping[str, Any]) -> EnvKind:
        return EnvKind.IMAGE

    def fill_in(self, settings: SpiralSettings, kind: EnvKind) -> SpiralSettings:
        return dataclasses.replace(settings, **canvas.fill_in(settings))

    def check(self, settings: SpiralSettings) -> list[str]:
        if settings.loss == "l2" and not settings.conditional:
            raise UsageError("--loss=l2 needs a target to compare with. Use --loss=gan.")
        _check_sizes(settings)
        side, grid = settings.screen_size, settings.location_size
        targets = "random stamps" if settings.env == "simple" else settings.dataset
        return [
            f"{settings.env}: {settings.episode_length} actions on a {grid}x{grid} grid over "
            f"{side}x{side} pixels, {'copying' if settings.conditional else 'in the manner of'} "
            f"{targets}, drawn by {settings.brush or 'OpenCV'}, judged by {settings.loss}"
        ]

    def attach(self, settings: SpiralSettings, logdir: Path) -> SpiralSettings:
        settings = dataclasses.replace(settings, **canvas.attach(settings)[0])
        _check_sizes(settings)  # The dataset has settled the channels and the held-out images.
        return settings


def role_sizes(settings: SpiralSettings) -> tuple[list[Size], list[Size]]:
    """Estimates what the learners hold between them, and what each actor holds."""
    side, units, parts = settings.screen_size, settings.lstm_size, settings.components()
    picture, choices = side**2 * (settings.channels or 1), sum(part.size for part in parts)
    if settings.network == "small":
        maps = -(-side // max(1, side // settings.location_size))
        features, activations = 16 * (maps // 2) ** 2, 32 * maps**2
        outputs = choices
    else:
        features = 32 * (side // 8 - 2) ** 2
        activations = 32 * side**2 + int(16 * settings.scale) * features
        outputs = sum(part.size for part in parts if not part.is_location)
    weights = units * (features + (7 + len(parts)) * units + outputs)
    noise = 0 if settings.conditional else settings.z_dim
    step = picture + 4 * (activations + 4 * units + choices + noise)
    shape = ("screen_size", "location_size", "lstm_size", *["z_dim"] * bool(noise))
    painter = Size("The policy", weights + 64 * noise, shape, limits.WEIGHTS)
    episode, batch = ("episode_length", "screen_size"), settings.policy_batch_size
    length = settings.episode_length
    learners = [
        painter,
        Size("A batch", batch * length * step, ("policy_batch_size", "episode_length", *shape)),
        Size(
            "The queue of episodes",
            settings.queue_batches * batch * length * picture,
            ("queue_batches", "policy_batch_size", *episode),
        ),
    ]
    if "critic" in settings.essential_workers():
        learners += _critic_sizes(settings, picture)
    rollout = settings.envs_per_worker * (length * picture + step)
    return learners, [painter, Size("A rollout", rollout, ("envs_per_worker", *episode))]


def _critic_sizes(settings: SpiralSettings, picture: int) -> list[Size]:
    side, channels, weights, activations = settings.screen_size, 1, 0, picture
    for layer in range(settings.disc_layers or int(math.log2(side))):
        filters, side = settings.disc_dim * 2**layer, -(-side // 2)
        weights += 25 * channels * filters
        activations += side**2 * filters
        channels = filters
    shape, batch = ("disc_dim", "disc_layers", "screen_size"), settings.disc_batch_size
    return [
        Size("The critic", weights, shape, limits.WEIGHTS),
        # It scores the paintings, the targets, and their mixtures.
        Size("The critic's batch", 3 * batch * 4 * activations, ("disc_batch_size", *shape)),
        Size(
            "The critic's replay",
            settings.buffer_batch_num * batch * 2 * picture,
            ("buffer_batch_num", "disc_batch_size", "screen_size"),
        ),
    ]


def _check_sizes(settings: SpiralSettings) -> None:
    count = settings.eval_episodes
    if settings.env != "simple":
        facts = settings.dataset_facts
        count = min(count, DatasetFacts._make(facts).held_out if facts else 0)
    # It compares every painting with every target.
    errors = 8 * count * (count + settings.screen_size**2)
    learners, actor = role_sizes(settings)
    for size in (*learners, *actor, Size("An evaluation", errors, ("eval_episodes",))):
        size.check(settings)
