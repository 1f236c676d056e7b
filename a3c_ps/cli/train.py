"""usage: a3c-ps train [flags]

Trains in one process, with workers as threads and no socket. Given TF_CONFIG, or --job_name and
--ps_hosts, runs one task of a cluster instead; only its chief needs the run's flags.
The same command again resumes the run.
"""

import os
from collections.abc import Sequence

from a3c_ps.cli.quiet import outlast_the_terminal
from a3c_ps.cli.train_flags import parse_train_flags, train_help
from a3c_ps.cluster.topology import task_from
from a3c_ps.config.options import FolderOptions, HostOptions, TaskOptions


def usage(arguments: Sequence[str]) -> str:
    return train_help(__doc__, arguments, HostOptions, TaskOptions)


def run(arguments: Sequence[str]) -> int:
    outlast_the_terminal()
    flags, cls = parse_train_flags(arguments, HostOptions, TaskOptions)
    task_options = flags.build(TaskOptions)
    task = task_from(task_options, os.environ.get("TF_CONFIG", ""))
    request = flags.of(cls), flags.build(FolderOptions), flags.build(HostOptions)
    # Imported late, so that a wrong flag is answered at once.
    if task is None:
        from a3c_ps.cli.train_embedded import run_embedded

        return run_embedded(*request)
    from a3c_ps.cli.train_task import run_task

    return run_task(task, *request, task_options.heartbeat_file)
