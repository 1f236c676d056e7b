"""Paints a batch of canvases from start to finish with one set of weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from a3c_ps import liveness
from a3c_ps.config.spiral import SpiralSettings
from a3c_ps.networks.painter import NO_ACTION, Painter, Seen
from a3c_ps.painting.canvas import Canvas


class Paintings(NamedTuple):
    """B episodes of T steps. B comes first, so that batches split and join easily."""

    canvases: np.ndarray  # [B, T + 1, side, side, C]
    targets: np.ndarray  # [B, side, side, C]: for an unconditional policy, unrelated real images.
    noise: np.ndarray  # [B, z_dim]
    actions: np.ndarray  # [B, T, K]
    log_probabilities: np.ndarray  # [B, T, K], of the policy that acted.
    values: np.ndarray  # [B, T]
    rewards: np.ndarray  # [B, T], by l2.
    versions: np.ndarray  # [B]: the run's updates when the weights were pulled.


class Studio:
    def __init__(
        self, settings: SpiralSettings, painter: Painter, images: np.ndarray | None, count: int
    ) -> None:
        self._settings, self._painter = settings, painter
        self.canvases = [Canvas(settings, images) for _ in range(count)]

    def paint(
        self,
        random: np.random.Generator,
        targets: Sequence[np.ndarray] | None = None,
        greedy: bool = False,
        version: int = 0,
    ) -> Paintings:
        """Paints `targets`, which may be fewer than the canvases, or else random ones."""
        settings, painter = self._settings, self._painter
        wanted = [None] * len(self.canvases) if targets is None else targets
        canvases, count = self.canvases[: len(wanted)], len(wanted)
        for canvas, target in zip(canvases, wanted, strict=True):
            canvas.np_random = random
            canvas.reset(options={"target": target})
        shown = np.stack([canvas.target for canvas in canvases])
        pictures = [np.stack([canvas.canvas for canvas in canvases])]
        noise = painter.draw_noise(count, random)
        actions = np.full((count, painter.width), NO_ACTION, np.int32)
        state, rows = np.zeros((count, painter.state_size), np.float32), []
        for _ in range(settings.episode_length):
            dice = random.random(actions.shape, np.float32) - greedy
            seen = Seen(pictures[-1], shown, noise, actions)
            actions, logs, values, state = painter(seen, state, dice)
            rewards = [c.step(action)[1] for c, action in zip(canvases, actions, strict=True)]
            liveness.beat()
            rows.append((actions, logs, values, np.array(rewards, np.float32)))
            pictures.append(np.stack([canvas.canvas for canvas in canvases]))
        actions, logs, values, earned = (np.stack(each, 1) for each in zip(*rows, strict=True))
        versions = np.full(count, version)
        return Paintings(
            np.stack(pictures, 1), shown, noise, actions, logs, values, earned, versions
        )

    def close(self) -> None:
        for canvas in self.canvases:
            canvas.close()
