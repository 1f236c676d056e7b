"""Writes a run's sbatch script: a `launch` on one node, or tasks that `srun` spreads over more."""

import dataclasses
import os
import shlex
import sys
from collections.abc import Mapping
from typing import Any

import jinja2

from a3c_ps.config import syntax
from a3c_ps.config.settings import AgentSettings
from a3c_ps.deploy.config import SlurmOptions
from a3c_ps.deploy.memory import mebibytes

_WORKERS_PER_SPARE_CORE = 8  # The chief and the ps tasks share the cores of fewer workers.


@dataclasses.dataclass(frozen=True)
class Job:
    """All that a script is written from."""

    options: SlurmOptions
    settings: AgentSettings
    name: str
    run_flags: Mapping[str, Any]  # For the chief.
    host_flags: Mapping[str, Any]  # For every task.
    launch_flags: Mapping[str, Any]
    reset: bool


def sbatch_script(job: Job) -> str:
    settings, workers = job.settings, job.settings.workers or 1
    threads = job.host_flags.get("worker_threads") or 1
    gpus = syntax.whole_numbers(job.host_flags.get("gpus", ""))
    for_worker = mebibytes(settings, "worker", bool(gpus))
    for_servers = mebibytes(settings, "chief") + settings.ps * mebibytes(settings, "ps")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["flags"] = lambda flags: shlex.join(f"--{k}={v}" for k, v in flags.items())
    return environment.get_template("sbatch.jinja").render(
        job=job,
        workers=workers,
        threads=threads,
        spare_cores=workers // _WORKERS_PER_SPARE_CORE,
        gpus=max(gpus, default=-1) + 1,
        for_worker=for_worker,
        for_servers=for_servers,
        directory=shlex.quote(os.getcwd()),
        python=shlex.quote(sys.executable),
        host_flags={**job.host_flags, "worker_threads": threads},
    )
