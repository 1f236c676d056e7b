"""The `sweep` command: a grid of settings and seeds, with one `train` process for each trial."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import logging
import math
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from a3c_ps import host
from a3c_ps.cli import flags
from a3c_ps.cli.policy import make_folder, write_file
from a3c_ps.cli.terminal import print_result
from a3c_ps.config.fields import Checked, setting
from a3c_ps.config.options import HostOptions, tracker_names
from a3c_ps.config.resolve import resolve
from a3c_ps.config.settings import AgentSettings
from a3c_ps.config.syntax import expand_flagfiles, expand_path
from a3c_ps.errors import Exit, LimitError, UsageError, require_extra
from a3c_ps.heartbeat import Shutdown
from a3c_ps.rundir import status
from a3c_ps.rundir.folder import RunFolder
from a3c_ps.supervisor.command import Command

log = logging.getLogger(__name__)

_USAGE = """usage: a3c-ps sweep --logdir=D [--seeds=N] [--vary FLAG=A,B ...] [train flags]

Trains each combination of the varied flags with each seed, in a run folder of its own in D, and
ends with a table and D/report.html. Values that hold commas are separated by semicolons. Unless it
is given, --workers is 1. The same command again resumes the sweep.
"""
_MAX_TRIALS = 10_000
_LONGEST_NAME = 120
_POLL_SECONDS = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepOptions(Checked):
    """The sweep."""

    logdir: str = setting("", "The folder for the trials' run folders. Required.")
    seeds: int = setting(1, "Seeds for each combination, from --seed on.", minimum=1)
    parallel: int = setting(0, "Trials at once; 0: as many as there are cores for.", minimum=0)


class Trial(NamedTuple):
    """One run of a sweep."""

    folder: Path
    arguments: list[str]  # Of `train`.
    given: dict[str, object]  # The run's flags among them, parsed.
    cores: int


def sweep_usage(arguments: Sequence[str]) -> str:
    return flags.help_text(_USAGE, SweepOptions)


def run_sweep(arguments: Sequence[str]) -> int:
    grid, rest = _take_grid(expand_flagfiles(arguments))
    parsed = flags.parse(rest, SweepOptions, known_only=True)
    options = parsed.build(SweepOptions)
    if not options.logdir:
        raise UsageError("--logdir is needed: the folder for the trials' run folders.")
    root = RunFolder(options.logdir).path
    if (root / "config.json").exists():
        raise UsageError(f"{root} holds a run. A sweep needs a folder to put its runs in.")
    trials = _trials(grid, parsed.words, options)
    _check_that_any_can_run(trials)
    make_folder(root, "--logdir")
    parallel = options.parallel or max(1, host.usable_cores() // max(t.cores for t in trials))
    log.info("%d trial(s), %d at a time.", len(trials), parallel)
    shutdown = Shutdown().catch_signals()
    failures = _run(trials, parallel, shutdown)
    if shutdown.code:
        print_result("Interrupted and saved. The same command resumes the sweep.")
        return shutdown.code
    _report([trial.folder for trial in trials if trial.folder not in failures], root)
    for folder, cause in failures.items():
        print_result(f"Failed: {folder.name}: {cause}")
    return Exit.FAILED if failures else Exit.FINISHED


def _take_grid(arguments: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Separates the values of each --vary from the other arguments."""
    grid: dict[str, list[str]] = {}
    rest, remaining = [], iter(arguments)
    for argument in remaining:
        flag, equals, text = argument.partition("=")
        if flag not in ("--vary", "-vary"):
            rest.append(argument)
            continue
        name, _, values = (text if equals else next(remaining, "")).partition("=")
        name = name.strip().lstrip("-").replace("-", "_").lower()
        if not (name and values) or name in (*grid, "logdir"):
            raise UsageError("--vary takes each flag once, as in --vary learning_rate=1e-3,3e-3.")
        parts = (part.strip() for part in values.split(";" if ";" in values else ","))
        grid[name] = list(dict.fromkeys(filter(None, parts)))
    return grid, rest


