"""usage: a3c-ps stop --logdir=D

Asks a run's chief to save and finish, and waits until it has. Training again resumes the run.
"""

import time
from collections.abc import Sequence

from a3c_ps.cli import flags
from a3c_ps.config.reading import RunOptions
from a3c_ps.errors import Exit, RunError, UsageError
from a3c_ps.runs import status
from a3c_ps.runs.folder import RunFolder

_PATIENCE_SECONDS = 180.0


def usage(arguments: Sequence[str]) -> str:
    return flags.help_text(__doc__, RunOptions)


def run(arguments: Sequence[str]) -> int:
    folder = RunFolder(flags.parse(arguments, RunOptions).build(RunOptions).require_logdir())
    folder.require_config()
    if not _is_live(folder):
        print(f"Nothing to stop: the run is {status.current_status(folder)['state']}.")
        return Exit.FINISHED
    try:
        folder.stop_request.touch()
    except OSError as error:
        raise UsageError(f"--logdir={folder.path} cannot be written: {error.strerror}.") from None
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (_is_live(folder) or folder.is_locked()) and time.monotonic() < deadline:
        time.sleep(0.2)
    current = status.current_status(folder)
    if current["state"] != status.FINISHED:
        raise RunError(f"The run did not finish: it is {current['state']}.")
    print(f"Saved and finished at step {current['steps']:,}.")
    return Exit.FINISHED


def _is_live(folder: RunFolder) -> bool:
    state = status.current_status(folder)["state"]
    return state in (status.STARTING, status.RUNNING, status.STALLED)
