"""The commands that need no TensorFlow: `status`, `stop`, `report` and `k8s`."""

import dataclasses
import json
import posixpath
import re
import time
from collections.abc import Sequence

import yaml

from a3c_ps.cli import flags
from a3c_ps.cli.policy import write_file
from a3c_ps.cli.terminal import print_result
from a3c_ps.config.fields import TRUTH, Checked, setting
from a3c_ps.config.options import FolderOptions, HostOptions, JsonOptions, RunOptions
from a3c_ps.config.resolve import check_memory, default_logdir, resolve
from a3c_ps.config.syntax import expand_path
from a3c_ps.deploy.config import MAX_NAME, KubernetesOptions, memory_bytes
from a3c_ps.deploy.kubernetes import DATA, Pods, manifests
from a3c_ps.errors import Exit, RunError, UsageError
from a3c_ps.rundir import status
from a3c_ps.rundir.folder import RunFolder

_STATUS_USAGE = """usage: a3c-ps status --logdir=D [--json]

Shows a run's state, its newest metrics and its tasks. Exits 1 if it is stalled, dead or failed.
"""

_STOP_USAGE = """usage: a3c-ps stop --logdir=D

Asks a run's chief to save and finish, and waits until it has. Training again resumes the run.
"""

_REPORT_USAGE = """usage: a3c-ps report --logdir=D [MORE ...] [--output=FILE] [--csv]

Writes one self-contained HTML page on one or more runs. Name runs, or folders that hold runs. Runs
that differ only in their seeds form a group, which is drawn as a band.
"""

_K8S_USAGE = """usage: a3c-ps k8s --image=I [--workers=N] [--ps=M] [flags]

Prints Kubernetes manifests for a run, to pipe into `kubectl apply -f -`. Unless they are given,
--workers is 4 and --wait_timeout is 6 hours. --logdir is a folder on the chief's volume.
"""

_STOP_TIMEOUT_SECONDS = 180.0
_K8S_WORKERS = 4
_K8S_WAIT_SECONDS = 6 * 3600  # A spot node can take hours to come.


def status_usage(arguments: Sequence[str]) -> str:
    return flags.help_text(_STATUS_USAGE, RunOptions, JsonOptions)


def run_status(arguments: Sequence[str]) -> int:
    given = flags.parse(arguments, RunOptions, JsonOptions)
    folder = RunFolder(given.build(RunOptions).require_logdir())
    settings = folder.require_config().settings
    current = status.current_status(folder)
    if given.build(JsonOptions).json:
        print_result(json.dumps(current))
    else:
        print_result(current["state"] + (f" ({current['reason']})" if current["reason"] else ""))
        print_result(
            status.progress_line(current, settings, running=current["state"] == status.RUNNING)
        )
        for task in current["tasks"]:
            name = f"{task['role']}-{task['index']}"
            health = "alive" if task["alive"] else "down"
            place = f"pid {task['pid']} on {task['host']}"
            print_result(f"{name:<11}{health:<6}{task['steps']:>14,} steps  {place}")
    unwell = current["state"] in (status.STALLED, status.DEAD, status.FAILED)
    return Exit.FAILED if unwell else Exit.FINISHED


def stop_usage(arguments: Sequence[str]) -> str:
    return flags.help_text(_STOP_USAGE, RunOptions)


def run_stop(arguments: Sequence[str]) -> int:
    folder = RunFolder(flags.parse(arguments, RunOptions).build(RunOptions).require_logdir())
    folder.require_config()
    if not _is_live(folder):
        print_result(f"Nothing to stop: the run is {status.current_status(folder)['state']}.")
        return Exit.FINISHED
    try:
        folder.stop_request.touch()
    except OSError as error:
        raise UsageError(f"--logdir={folder.path} cannot be written: {error.strerror}.") from None
    deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
    while (_is_live(folder) or folder.is_locked()) and time.monotonic() < deadline:
        time.sleep(0.2)
    current = status.current_status(folder)
    if current["state"] != status.FINISHED:
        raise RunError(f"The run did not finish: it is {current['state']}.")
    print_result(f"Saved and finished at step {current['steps']:,}.")
    return Exit.FINISHED


