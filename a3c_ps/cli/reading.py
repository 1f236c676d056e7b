"""What the commands that act from a saved run have in common."""

from pathlib import Path
from typing import TYPE_CHECKING

from a3c_ps.config.syntax import expand_path
from a3c_ps.errors import UsageError

if TYPE_CHECKING:
    from a3c_ps.agents.base import Agent
    from a3c_ps.config.settings import Settings
    from a3c_ps.runtime.saved import SavedRun


def start_agent(saved: "SavedRun", command: str) -> "Agent[Settings]":
    """Loads TensorFlow, quietly, for one thread of the CPU."""
    from a3c_ps.cli.quiet import divert_native_output
    from a3c_ps.runs.logs import TaskLog

    divert_native_output(TaskLog(None, command))
    from a3c_ps.roles import devices

    devices.use_gpus([])
    devices.use_threads(1)
    return saved.agent()


def make_folder(path: str | Path, flag: str) -> Path:
    folder = expand_path(str(path))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"{flag}: {folder} cannot be made a folder: {error.strerror}.") from None
    return folder


def write_file(path: Path, data: bytes) -> None:
    from a3c_ps.runs import files

    make_folder(path.parent, "--output")
    try:
        with files.replacing(path, durable=False) as file:
            file.write(data)
    except OSError as error:
        raise UsageError(f"--output: {path} cannot be written: {error.strerror}.") from None
