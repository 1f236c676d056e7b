"""Settles a run's settings from flags, the stored run and a preset. Writes nothing."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from a3c_ps.agents.setup import setup_of
from a3c_ps.config.fields import fields_of
from a3c_ps.config.registry import settings_class
from a3c_ps.config.settings import Settings
from a3c_ps.errors import UsageError, suggest
from a3c_ps.supervisor import host

_MAX_DEFAULT_WORKERS = 8  # Gradients grow stale with every further worker.


def default_logdir(given: Mapping[str, Any]) -> str:
    cls, preset = _class_and_preset(given)
    env = setup_of(cls).canonical_name(given.get("env", cls.preset_env(preset)))
    env = Path(env).stem if env.lower().endswith(".bin") else env
    agent = given.get("agent", cls.agent)
    if ":" in agent:  # A module's path would crowd the environment out of a pod's name.
        agent = (cls.__name__.removesuffix("Settings") or cls.__name__).lower()
    name = f"{agent}-{env}-s{given.get('seed', cls.seed)}"
    return "runs/" + re.sub(r"[^\w.-]+", "_", name)


def resolve(given: Mapping[str, Any], stored: Settings | None = None) -> tuple[Settings, list[str]]:
    """What is given beats the stored run, which beats the preset. Also says how it is played."""
    if stored and given.get("agent", stored.agent) != stored.agent:
        raise _clash("agent", given, stored)
    given = _canonical(type(stored) if stored else _class_and_preset(given)[0], given)
    settings = _resume(given, stored) if stored else _begin(given)
    if settings.workers is None:
        workers = max(min(host.usable_cores(), _MAX_DEFAULT_WORKERS), settings.min_workers())
        settings = dataclasses.replace(settings, workers=workers)
    if not stored:
        cls = type(settings)
        settings = settings.with_workers(lambda flags: _begin(_canonical(cls, {**given, **flags})))
    settings = settings.derived(given, is_new=not stored)
    if (settings.workers or 0) < settings.min_workers():
        raise UsageError(
            f"--workers={settings.workers} is too few: this agent needs {settings.min_workers()}."
        )
    return settings, setup_of(type(settings)).check(settings)


def _class_and_preset(given: Mapping[str, Any]) -> tuple[type[Settings], str]:
    cls = settings_class(given.get("agent", Settings.agent))
    preset = given.get("preset", cls.preset)
    if preset not in cls.presets:
        known = ", ".join(cls.presets)
        raise UsageError(f"--preset={preset} must be one of {known}.{suggest(preset, cls.presets)}")
    return cls, preset


def _begin(given: dict[str, Any]) -> Settings:
    cls, preset = _class_and_preset(given)
    env = given.get("env", cls.preset_env(preset))
    for name, value in given.items():  # Before the environment is made from any of them.
        fields_of(cls)[name].check(value)
    setup = setup_of(cls)
    kind = setup.kind_of(env, given)
    settings = cls(**cls.preset_values(preset, kind) | given | {"env": env})
    return setup.fill_in(settings, kind)


def _canonical(cls: type[Settings], given: Mapping[str, Any]) -> dict[str, Any]:
    if "env" not in given:
        return dict(given)
    return {**given, "env": setup_of(cls).canonical_name(given["env"])}


def _resume(given: dict[str, Any], stored: Settings) -> Settings:
    fields = fields_of(type(stored))
    for name in given:
        if fields[name].rule.fixed and given[name] != getattr(stored, name):
            raise _clash(name, given, stored)
    return dataclasses.replace(stored, **given)


def _clash(name: str, given: Mapping[str, Any], stored: Settings) -> UsageError:
    value = getattr(stored, name)
    return UsageError(
        f"--{name}={given[name]} clashes with the stored run's {'none' if value == '' else value}. "
        "Choose another --logdir, or start over with --reset."
    )
