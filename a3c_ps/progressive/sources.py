"""Reads earlier runs, for frozen columns and fine-tuning. Writes nothing. No TensorFlow here.

A run keeps its frozen columns as one flat list. Each names the places of those that it reads, so
any mixture of ordinary and progressive sources fits, and a column that two share is kept once.
"""

import dataclasses
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from a3c_ps.config import syntax
from a3c_ps.config.fields import stored_values
from a3c_ps.config.settings import AgentSettings
from a3c_ps.envs.atari import game_of
from a3c_ps.envs.spec import EnvSpec
from a3c_ps.errors import UsageError
from a3c_ps.networks.config import Head, head_of
from a3c_ps.progressive.config import FrozenColumn, ProgressiveSettings, column_prefix, task_key
from a3c_ps.ps.layout import CONSTANTS, POLICY, Tensors, prefixed, under, weights_of
from a3c_ps.rundir import trust
from a3c_ps.rundir.archive import Checkpoint
from a3c_ps.rundir.earlier import check_apart, read_finished

log = logging.getLogger(__name__)

_INPUT = "input/"  # The input statistics.
_MEAN = f"{_INPUT}mean"
_SCALE = f"{_INPUT}scale"
_LARGE_OFFSET = 1.5  # In its own task, a network's inputs have an std of 0.5 (images) or 1.
_OF_THE_TORSO = (
    *("network", "dense_sizes", "dense_activation", "layer_norm"),
    *("width", "height", "frame_differences"),
)
_OF_THE_ADAPTERS = ("laterals", "adapter_width")
_SHAPE = "the shape of an observation"


class _Column(NamedTuple):
    """A frozen column's record, with its weights."""

    record: FrozenColumn
    tensors: Tensors  # By the names that they have in a column of their own.


class Inheritance(NamedTuple):
    """What a new run takes from earlier ones."""

    settings: dict[str, Any]  # Its `frozen` columns, and what else depends on the sources.
    tensors: Tensors  # By their names in the new run's network.


def check_logdir(settings: ProgressiveSettings, logdir: Path) -> None:
    """Refuses a new run's folder if it lies in one of the run's sources."""
    for flag, path in _named_sources(settings):
        check_apart(logdir, flag, path)


def adapter_values(theirs: ProgressiveSettings) -> dict[str, Any]:
    """Returns the settings that shape a source's adapters, if it has any."""
    if not theirs.transfer.frozen:
        return {}
    return {name: getattr(theirs, name) for name in _OF_THE_ADAPTERS}


def network_values(theirs: ProgressiveSettings, has_images: bool) -> dict[str, Any]:
    """Returns the settings of a source's torso."""
    if theirs.networks.has_custom_torso or bool(theirs.environment.width) != has_images:
        return {}
    return {name: getattr(theirs, name) for name in _OF_THE_TORSO}


def inherit(settings: ProgressiveSettings, spec: EnvSpec) -> Inheritance:
    """Reads and checks the runs that --columns and --init_from name."""
    columns: list[_Column] = []
    tensors: Tensors = {}
    values: dict[str, Any] = {}
    for flag, path in _named_sources(settings):
        try:
            source = _read_source(path)
            *earlier, own = source
            _check_fit(settings, spec, own, whole=flag == "--init_from")
            if flag == "--init_from" and earlier and settings.transfer.columns:
                raise UsageError("it has frozen columns, which come with it. Leave --columns out.")
        except UsageError as error:
            raise UsageError(f"{flag} cannot use {path}: {error}") from None
        if flag == "--init_from":
            tensors = own.tensors
            source = earlier  # Its own column goes on learning, so only the others are frozen.
            if earlier:  # They must go on giving it what they gave.
                theirs = own.record.network_settings()
                values["copied_column"] = theirs.transfer.copied_column
                values["normalize_laterals"] = theirs.transfer.normalize_laterals
                if (
                    settings.transfer.source_statistics is None
                    and theirs.transfer.source_statistics
                ):
                    values["source_statistics"] = True
        _merge(columns, source)
    frozen = []
    for place, (record, weights) in enumerate(columns):
        if settings.transfer.random_columns:
            weights = prefixed(_INPUT, under(_INPUT, weights))
        tensors = tensors | prefixed(column_prefix(place), weights)
        untrained = record.random or settings.transfer.random_columns
        frozen.append(dataclasses.asdict(record) | {"random": untrained})
    if not settings.transfer.init_from:
        values["copied_column"] = _column_to_copy(settings, spec, [each.record for each in columns])
    return Inheritance(values | {"frozen": frozen}, tensors)


