"""Settles a run's settings from flags, the stored run and a preset. Writes nothing."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from a3c_ps.config.architectures import ARCHITECTURES
from a3c_ps.config.fields import fields_of
from a3c_ps.config.per_worker import PerWorkerSettings
from a3c_ps.config.registry import settings_class
from a3c_ps.config.settings import EnvKind, Settings
from a3c_ps.envs.base import EnvSpec
from a3c_ps.envs.factory import spec_of
from a3c_ps.envs.protocol import canonical_name, kind_of, resolve_protocol
from a3c_ps.errors import UsageError, suggest
from a3c_ps.runtime import machine

_MAX_DEFAULT_WORKERS = 8  # Gradients grow stale with every further worker.


def default_logdir(given: Mapping[str, Any]) -> str:
    cls, preset = _class_and_preset(given)
    env = canonical_name(given.get("env", cls.preset_env(preset)))
    env = Path(env).stem if env.lower().endswith(".bin") else env
    name = f"{given.get('agent', cls.agent)}-{env}-s{given.get('seed', cls.seed)}"
    return "runs/" + re.sub(r"[^\w.-]+", "_", name)


def resolve(
    given: Mapping[str, Any], stored: Settings | None = None
) -> tuple[Settings, dict[str, EnvSpec]]:
    """What is given beats the stored run, which beats the preset. Each game has a spec."""
    given = _canonical(given)
    settings = _resume(given, stored) if stored else _begin(given)
    if isinstance(settings, PerWorkerSettings) and settings.worker_settings and not stored:
        settings = dataclasses.replace(settings, worker_values=_worker_values(settings, given))
    settings = settings.derived(given, is_new=not stored)
    if (settings.workers or 0) < settings.min_workers():
        raise UsageError(
            f"--workers={settings.workers} is too few: this agent needs {settings.min_workers()}."
        )
    specs = {game: spec_of(own) for game, own in settings.games().items()}
    for index, game in enumerate(settings.worker_games()):
        settings.for_worker(index).check_environment(specs[game].facts)
        _check_network(settings.for_worker(index), specs[game])
    return settings, specs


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
    kind = kind_of(env)
    settings = cls(**cls.preset_values(preset, kind) | given | {"env": env})
    if kind is EnvKind.VECTOR and ARCHITECTURES[settings.network].layers:
        raise UsageError(
            f"--network={settings.network} needs images, and {env} has none. Use --network=mlp."
        )
    if settings.workers is None:
        workers = max(min(machine.usable_cores(), _MAX_DEFAULT_WORKERS), settings.min_workers())
        settings = dataclasses.replace(settings, workers=workers)
    return resolve_protocol(settings, kind, ARCHITECTURES[settings.network].frame_size)


def _worker_values(settings: PerWorkerSettings, given: dict[str, Any]) -> list[dict[str, Any]]:
    """Each worker's flags are resolved on their own, since another game implies other values."""
    rows = [dict[str, Any]() for _ in range(settings.workers or 1)]
    own_names = fields_of(type(settings)).keys() - settings.shared_by_workers()
    for index, flags in settings.worker_flags().items():
        try:
            own = _begin(_canonical(given | flags))
        except UsageError as error:
            raise UsageError(f"--worker_settings for worker {index}: {error}") from None
        changed = {n for n in own_names if n in flags or getattr(own, n) != getattr(settings, n)}
        rows[index] = {name: getattr(own, name) for name in sorted(changed)}
    return rows


def _canonical(given: Mapping[str, Any]) -> dict[str, Any]:
    return {**given, **({"env": canonical_name(given["env"])} if "env" in given else {})}


def _resume(given: dict[str, Any], stored: Settings) -> Settings:
    fields = fields_of(type(stored))
    for name in sorted(given, key=lambda name: name != "agent"):
        if fields[name].rule.fixed and given[name] != getattr(stored, name):
            raise UsageError(
                f"--{name}={given[name]} clashes with the stored run's {getattr(stored, name)}. "
                "Choose another --logdir, or start over with --reset."
            )
    return dataclasses.replace(stored, **given)


def _check_network(settings: Settings, spec: EnvSpec) -> None:
    architecture = settings.architecture()
    if spec.is_image and architecture.output_side(min(spec.shape[1:])) < 1:
        least = next(side for side in range(1, 1025) if architecture.output_side(side) >= 1)
        raise UsageError(
            f"--width={settings.width} and --height={settings.height} must each be at least "
            f"{least} for --network={settings.network}."
        )