def _is_live(folder: RunFolder) -> bool:
    state = status.current_status(folder)["state"]
    return state in (status.STARTING, status.RUNNING, status.STALLED)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReportOptions(Checked):
    """The report."""

    logdir: str = setting("", "Runs, or folders of runs, with commas between them.")
    output: str = setting("", "The file. Unset: report.html; for --csv, stdout.")
    csv: bool = setting(False, "Give the same numbers as CSV.")


def report_usage(arguments: Sequence[str]) -> str:
    return flags.help_text(_REPORT_USAGE, ReportOptions)


def run_report(arguments: Sequence[str]) -> int:
    given = flags.parse(
        [new for old in arguments for new in _spelt_out(old)], ReportOptions, takes_words=True
    )
    options = given.build(ReportOptions)
    paths = [*filter(None, [options.logdir]), *given.words]
    if not paths:
        raise UsageError("--logdir is needed: a run, or a folder of runs.")

    from a3c_ps.report.runs import as_csv, find_runs, group_runs

    groups = group_runs(find_runs(paths))
    if options.csv:
        text, name = as_csv(groups), "report.csv"
        if not options.output:
            print_result(text, end="")
            return Exit.FINISHED
    else:
        from a3c_ps.report.page import as_html

        text, name = as_html(groups), "report.html"
    path = expand_path(options.output or name)
    if path.is_dir():
        path /= name
    write_file(path, text.encode(errors="replace"))
    print_result(path)
    return Exit.FINISHED


def _spelt_out(argument: str) -> list[str]:
    """Allows --csv=FILE, and --logdir more than once."""
    name, _, value = argument.partition("=")
    if name == "--csv" and value and value.lower() not in TRUTH:
        return ["--csv=true", f"--output={value}"]
    if name == "--logdir" and not value.startswith("-"):
        return [value] if value else []
    return [argument]


def k8s_usage(arguments: Sequence[str]) -> str:
    return flags.train_help(_K8S_USAGE, arguments, HostOptions, KubernetesOptions)


def run_k8s(arguments: Sequence[str]) -> int:
    parsed, cls = flags.parse_train_flags(arguments, HostOptions, KubernetesOptions)
    options, where = parsed.build(KubernetesOptions), parsed.build(FolderOptions)
    if not options.image:
        raise UsageError("--image is needed: build one from k8s/Dockerfile, and push it.")
    if "gpus" in parsed.values:
        raise UsageError("--gpus names one host's GPUs. For pods, use --worker_gpus=1.")
    if options.kind == "tfjob" and any(name.startswith("essential_") for name in parsed.values):
        raise UsageError("A TFJob's workers are all alike. For --essential_* use --kind=jobs.")

    given = {"workers": _K8S_WORKERS} | parsed.of(cls)
    settings, _ = resolve(given)
    words = re.findall(r"[a-z0-9]+", posixpath.basename(default_logdir(given)).lower())
    seed = f"-{words.pop()}"  # Kept whole, so that two seeds never share a name.
    name = options.name or "-".join(words)[: MAX_NAME - len(seed)].rstrip("-") + seed
    pods = Pods(
        dataclasses.replace(options, name=name),
        _on_volume(where.logdir or name),
        run_flags=given | ({"reset": True} if where.reset else {}),
        host_flags={"wait_timeout": _K8S_WAIT_SECONDS} | parsed.of(HostOptions),
    )
    limit = memory_bytes(pods.requests("worker", "worker")["memory"])
    for index in settings.distinct_workers():
        check_memory(settings, [index], 1, limit, "the memory in --worker_resources")
    print_result(yaml.safe_dump_all(manifests(pods, settings), sort_keys=False, width=200), end="")
    return Exit.FINISHED


def _on_volume(logdir: str) -> str:
    RunFolder(logdir)  # Refuses a URL.
    path = posixpath.normpath(posixpath.join(DATA, logdir))
    if not f"{path}/".startswith(f"{DATA}/"):
        raise UsageError(f"--logdir={logdir} must be on the volume: a relative path, or in {DATA}.")
    return path
