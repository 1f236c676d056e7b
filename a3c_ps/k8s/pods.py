"""The pod of each role."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from a3c_ps.config import kubernetes
from a3c_ps.config.fields import fields_of
from a3c_ps.config.kubernetes import KubernetesOptions

Manifest = dict[str, Any]

PORT = 2222
DATA = "/data"
CONTAINER = "tensorflow"  # Kubeflow insists on this name.
RUN_LABEL = "app.kubernetes.io/instance"
ROLE_LABEL = "app.kubernetes.io/component"
_HEARTBEAT = "/tmp/alive"
_GRACE_SECONDS = 120  # To save a large network after SIGTERM.
_USER = 10001  # As in the Dockerfile.


@dataclasses.dataclass(frozen=True)
class Pods:
    """Builds the pod templates of one run."""

    options: KubernetesOptions  # With `name` set.
    logdir: str
    run_flags: Mapping[str, Any]  # For the chief.
    host_flags: Mapping[str, Any]  # For every task.

    @property
    def claim(self) -> str:
        return self.options.volume_claim or self.options.name

    def labels(self, role: str = "") -> dict[str, str]:
        labels = {"app.kubernetes.io/name": "a3c-ps", RUN_LABEL: self.options.name}
        return labels | ({ROLE_LABEL: role} if role else {})

    def template(self, profile: str, task_arguments: list[str]) -> Manifest:
        """`profile` is a role, or "essential" for a worker with placement of its own."""
        role = "worker" if profile == "essential" else profile
        spec: Manifest = {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": _GRACE_SECONDS,
            "securityContext": {
                "runAsNonRoot": True,
                **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), _USER),
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [self._task_container(profile, role, task_arguments)],
            "volumes": [{"name": "tmp", "emptyDir": {}}],
            "nodeSelector": kubernetes.labels(self._option(profile, "node_selector")),
            "tolerations": kubernetes.tolerations(self._option(profile, "tolerations")),
        }
        if self.options.pull_secret:
            spec["imagePullSecrets"] = [{"name": self.options.pull_secret}]
        if role == "chief":
            spec["volumes"].append(
                {"name": "data", "persistentVolumeClaim": {"claimName": self.claim}}
            )
            if self.options.tensorboard:
                spec["initContainers"] = [self._tensorboard_container()]
        spec = {key: value for key, value in spec.items() if value not in ({}, [])}
        return {"metadata": {"labels": self.labels(role)}, "spec": spec}

    def requests(self, profile: str, role: str) -> dict[str, str]:
        default = fields_of(KubernetesOptions)[f"{role}_resources"].default
        given = self._option(profile, "resources")
        return kubernetes.resources(default) | kubernetes.resources(given)

    def _task_container(self, profile: str, role: str, task_arguments: list[str]) -> Manifest:
        requests = self.requests(profile, role)
        limits: Manifest = {"memory": requests["memory"]}
        flags = {**self.host_flags, "heartbeat_file": _HEARTBEAT}
        if role == "chief":
            flags |= {"logdir": self.logdir, **self.run_flags}
        if role == "worker":
            # With no CPU limit, a worker would take the node's cores for its own.
            cpu = requests["cpu"]
            flags.setdefault("worker_threads", math.ceil(float(cpu.replace("m", "e-3"))) or 1)
            if self._option(profile, "gpus"):
                limits["nvidia.com/gpu"], flags["gpus"] = 1, 0
        arguments = [_literal(f"--{name}={value}") for name, value in flags.items()]
        container = self._container(CONTAINER, ["a3c-ps", "train"], task_arguments + arguments)
        if role == "chief":
            container["volumeMounts"].append({"name": "data", "mountPath": DATA})
        return container | {
            "ports": [{"name": "tfjob-port", "containerPort": PORT}],
            "resources": {"requests": requests, "limits": limits},
            # The keeper holds the task's deadlines; this probe watches the keeper.
            "livenessProbe": {
                "exec": {"command": ["sh", "-c", f"find {_HEARTBEAT} -mmin -2 | grep -q ."]},
                "initialDelaySeconds": 60,
                "periodSeconds": 30,
                "timeoutSeconds": 10,
            },
        }

    def _tensorboard_container(self) -> Manifest:
        """A sidecar, since a pod of its own would tie a ReadWriteOnce volume to its node."""
        arguments = [
            _literal(f"--logdir={self.logdir}/tensorboard"),
            "--host=127.0.0.1",
            "--port=6006",
        ]
        container = self._container("tensorboard", ["tensorboard"], arguments)
        container["volumeMounts"].append({"name": "data", "mountPath": DATA, "readOnly": True})
        return container | {
            "restartPolicy": "Always",
            "resources": {"requests": {"cpu": "50m", "memory": "1Gi"}, "limits": {"memory": "2Gi"}},
        }

    def _container(self, name: str, command: list[str], arguments: list[str]) -> Manifest:
        return {
            "name": name,
            "image": self.options.image,
            "command": command,
            "args": arguments,
            "env": [{"name": "HOME", "value": "/tmp"}],
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }

    def _option(self, profile: str, name: str) -> Any:
        value = getattr(self.options, f"{profile}_{name}")
        return getattr(self.options, f"worker_{name}") if value is None else value


def _literal(text: str) -> str:
    """Kubernetes would expand $(NAME) in an argument."""
    return text.replace("$", "$$")
