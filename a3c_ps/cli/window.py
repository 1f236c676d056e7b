"""A window that shows frames at a game's own pace."""

import logging
from collections.abc import Callable

import numpy as np
import pygame

log = logging.getLogger(__name__)

_LEAST_HEIGHT = 400


def open_window(title: str, frames_per_second: float) -> Callable[[np.ndarray], bool] | None:
    """Returns a function that shows an RGB frame, and says whether the user wants more."""
    try:
        pygame.display.init()
        if pygame.display.get_driver() == "offscreen":  # What SDL falls back to.
            raise pygame.error("the display does not answer")
    except pygame.error as error:
        log.warning("No window can be opened (%s), so this makes a video.", error)
        return None
    pygame.display.set_caption(title)
    clock = pygame.time.Clock()

    def show(frame: np.ndarray) -> bool:
        zoom = -(-_LEAST_HEIGHT // len(frame))
        size = frame.shape[1] * zoom, len(frame) * zoom
        screen = pygame.display.get_surface() or pygame.display.set_mode(size)
        picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        screen.blit(pygame.transform.scale(picture, screen.get_size()), (0, 0))
        pygame.display.flip()
        clock.tick(frames_per_second)
        return not any(
            event.type == pygame.QUIT
            or (event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE)
            for event in pygame.event.get()
        )

    return show
