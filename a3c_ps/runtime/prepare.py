"""Takes a run folder for training: checks everything first, then locks, resets and records."""

import dataclasses
import logging
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from a3c_ps.agents.setup import setup_of
from a3c_ps.config.options import FolderOptions
from a3c_ps.config.schedules import scheduled
from a3c_ps.config.settings import Settings
from a3c_ps.errors import UsageError
from a3c_ps.runs import files, status
from a3c_ps.runs.checkpoints import Checkpoints
from a3c_ps.runs.folder import Run, RunConfig, RunFolder
from a3c_ps.runs.live import read_edits, write_live_flags
from a3c_ps.runtime.resolve import default_logdir, resolve

log = logging.getLogger(__name__)

_START_SECONDS = 180.0  # A run that is still starting after this long counts as stalled.


def open_run(
    given: Mapping[str, Any],
    options: FolderOptions,
    check: Callable[[Settings], None] = lambda settings: None,
    wait_for_lock: Callable[[RunFolder], int] | None = None,
    command_digest: str = "",
) -> Run:
    """Raises UsageError before anything on disk has changed.

    Args:
        given: the settings that the user named.
        options: which folder, and whether to start over.
        check: a slow check, which runs once the settings have passed.
        wait_for_lock: takes over when another process has the folder; by default that is an error.
        command_digest: identifies a command that a scheduler repeats, and that resets only once.
    """
    folder = RunFolder(options.logdir or default_logdir(given))
    stored = folder.read_config()
    if stored is None and (foreign := folder.own_files()):
        raise UsageError(
            f"{folder.path} holds no run, but has {foreign[0].relative_to(folder.path)}, which a "
            "run would overwrite. Choose another --logdir."
        )
    repeated = bool(stored and command_digest and stored.reset_by == command_digest)
    resumed = None if options.reset and not repeated else stored
    edits = read_edits(folder.live_flags, resumed.settings) if resumed else {}
    settings, protocols = resolve({**edits, **given}, resumed.settings if resumed else None)
    if resumed:
        config = dataclasses.replace(resumed, settings=settings)
    else:
        settings = setup_of(type(settings)).attach(settings, folder.path)
        reset_by = command_digest if options.reset else ""
        config = RunConfig(settings, reset_by=reset_by, replaces=stored.run_id if stored else "")
    check(settings)

    lock = folder.try_lock()
    if lock is None:
        if wait_for_lock is None:
            raise UsageError(
                f"Another run is using {folder.path}. End it with `a3c-ps stop`, or choose "
                "another --logdir."
            )
        lock = wait_for_lock(folder)
    if folder.read_config() != stored:  # Its last holder changed it meanwhile.
        os.close(lock)
        return open_run(given, options, check, wait_for_lock, command_digest)

    checkpoint = Checkpoints(folder.checkpoints).newest(set_aside=True) if resumed else None
    if resumed and not checkpoint and folder.count("load"):
        raise UsageError(
            f"{folder.checkpoints} is empty, though the run has trained. "
            "Put its checkpoints back, or start over with --reset."
        )
    try:
        for path in folder.own_files():
            if not resumed or files.PARTIAL in path.name or path == folder.stop_request:
                path.unlink()
        if config != stored:
            folder.write_config(config)
        folder.make_directories()
        write_live_flags(folder.live_flags, settings)
    except OSError as error:
        raise UsageError(f"--logdir={folder.path} cannot be written: {error.strerror}.") from None

    log.info("%s %s.", "Resuming" if resumed else "Starting", folder.path)
    if options.reset and repeated:
        log.info("This command has reset the folder before, so --reset is not repeated.")
    for protocol in protocols:
        log.info("%s.", protocol)
    if resumed:
        folder.record_changes(resumed.settings, settings)
    limit_met = None
    if checkpoint:
        progress = checkpoint.progress
        limit_met = settings.limit_reached(progress.steps, progress.seconds, progress.scores)
        position = progress.timeline.progress(progress.steps)
        if not limit_met and not scheduled(1, settings.learning_rate_schedule, position):
            log.warning("The learning rate's schedule stands at 0. Give another, to learn on.")
    for warning in (
        [] if limit_met else settings.warnings(checkpoint.progress.steps if checkpoint else 0)
    ):
        log.warning("Warning: %s", warning)
    if limit_met:
        log.info("The run has reached its --%s. Raise that to train on.", limit_met)
        status.write_status(folder, status.FINISHED, reason=limit_met)
    else:
        stalled_at = time.time() + _START_SECONDS
        status.write_status(folder, status.STARTING, reason=None, tasks=[], stalled_at=stalled_at)
    return Run(folder, config, lock, limit_met)
