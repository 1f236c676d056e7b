"""usage: a3c-ps launch [--workers=N] [--ps=M] [flags]

Trains with ps, chief and workers as processes on this host, and restarts any that dies.
The same command again resumes the run.
"""

import contextlib
import logging
from collections.abc import Sequence

from a3c_ps.cli.quiet import outlast_the_terminal
from a3c_ps.cli.train_flags import parse_train_flags, train_help
from a3c_ps.config.options import FolderOptions, HostOptions, LaunchOptions
from a3c_ps.errors import Exit
from a3c_ps.runs.folder import RunFolder
from a3c_ps.runtime.isolation import isolate

log = logging.getLogger(__name__)


def usage(arguments: Sequence[str]) -> str:
    return train_help(__doc__, arguments, HostOptions, LaunchOptions)


def run(arguments: Sequence[str]) -> int:
    outlast_the_terminal()
    flags, cls = parse_train_flags(arguments, HostOptions, LaunchOptions)
    options = flags.build(HostOptions)
    where = flags.build(FolderOptions)
    if where.reset or not (where.logdir and RunFolder(where.logdir).read_config()):
        cls.fetch(flags.of(cls))
    # Early, since the kernel refuses once an imported library has started a thread.
    exposed = isolate() if flags.build(LaunchOptions).isolate else "--noisolate"

    from a3c_ps.cli.display import progress_display
    from a3c_ps.cli.here import open_here
    from a3c_ps.cli.outcome import print_outcome
    from a3c_ps.cluster.topology import ROLES
    from a3c_ps.supervisor.fork_server import ForkServer
    from a3c_ps.supervisor.heartbeat import Clock, Shutdown
    from a3c_ps.supervisor.launcher import Launcher, free_addresses

    opened = open_here(flags.of(cls), where, options, embedded=False)
    settings = opened.config.settings
    code: int = Exit.FINISHED
    if not opened.limit_met:
        if exposed:
            log.warning(
                "Warning: the tasks' ports are open to the network (%s). Anyone who can reach them "
                "can run code as you. Use a firewall, or `a3c-ps train`, which opens none.",
                exposed,
            )
        log.info("Launching %d ps, the chief and %d worker(s).", settings.ps, settings.workers)
        with (
            Clock() as clock,
            contextlib.closing(ForkServer(ROLES, opened.lock)) as starter,
            progress_display(opened.folder, settings) as refresh,
        ):
            launcher = Launcher(options, starter, clock, Shutdown().catch_signals(), refresh)
            code = launcher.run_cluster(opened, free_addresses(settings.ps))
    print_outcome(opened.folder)
    return code