def _column_to_copy(
    settings: ProgressiveSettings, spec: EnvSpec, columns: list[FrozenColumn]
) -> int | None:
    """Returns the place of the last column whose policy suits the new run's task, if any.

    On a mirrored picture, or with other actions, the old policy would confidently pick the wrong
    move. Fixed noise does no harm, since the input statistics take it out.
    """

    def task(values: Mapping[str, Any]) -> tuple[object, ...]:
        shown = task_key({**values, "env": game_of(values["env"])}, "noise")
        return *shown, values["actions"], values["full_action_space"]

    if (
        not (settings.transfer.copy_heads and settings.transfer.lateral_scale)
        or settings.transfer.random_columns
    ):
        return None
    own = task(stored_values(settings)), head_of(spec.actions)
    places = [
        place
        for place, column in enumerate(columns)
        if (task(column.settings), Head(**column.head)) == own and not column.random
    ]
    return max(places, default=None)


def fitting_tensors(inherited: Tensors, fresh: Tensors, settings: ProgressiveSettings) -> Tensors:
    """Returns those of `inherited` that replace a new network's `fresh` tensors."""
    fits = {n: v for n, v in inherited.items() if n in fresh and v.shape == fresh[n].shape}
    _warn_of_other_inputs(fits, fresh, settings)
    if _SCALE in fits:  # A feature that never varied in the source's task may do so in this one.
        is_hidden = fits[_SCALE] == 0
        fits |= {name: np.where(is_hidden, fresh[name], fits[name]) for name in (_MEAN, _SCALE)}
    for name in sorted((inherited | fresh).keys() - fits.keys()):
        if name.startswith("column_"):
            must_fit = not settings.transfer.random_columns
        else:  # Another task may have other actions, and adapters may be new.
            may_differ = re.match(r"(logits|means|inverse)|column/log_spread|\w+_lateral", name)
            must_fit = bool(settings.transfer.init_from) and not may_differ
        if must_fit:
            raise UsageError(
                f"A source does not fit the network in {name}. Has the code of "
                f"--network={settings.networks.network} changed since it was trained?"
            )
    return _without(_INPUT, fits) if settings.transfer.source_statistics is False else fits


def earlier_run(
    settings: AgentSettings,
    checkpoint: Checkpoint,
    place: int,
    opener: trust.Opener = trust.runnable,
) -> tuple[AgentSettings, Checkpoint]:
    """Returns the run that the frozen column at `place` came from, as it was then."""
    count = len(settings.transfer.frozen) if isinstance(settings, ProgressiveSettings) else 0
    if place == count:
        return settings, checkpoint
    if place > count:
        noun = "column" if count == 1 else "columns"
        raise UsageError(
            f"--column={place} must be at most {count}: the run has {count or 'no'} frozen "
            f"{noun}, and its own comes last."
        )
    assert isinstance(settings, ProgressiveSettings)
    columns = _frozen_in(settings, checkpoint.tensors)
    record, own = columns[place]
    tensors = {
        (CONSTANTS if n in record.constants else weights_of(POLICY)) + n: own[n] for n in own
    }
    frozen = []
    for new, old in enumerate(record.parents):
        parents = [record.parents.index(parent) for parent in columns[old].record.parents]
        frozen.append(dataclasses.asdict(columns[old].record) | {"parents": parents})
        tensors |= prefixed(CONSTANTS + column_prefix(new), columns[old].tensors)
    progress = dataclasses.replace(checkpoint.progress, steps=record.steps)
    theirs = opener(record.settings | {"frozen": frozen}, record.run_id)
    return theirs, Checkpoint(progress, tensors)


def _without(prefix: str, tensors: Tensors) -> Tensors:
    return {name: value for name, value in tensors.items() if not name.startswith(prefix)}


def _warn_of_other_inputs(
    inherited: Tensors, fresh: Tensors, settings: ProgressiveSettings
) -> None:
    if settings.transfer.source_statistics is False or not settings.networks.random_play_steps:
        return
    for prefix in (n.removesuffix(_MEAN) for n in inherited if n.endswith(_MEAN)):
        if prefix and settings.transfer.source_statistics is None:
            continue
        offsets = (fresh[_MEAN] - inherited[prefix + _MEAN]) * inherited[prefix + _SCALE]
        if (size := np.sqrt(np.mean(np.square(offsets)))) > _LARGE_OFFSET:
            log.warning(
                "This task's inputs are %.1f off centre for %s, which can drown what it has "
                "learnt. Consider --nosource_statistics.",
                size,
                prefix.strip("/").replace("_", " ") or "--init_from",
            )


