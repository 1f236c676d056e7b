"""Finds an agent's settings class by the agent's name."""

import dataclasses
import pkgutil
from collections.abc import Mapping
from typing import Any

from a3c_ps.config.a3c import A3CSettings
from a3c_ps.config.dqn import DQNSettings
from a3c_ps.config.fields import fields_of
from a3c_ps.config.ppo import PPOSettings
from a3c_ps.config.settings import Settings
from a3c_ps.config.spiral import SpiralSettings
from a3c_ps.errors import UsageError, describe, suggest

AGENTS: dict[str, type[Settings]] = {
    "a3c": A3CSettings,
    "ppo": PPOSettings,
    "dqn": DQNSettings,
    "spiral": SpiralSettings,
}


def settings_class(agent: str) -> type[Settings]:
    """Takes a built-in name, or `module:Class` for an agent from outside the package."""
    if agent in AGENTS:
        return AGENTS[agent]
    if ":" not in agent:
        known = ", ".join(AGENTS)
        raise UsageError(f"--agent={agent} must be one of {known}.{suggest(agent, AGENTS)}")
    try:
        found = pkgutil.resolve_name(agent)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"--agent={agent} cannot be imported: {describe(error)}") from None
    if not (isinstance(found, type) and issubclass(found, Settings)):
        raise UsageError(f"--agent={agent} must name a subclass of Settings.")
    return found


def settings_from(values: Mapping[str, Any]) -> Settings:
    """Rebuilds stored settings. One that they lack takes its legacy value, or else its default."""
    cls = settings_class(str(values.get("agent")))
    unknown = sorted(set(values) - {field.name for field in dataclasses.fields(cls)})
    if unknown:
        raise UsageError(
            f"The run has settings that this version of a3c_ps does not know: {', '.join(unknown)}."
            " Use the version that started it, or a later one."
        )
    legacy = {n: f.rule.legacy for n, f in fields_of(cls).items() if f.rule.legacy is not None}
    return cls(**legacy | dict(values))
