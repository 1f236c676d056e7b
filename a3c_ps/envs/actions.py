"""Turns an agent's action into a gymnasium environment's."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from a3c_ps.config import syntax
from a3c_ps.config.games import EnvSettings
from a3c_ps.errors import UsageError
from a3c_ps.rl.action_spaces import ActionSpace, Choices, Continuous

Translate = Callable[[np.ndarray], Any]


def adapt_actions(space: Space[Any], settings: EnvSettings) -> tuple[ActionSpace, Translate]:
    if isinstance(space, spaces.Discrete):
        values = [int(space.start) + action for action in _subset(int(space.n), settings)]
        return Choices((len(values),)), lambda action: values[action[0]]
    if settings.actions:
        raise UsageError(f"--actions is only for Discrete actions. {settings.env} has {space}.")
    if isinstance(space, spaces.MultiDiscrete):
        choices = Choices(tuple(space.nvec.ravel().tolist()))
        return choices, lambda action: (action.reshape(space.shape) + space.start).astype(
            space.dtype
        )
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        bounded = space.bounded_below & space.bounded_above
        low, high = np.where(bounded, space.low, -1), np.where(bounded, space.high, 1)

        def translate(action: np.ndarray) -> np.ndarray:
            scaled = (high + low) / 2 + (high - low) / 2 * action.reshape(space.shape)
            return np.clip(scaled.astype(space.dtype), space.low, space.high)

        return Continuous(space.low.size), translate
    raise UsageError(
        f"--env={settings.env} has the action space {space}. "
        "Wrap it so that it takes Discrete, MultiDiscrete or a Box of floats."
    )


def _subset(count: int, settings: EnvSettings) -> tuple[int, ...]:
    chosen = syntax.whole_numbers(settings.actions) or tuple(range(count))
    if max(chosen) >= count or len(set(chosen)) < len(chosen):
        raise UsageError(
            f"--actions={settings.actions} must be distinct and within 0..{count - 1}, "
            f"the actions of {settings.env}."
        )
    return chosen
