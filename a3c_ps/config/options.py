"""Options of one process or host. Unlike settings, a run neither stores nor publishes them."""

import dataclasses

from a3c_ps.config import syntax
from a3c_ps.config.fields import Checked, setting
from a3c_ps.config.limits import MAX_TASK_INDEX


@dataclasses.dataclass(frozen=True, kw_only=True)
class FolderOptions(Checked):
    """The run folder."""

    logdir: str | None = setting(
        None, "The run folder. Unset: runs/<agent>-<env>-s<seed>.", syntax=syntax.not_empty
    )
    reset: bool = setting(False, "Delete the run's own files first, and start over.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class HostOptions(Checked):
    """This host."""

    worker_threads: int = setting(
        0, "Threads per worker; 0: its share of the cores.", minimum=0, maximum=4096
    )
    pin_workers: bool = setting(
        True, "Keep each worker on cores of its own, if their threads are as many as the cores."
    )
    gpus: str = setting(
        "",
        "GPUs for workers, such as 0,0,1: worker i takes entry i, wrapping round. Unset: CPU.",
        syntax=syntax.whole_numbers,
    )
    gpu_memory_fraction: float = setting(
        0.0, "The share of its GPU's memory that a process takes; 0: grow.", minimum=0, maximum=1
    )
    stall_timeout: float = setting(
        60.0, "Seconds that a ps may take to answer, or a running task stay silent.", above=0
    )
    wait_timeout: float = setting(900.0, "Seconds to wait for a missing task.", above=0)
    max_crashes: int = setting(
        3, "Crashes in a row at which a task is given up. A kill or a freeze is half.", minimum=1
    )
    renew_ps_after: int = setting(
        25, "Lost clients, which leak memory on a ps, before it is renewed; 0: never.", minimum=0
    )

    def gpu_of(self, worker: int) -> int | None:
        gpus = syntax.whole_numbers(self.gpus)
        return gpus[worker % len(gpus)] if gpus else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class LaunchOptions(Checked):
    """Launching (`launch` only)."""

    isolate: bool = setting(True, "Hide the tasks' ports in a private network namespace.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskOptions(Checked):
    """One task of a cluster (`train` only)."""

    job_name: str = setting("", "This task's role: chief, ps or worker. Beats TF_CONFIG.")
    task_index: int | None = setting(
        None, "This task's index within its role.", minimum=0, maximum=MAX_TASK_INDEX
    )
    first_index: int = setting(
        0, "Added to --task_index, for a second Job of workers.", minimum=0, maximum=MAX_TASK_INDEX
    )
    ps_hosts: str = setting("", "Every ps as HOST:PORT, in order, with commas between them.")
    heartbeat_file: str = setting("", "A file to touch every few seconds, for a liveness probe.")
