"""Opens a run that will train on this host alone, if the host can hold it."""

from collections.abc import Mapping
from typing import Any

from a3c_ps.cli.gpus import check_gpus
from a3c_ps.config.options import FolderOptions, HostOptions
from a3c_ps.config.settings import Settings
from a3c_ps.runs.folder import Run
from a3c_ps.runtime.memory import check_this_host
from a3c_ps.runtime.prepare import open_run


def open_here(
    given: Mapping[str, Any], where: FolderOptions, options: HostOptions, embedded: bool
) -> Run:
    def check(settings: Settings) -> None:
        check_this_host(settings, embedded)
        check_gpus(options)

    return open_run(given, where, check)
