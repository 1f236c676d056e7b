"""usage: a3c-ps k8s --image=I [--workers=N] [--ps=M] [flags]

Prints Kubernetes manifests for a run, to pipe into `kubectl apply -f -`. Unless they are given,
--workers is 4 and --wait_timeout is 6 hours. --logdir is a folder on the chief's volume.
"""

import dataclasses
import posixpath
import re
from collections.abc import Sequence

import yaml

from a3c_ps.cli.train_flags import parse_train_flags, train_help
from a3c_ps.config.kubernetes import MAX_NAME, KubernetesOptions, memory_bytes
from a3c_ps.config.options import FolderOptions, HostOptions
from a3c_ps.errors import Exit, UsageError
from a3c_ps.k8s.manifests import manifests
from a3c_ps.k8s.pods import DATA, Pods
from a3c_ps.runs.folder import RunFolder

_WORKERS = 4
_WAIT_SECONDS = 6 * 3600  # A spot node can take hours to come.


def usage(arguments: Sequence[str]) -> str:
    return train_help(__doc__, arguments, HostOptions, KubernetesOptions)


def run(arguments: Sequence[str]) -> int:
    flags, cls = parse_train_flags(arguments, HostOptions, KubernetesOptions)
    options, where = flags.build(KubernetesOptions), flags.build(FolderOptions)
    if not options.image:
        raise UsageError("--image is needed: build one from k8s/Dockerfile, and push it.")
    if "gpus" in flags.values:
        raise UsageError("--gpus names one host's GPUs. For pods, use --worker_gpus=1.")
    if options.kind == "tfjob" and any(name.startswith("essential_") for name in flags.values):
        raise UsageError("A TFJob's workers are all alike. For --essential_* use --kind=jobs.")

    from a3c_ps.runtime.memory import check_memory
    from a3c_ps.runtime.resolve import default_logdir, resolve

    given = {"workers": _WORKERS} | flags.of(cls)
    settings, _ = resolve(given)
    words = re.findall(r"[a-z0-9]+", posixpath.basename(default_logdir(given)).lower())
    seed = f"-{words.pop()}"  # Kept whole, so that two seeds never share a name.
    name = options.name or "-".join(words)[: MAX_NAME - len(seed)].rstrip("-") + seed
    pods = Pods(
        dataclasses.replace(options, name=name),
        _on_volume(where.logdir or name),
        run_flags=given | ({"reset": True} if where.reset else {}),
        host_flags={"wait_timeout": _WAIT_SECONDS} | flags.of(HostOptions),
    )
    limit = memory_bytes(pods.requests("worker", "worker")["memory"])
    for index in settings.distinct_workers():
        check_memory(settings, [index], 1, limit, "the memory in --worker_resources")
    print(yaml.safe_dump_all(manifests(pods, settings), sort_keys=False, width=200), end="")
    return Exit.FINISHED


def _on_volume(logdir: str) -> str:
    RunFolder(logdir)  # Refuses a URL.
    path = posixpath.normpath(posixpath.join(DATA, logdir))
    if not f"{path}/".startswith(f"{DATA}/"):
        raise UsageError(f"--logdir={logdir} must be on the volume: a relative path, or in {DATA}.")
    return path