def _named_sources(settings: ProgressiveSettings) -> Iterator[tuple[str, str]]:
    yield from (("--columns", path) for path in syntax.paths(settings.transfer.columns))
    if settings.transfer.init_from:
        yield "--init_from", settings.transfer.init_from


def _read_source(path: str) -> list[_Column]:
    """Returns the columns of a finished run or of a checkpoint's file, with its own last."""
    config, checkpoint = read_finished(path)
    settings, progress = config.settings, checkpoint.progress
    if not isinstance(settings, ProgressiveSettings):
        raise UsageError(f"its agent is {settings.run.agent}, which has no actor-critic network.")
    if settings.environment.teams:
        raise UsageError("it has several agents.")
    constants = under(CONSTANTS, checkpoint.tensors)
    tensors = under(weights_of(POLICY), checkpoint.tensors)
    constants = {name: value for name, value in constants.items() if name.count("/") == 1}
    tensors |= constants
    name = "logits" if "logits/bias" in tensors else "means"
    head = {"name": name, "size": len(tensors[f"{name}/bias"])}
    if name == "logits" and "column/log_spread" in tensors:
        head["reals"] = len(tensors["column/log_spread"])
    record = FrozenColumn(
        run_id=config.run_id,
        steps=progress.steps,
        random=False,
        settings={k: v for k, v in stored_values(settings).items() if k != "frozen"},
        head=head,
        constants=sorted(constants),
        parents=list(range(len(settings.transfer.frozen))),
    )
    return [*_frozen_in(settings, checkpoint.tensors), _Column(record, tensors)]


def _frozen_in(settings: ProgressiveSettings, tensors: Tensors) -> list[_Column]:
    return [
        _Column(record, under(CONSTANTS + column_prefix(place), tensors))
        for place, record in enumerate(settings.transfer.frozen_columns())
    ]


def _merge(columns: list[_Column], more: list[_Column]) -> None:
    """Appends those of `more` that are new, with their parents' new places."""
    places: list[int] = []
    for record, tensors in more:
        same = (i for i, known in enumerate(columns) if _is_same(known, _Column(record, tensors)))
        places.append(next(same, len(columns)))
        if places[-1] == len(columns):
            parents = [places[parent] for parent in record.parents]
            columns.append(_Column(dataclasses.replace(record, parents=parents), tensors))


def _is_same(first: _Column, second: _Column) -> bool:
    """Compares the weights too, since random columns of one source differ from run to run."""
    pairs = ((value, second.tensors.get(name, ())) for name, value in first.tensors.items())
    return first.record.run_id == second.record.run_id and all(np.array_equal(*p) for p in pairs)


def _check_fit(settings: ProgressiveSettings, spec: EnvSpec, source: _Column, whole: bool) -> None:
    """Requires a source to have the same layers. With `whole`, they must also compute the same."""
    theirs = source.record.network_settings()
    own_inputs = settings.transfer.source_statistics is not False
    there, here = _structure(theirs, whole, own_inputs), _structure(settings, whole, own_inputs)
    there[_SHAPE] = (source.record.settings["frame_stack"], *source.tensors[_MEAN].shape)
    here[_SHAPE] = spec.unpacked.shape
    if whole and source.record.parents:
        for name in _OF_THE_ADAPTERS:
            there[f"--{name}"] = getattr(theirs, name)
            here[f"--{name}"] = getattr(settings, name)
    differences = [
        f"{k} is {there[k]} there and {here[k]} here" for k in here if there[k] != here[k]
    ]
    if differences:
        raise UsageError("; ".join(differences) + ".")


def _structure(settings: ProgressiveSettings, whole: bool, own_inputs: bool) -> dict[str, object]:
    architecture = settings.networks.architecture()
    names = ["network", "lstm", "shared_torso", "head_size"]
    if whole or not own_inputs:
        names += ["input_norm", "input_scale", "input_clip", "frame_differences"]
    if whole:
        names.append("layer_norm")
    structure = {f"--{name}": getattr(settings, name) for name in names} | {
        "--conv_padding": architecture.padding,
        "--dense_sizes": ",".join(map(str, architecture.dense)),
        "--lstm_size": settings.networks.lstm_size if settings.networks.lstm else None,
    }
    if whole:
        structure["--dense_activation"] = architecture.dense_activation
    return structure
