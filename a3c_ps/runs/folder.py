"""The run folder: where its files are, whose they are, and who may write them."""

import contextlib
import dataclasses
import fcntl
import importlib.metadata
import json
import logging
import os
import platform
import re
import time
import uuid
from pathlib import Path
from typing import Any

from a3c_ps.config.fields import values_of
from a3c_ps.config.registry import settings_from
from a3c_ps.config.settings import Settings
from a3c_ps.config.syntax import expand_path
from a3c_ps.errors import UsageError, describe
from a3c_ps.runs import files
from a3c_ps.version import __version__

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_LIBRARIES = ("tensorflow", "keras", "gymnasium", "ale-py", "numpy")
_LOCK_PATIENCE = 0.3  # Seconds. `status` takes the lock for an instant to see if it is free.

# Every name that a run writes, apart from config.json and the lock. Nothing else is ever deleted.
_OWN_NAMES = {
    ".": r"(metrics|episodes|evals|events)\.jsonl|model\.txt|live\.flags"
    r"|status\.json|stop\.request",
    "checkpoints": r"(step-\d+|best)\.npz(\.damaged)?",
    "tensorboard": r"events\.out\.tfevents\.\d+\.a3c_ps",
    "videos": r"step-\d+((\.partial)?\.webm|\.png)",
    "logs": r"(chief|ps|worker)-\d+\.log(\.1)?",
}


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """The content of config.json."""

    settings: Settings
    run_id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    reset_by: str = ""  # A digest of the cluster task's command that reset the folder, if one did.
    replaces: str = ""  # The id of the run that was reset.


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        if re.match(r"\w+://", str(path)):
            raise UsageError(
                f"--logdir={path} must be a local folder. Mount the bucket, and give that path."
            )
        self.path = expand_path(str(path))
        self.config_file = self.path / "config.json"
        self.metrics = self.path / "metrics.jsonl"
        self.episodes = self.path / "episodes.jsonl"
        self.evals = self.path / "evals.jsonl"
        self.events = self.path / "events.jsonl"
        self.model = self.path / "model.txt"
        self.status = self.path / "status.json"
        self.stop_request = self.path / "stop.request"
        self.live_flags = self.path / "live.flags"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"
        self.videos = self.path / "videos"
        self.logs = self.path / "logs"
        self._lock_file = self.path / "run.lock"

    def read_config(self) -> RunConfig | None:
        """None where there is no run yet."""
        try:
            stored = json.loads(self.config_file.read_bytes())
            version, values = stored["format_version"], dict(stored["settings"])
            if version > FORMAT_VERSION:
                raise UsageError(
                    f"{self.path} has format version {version}, and this a3c_ps reads up to "
                    f"{FORMAT_VERSION}. Upgrade a3c_ps."
                )
            names = [str(stored[name]) for name in ("run_id", "reset_by", "replaces")]
        except FileNotFoundError:
            return None
        except OSError as error:
            raise UsageError(f"--logdir={self.path} cannot be read: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(
                f"{self.config_file} is damaged, or is not a run's ({describe(error)}). "
                "Mend it, or choose another --logdir."
            ) from None
        try:
            return RunConfig(settings_from(values), *names)
        except UsageError as error:
            raise UsageError(f"In {self.config_file}: {error}") from None

    def require_config(self) -> RunConfig:
        config = self.read_config()
        if config is None:
            raise UsageError(f"{self.path} holds no run. Give the --logdir that training printed.")
        return config

    def write_config(self, config: RunConfig) -> None:
        versions = {"a3c_ps": __version__, "python": platform.python_version()}
        for library in _LIBRARIES:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[library] = importlib.metadata.version(library)
        stored = {"format_version": FORMAT_VERSION, "versions": versions}
        files.write_json(self.config_file, stored | dataclasses.asdict(config))

    def make_directories(self) -> None:
        for directory in _OWN_NAMES:
            (self.path / directory).mkdir(exist_ok=True)

    def record(self, event: str, **details: Any) -> None:
        """Adds to the run's history, which a restore never rolls back."""
        with files.tolerating(self.events.name):
            files.append_rows(self.events, [{"time": time.time(), "event": event, **details}])

    def record_changes(self, old: Settings, new: Settings) -> None:
        before, after = values_of(old, type(old)), values_of(new, type(new))
        changes = {
            name: (before[name], after[name]) for name in after if before[name] != after[name]
        }
        if changes:
            log.info("Changed: %s.", ", ".join(f"{n} {a} -> {b}" for n, (a, b) in changes.items()))
            self.record("change", changes=changes)

    def count(self, event: str) -> int:
        return sum(row.get("event") == event for row in files.read_rows(self.events))

    def own_files(self) -> list[Path]:
        return [
            path
            for directory, names in _OWN_NAMES.items()
            for path in sorted((self.path / directory).glob("*"))
            if re.fullmatch(names, path.name.removesuffix(files.PARTIAL)) and not path.is_dir()
        ]

    def try_lock(self) -> int | None:
        """Returns a descriptor that holds the lock while any process has it open, or None."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self._lock_file, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise UsageError(
                f"--logdir={self.path} cannot be written: {error.strerror}. Choose another."
            ) from None
        deadline = time.monotonic() + _LOCK_PATIENCE
        while not _flock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                os.close(descriptor)
                return None
            time.sleep(0.02)
        return descriptor

    def is_locked(self) -> bool:
        try:
            with self._lock_file.open("rb") as file:
                return not _flock(file.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False


def _flock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # A file system with no locks. The token on the ps still keeps out a second chief.
    return True


@dataclasses.dataclass(frozen=True)
class Run:
    """A folder that this process has taken for training."""

    folder: RunFolder
    config: RunConfig
    lock: int
    limit_met: str | None  # The limit that the newest checkpoint meets already.
