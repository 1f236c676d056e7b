"""Keeps TensorFlow's native logging off the screen, in the commands that load it themselves."""

import faulthandler
import os
import sys

from a3c_ps.runs.logs import TaskLog


def divert_native_output(task_log: TaskLog) -> None:
    """Native code writes to descriptor 2; Python's `sys.stderr` stays on the screen."""
    sys.stderr.flush()
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    os.dup2(task_log.descriptor, 2)
    faulthandler.enable(sys.stderr)
