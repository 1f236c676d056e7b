"""Sends a run's settings, curves and videos to Weights & Biases or MLflow, as they come.

Each tracker has a process of its own that follows the run folder. So no failure of a tracker can
touch the training, and the network that `launch` hides from its tasks stays in reach.
"""

import contextlib
import json
import logging
import os
import re
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from a3c_ps.config.fields import values_of
from a3c_ps.config.options import tracker_names
from a3c_ps.errors import describe, require_extra
from a3c_ps.rundir import status
from a3c_ps.rundir.files import Row, RowTail
from a3c_ps.rundir.folder import RunFolder, recordings_in

log = logging.getLogger(__name__)

_PROJECT = "a3c_ps"
_POLL_SECONDS = 2.0
_RETRY_SECONDS = 30.0
_START_SECONDS, _CLOSE_SECONDS = 20.0, 60.0  # The longest that a command waits for its trackers.
_MOST_WAITING = 100_000  # Rows and videos that are kept while a tracker is away.


@contextlib.contextmanager
def tracking(names: str) -> Iterator[Callable[[RunFolder], None]]:
    """Starts the processes for --tracker. Yields a function that shows them the opened run."""
    for name in tracker_names(names):
        require_extra(name, f"--tracker={name}", name)
    processes = {
        name: subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # It must outlast Ctrl-C, to send the last rows.
        )
        for name in tracker_names(names)
    }

    def follow(folder: RunFolder) -> None:
        for process in processes.values():
            assert process.stdin and process.stdout
            with contextlib.suppress(OSError):
                process.stdin.write(json.dumps(str(folder.path.absolute())).encode() + b"\n")
                select.select([process.stdout], [], [], _START_SECONDS)  # It knows what is old.

    try:
        yield follow
    finally:
        for name, process in processes.items():
            with process:
                assert process.stdin
                process.stdin.close()
                try:
                    process.wait(_CLOSE_SECONDS)
                except subprocess.TimeoutExpired:
                    log.warning("Warning: %s did not take the run's last rows in time.", name)
                finally:
                    process.kill()


class Tracker(Protocol):
    """One run on a tracker. A resumed run continues the same one."""

    def log_numbers(self, steps: int, numbers: Mapping[str, float]) -> None: ...

    def log_recording(self, steps: int, path: Path) -> None: ...

    def finish(self, has_failed: bool) -> None: ...


class WandB:
    """Weights & Biases, which its own WANDB_* variables configure."""

    def __init__(self, folder: RunFolder, flags: Mapping[str, Any]) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            name=os.environ.get("WANDB_NAME", folder.path.name),
            dir=os.environ.get("WANDB_DIR", folder.path),
            id=folder.run_id,
            resume="allow",
        )
        self._run.config.update(dict(flags), allow_val_change=True)
        # W&B's own step can never go back, and ours does when a checkpoint is restored.
        self._run.define_metric("*", step_metric="steps")

    def log_numbers(self, steps: int, numbers: Mapping[str, float]) -> None:
        self._run.log({**numbers, "steps": steps})

    def log_recording(self, steps: int, path: Path) -> None:
        import wandb

        is_video = path.suffix == ".webm"
        media = wandb.Video(str(path), format="webm") if is_video else wandb.Image(str(path))
        self._run.log({"eval/recording": media, "steps": steps})

    def finish(self, has_failed: bool) -> None:
        self._run.finish(exit_code=int(has_failed))