def _trials(grid: dict[str, list[str]], common: Sequence[str], sweep: SweepOptions) -> list[Trial]:
    """Lists the trials seed by seed, so that an unfinished sweep has tried every combination."""
    if "seed" in grid and sweep.seeds > 1:
        raise UsageError("Give either --seeds or --vary seed.")
    if (count := sweep.seeds * math.prod(map(len, grid.values()))) > _MAX_TRIALS:
        raise LimitError(f"The sweep has {count:,} trials, and the limit is {_MAX_TRIALS:,}.")
    trials: dict[tuple[int, Path], Trial] = {}
    for values in itertools.product(*grid.values()):
        varied = dict(zip(grid, values, strict=True))
        arguments = [*common, *(f"--{name}={value}" for name, value in varied.items())]
        parsed, cls = flags.parse_train_flags(arguments, HostOptions)
        options, given = parsed.build(HostOptions), parsed.of(cls)
        for name in tracker_names(options.tracker):
            require_extra(name, f"--tracker={name}", name)
        workers = given.setdefault("workers", _fewest_workers(cls, given))
        threads = options.worker_threads or 1
        arguments += [f"--workers={workers}", f"--worker_threads={threads}", "--nopin_workers"]
        for seed in range(given.get("seed", 0), given.get("seed", 0) + sweep.seeds):
            folder = expand_path(sweep.logdir) / _name(varied, seed)
            own = [*arguments, f"--seed={seed}", f"--logdir={folder}"]
            trials[seed, folder] = Trial(folder, own, given, workers * threads)
    return [trials[key] for key in sorted(trials, key=lambda key: key[0])]


def _fewest_workers(cls: type[AgentSettings], given: dict[str, object]) -> int:
    if cls().essential_workers() and "workers" not in given:
        with contextlib.suppress(UsageError):  # The trial will report it.
            return resolve(given)[0].min_workers()
    return 1


def _name(varied: dict[str, str], seed: int) -> str:
    """Names a trial's folder. A digest keeps apart the values that a name cannot hold."""
    text = "".join(f"{name}-{value}_" for name, value in sorted(varied.items()) if name != "seed")
    plain = re.sub(r"[^\w.-]+", "_", text, flags=re.ASCII)[:_LONGEST_NAME]
    digest = "" if plain == text else f"{hashlib.sha256(os.fsencode(text)).hexdigest()[:8]}_"
    return f"{plain}{digest}s{seed}"


def _check_that_any_can_run(trials: Sequence[Trial]) -> None:
    errors = []
    for given in {id(trial.given): trial.given for trial in trials}.values():
        try:
            resolve(given)
            return
        except UsageError as error:
            errors.append(error)
    raise errors[0]


def _run(trials: Sequence[Trial], parallel: int, shutdown: Shutdown) -> dict[Path, str]:
    """Returns the cause of each failure, by the trial's folder."""
    waiting, failures, ended = list(trials), {}, 0
    running: dict[Path, Command] = {}
    while running or waiting:
        if shutdown.code:
            for command in running.values():
                command.interrupt()
            for command in running.values():
                command.wait()
            break
        while waiting and len(running) < parallel:
            trial = waiting.pop(0)
            each_line = functools.partial(_pass_on_warning, trial.folder.name)
            running[trial.folder] = Command(["train", *trial.arguments], each_line)
            log.info("Started %s.", trial.folder.name)
        time.sleep(_POLL_SECONDS)
        for folder in [f for f, command in running.items() if command.process.poll() is not None]:
            command, ended = running.pop(folder), ended + 1
            if command.wait():
                failures[folder] = outcome = command.error()
            else:
                run = RunFolder(folder)
                row, settings = status.current_status(run), run.require_config().settings
                outcome = status.progress_line(row, settings, running=False)
            log.info("[%d/%d] %s: %s", ended, len(trials), folder.name, outcome)
    return failures


def _pass_on_warning(name: str, line: str) -> None:
    if line.startswith("Warning"):
        log.warning("%s: %s", name, line)


def _report(folders: Sequence[Path], root: Path) -> None:
    from a3c_ps.report.finals import finals_of, rounded
    from a3c_ps.report.page import as_html
    from a3c_ps.report.runs import Run, group_runs

    if not (groups := group_runs([Run(folder) for folder in folders])):
        return
    rows = [("Settings", "From", "Seeds", "Mean", "95% interval")]
    for final in finals_of(groups):
        source = "training" if final.measure == "score" else final.measure
        numbers = str(len(final.values)), rounded(final.mean)
        rows.append(
            (final.group.label, source, *numbers, " to ".join(map(rounded, final.ci95 or ())))
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print_result("  ".join(map(str.ljust, row, widths)).rstrip())
    write_file(root / "report.html", as_html(groups).encode(errors="replace"))
    print_result(f"Report: {root / 'report.html'}")