class MLflow:
    """MLflow, which its own MLFLOW_* variables configure."""

    def __init__(self, folder: RunFolder, flags: Mapping[str, Any]) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param, RunTag

        self._client = client = MlflowClient()
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
        found = client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else client.create_experiment(name)
        runs = client.search_runs([experiment], f"tags.a3c_ps_run = '{folder.run_id}'")
        tags = {"a3c_ps_run": folder.run_id}
        run = runs[0] if runs else client.create_run(experiment, None, tags, folder.path.name)
        self._id, known = run.info.run_id, run.data.params
        client.update_run(self._id, "RUNNING")
        texts = {flag: str(value) for flag, value in flags.items()}
        # A parameter cannot change, so a resumed run's new values become tags.
        new = [Param(flag, text) for flag, text in texts.items() if flag not in known]
        changed = [RunTag(f"now/{k}", v) for k, v in texts.items() if known.get(k, v) != v]
        client.log_batch(self._id, params=new, tags=changed)

    def log_numbers(self, steps: int, numbers: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        metrics = [Metric(re.sub(r"[^\w./-]", "_", k), v, now, steps) for k, v in numbers.items()]
        self._client.log_batch(self._id, metrics)

    def log_recording(self, steps: int, path: Path) -> None:
        self._client.log_artifact(self._id, str(path), "recordings")

    def finish(self, has_failed: bool) -> None:
        self._client.set_terminated(self._id, "FAILED" if has_failed else "FINISHED")


class _Follower:
    """Collects what is new in a run folder, and keeps it until the tracker has taken it."""

    def __init__(self, name: str, folder: RunFolder) -> None:
        config = folder.require_config()
        folder.claim(config.run_id)
        self._name, self._folder = name, folder
        self._flags = values_of(config.settings, type(config.settings))
        self._tails = {"": RowTail(lambda: folder.metrics), "eval/": RowTail(lambda: folder.evals)}
        self._recordings = set(recordings_in(folder.videos))
        self._waiting: list[tuple[int, dict[str, float] | Path]] = []
        self._tracker: Tracker | None = None
        self._has_warned = False

    def send(self, is_last: bool) -> bool:
        """Returns whether the tracker has taken everything."""
        try:
            self._collect()
            kind = WandB if self._name == "wandb" else MLflow
            self._tracker = tracker = self._tracker or kind(self._folder, self._flags)
            while self._waiting:
                steps, item = self._waiting[0]
                if isinstance(item, dict):
                    tracker.log_numbers(steps, item)
                elif item.exists():  # Only the newest recordings are kept.
                    tracker.log_recording(steps, item)
                del self._waiting[0]
            if is_last:
                tracker.finish(status.read_status(self._folder)["state"] == status.FAILED)
        except Exception as error:  # Each tracker has errors of its own.
            if not self._has_warned:
                message = "Warning: %s has failed, and is tried again. Training goes on. %s"
                log.warning(message, self._name, describe(error))
            self._has_warned = True
            return False
        return True

    def _collect(self) -> None:
        for prefix, tail in self._tails.items():
            self._waiting += [(row["steps"], _numbers(row, prefix)) for row in tail.new_rows()]
        new = [path for path in recordings_in(self._folder.videos) if path not in self._recordings]
        self._recordings.update(new)
        self._waiting += [(int(path.stem.removeprefix("step-")), path) for path in new]
        del self._waiting[:-_MOST_WAITING]


def _numbers(row: Row, prefix: str) -> dict[str, float]:
    prefix += f"{row['game']}/" if "game" in row else ""
    scores = row["scores"] if isinstance(row.get("scores"), dict) else {}
    values = row | {f"{task}/score": score for task, score in scores.items()}
    return {prefix + k: v for k, v in values.items() if isinstance(v, int | float) and k != "steps"}


def _follow(name: str) -> None:
    """Reads the run folder's path from stdin, and follows the run until stdin is closed."""
    if line := sys.stdin.readline():
        follower = _Follower(name, RunFolder(json.loads(line)))
        os.dup2(2, 1)  # This closes the pipe on which the command waits.
        pause = 0.0
        while not select.select([sys.stdin], [], [], pause)[0]:
            pause = _POLL_SECONDS if follower.send(is_last=False) else _RETRY_SECONDS
        follower.send(is_last=True)


if __name__ == "__main__":
    _follow(sys.argv[1])
