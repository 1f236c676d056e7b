"""Builds a run's Kubernetes objects: Jobs or a TFJob, a Service, a NetworkPolicy and a claim."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from a3c_ps.config.fields import fields_of
from a3c_ps.config.settings import AgentSettings
from a3c_ps.deploy.config import KubernetesOptions, labels, resources, tolerations
from a3c_ps.deploy.memory import mebibytes
from a3c_ps.errors import Exit

Manifest = dict[str, Any]

PORT = 2222
DATA = "/data"
CONTAINER = "tensorflow"  # Kubeflow insists on this name.
RUN_LABEL = "app.kubernetes.io/instance"
ROLE_LABEL = "app.kubernetes.io/component"
_FAILURES_PER_TASK = 3  # Exit code 1 only: the supervisor has already retried before each.
_INDEX = "JOB_COMPLETION_INDEX"
_HEARTBEAT = "/tmp/alive"
_GRACE_SECONDS = 120  # To save a large network after SIGTERM.
_USER = 10001  # As in the Dockerfile.


@dataclasses.dataclass(frozen=True)
class Pods:
    """Builds the pod templates of one run."""

    options: KubernetesOptions  # With `name` set.
    settings: AgentSettings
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
        """Returns a pod template for a role, or for "essential" workers, which are placed apart."""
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
            "nodeSelector": labels(self._option(profile, "node_selector")),
            "tolerations": tolerations(self._option(profile, "tolerations")),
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
        # Istio's proxy would keep the pod from ending, and cut the tasks' own connections.
        no_proxy = {"sidecar.istio.io/inject": "false"}
        metadata = {"labels": self.labels(role) | no_proxy, "annotations": dict(no_proxy)}
        return {"metadata": metadata, "spec": spec}

    def requests(self, profile: str, role: str) -> dict[str, str]:
        default = fields_of(KubernetesOptions)[f"{role}_resources"].default
        has_gpu = role == "worker" and bool(self._option(profile, "gpus"))
        memory = {"memory": f"{mebibytes(self.settings, role, has_gpu)}Mi"}
        return resources(default) | memory | resources(self._option(profile, "resources"))

    def _task_container(self, profile: str, role: str, task_arguments: list[str]) -> Manifest:
        requests = self.requests(profile, role)
        limits: Manifest = {"memory": requests["memory"]}
        flags = {**self.host_flags, "heartbeat_file": _HEARTBEAT, "restart_in_place": True}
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
            # The supervisor holds the task's deadlines; this probe watches the supervisor.
            "livenessProbe": {
                "exec": {"command": ["sh", "-c", f"find {_HEARTBEAT} -mmin -2 | grep -q ."]},
                "initialDelaySeconds": 60,
                "periodSeconds": 30,
                "timeoutSeconds": 10,
            },
        }

    def _tensorboard_container(self) -> Manifest:
        """Returns a sidecar, as a pod of its own would tie a ReadWriteOnce volume to its node."""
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
    """Escapes an argument, in which Kubernetes would otherwise expand $(NAME)."""
    return text.replace("$", "$$")


def manifests(pods: Pods) -> list[Manifest]:
    objects, settings = [_network_policy(pods)], pods.settings
    if not pods.options.volume_claim:
        objects.append(_claim(pods))
    if pods.options.kind == "tfjob":
        return [*objects, _tfjob(pods, settings)]
    return [*objects, _service(pods), *_jobs(pods, settings)]


def _object(pods: Pods, api: str, kind: str, spec: Manifest, suffix: str = "") -> Manifest:
    metadata: Manifest = {"name": pods.options.name + suffix}
    if pods.options.namespace:
        metadata["namespace"] = pods.options.namespace
    metadata["labels"] = pods.labels()
    return {"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec}


def _network_policy(pods: Pods) -> Manifest:
    """Lets nothing reach the run's pods, but for its chief and workers on the ps port."""
    clients = {
        "matchLabels": pods.labels(),
        "matchExpressions": [{"key": ROLE_LABEL, "operator": "In", "values": ["chief", "worker"]}],
    }
    spec = {
        "podSelector": {"matchLabels": pods.labels()},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"podSelector": clients}], "ports": [{"port": PORT}]}],
    }
    return _object(pods, "networking.k8s.io/v1", "NetworkPolicy", spec)


def _claim(pods: Pods) -> Manifest:
    spec: Manifest = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": pods.options.volume_size}},
    }
    if pods.options.storage_class:
        spec["storageClassName"] = pods.options.storage_class
    return _object(pods, "v1", "PersistentVolumeClaim", spec)


def _service(pods: Pods) -> Manifest:
    spec = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": pods.labels("ps"),
        "ports": [{"name": "grpc", "port": PORT}],
    }
    return _object(pods, "v1", "Service", spec)


def _jobs(pods: Pods, settings: AgentSettings) -> list[Manifest]:
    name, essential = pods.options.name, settings.essential_workers()
    hosts = ",".join(f"{name}-ps-{index}.{name}:{PORT}" for index in range(settings.ps))

    def job(suffix: str, profile: str, count: int, first: int = 0) -> Manifest:
        role = "worker" if profile == "essential" else profile
        arguments = [f"--job_name={role}", f"--task_index=$({_INDEX})", f"--ps_hosts={hosts}"]
        if first:
            arguments.append(f"--first_index={first}")
        template = pods.template(profile, arguments)
        template["spec"] |= {"restartPolicy": "Never", "subdomain": name}
        index = {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
        template["spec"]["containers"][0]["env"].append(
            {"name": _INDEX, "valueFrom": {"fieldRef": index}}
        )
        spec = {
            "completionMode": "Indexed",
            "completions": count,
            "parallelism": count,
            "backoffLimitPerIndex": _FAILURES_PER_TASK,
            "podFailurePolicy": {"rules": _failure_rules()},
            # Exit 0 means that the run is over, which a pod that was away may never learn.
            "successPolicy": {"rules": [{"succeededCount": 1}]},
            "template": template,
        }
        return _object(pods, "batch/v1", "Job", spec, f"-{suffix}")

    jobs = [job("chief", "chief", 1), job("ps", "ps", settings.ps)]
    jobs += [job(role, "essential", 1, index) for index, role in enumerate(essential)]
    if others := (settings.workers or 0) - len(essential):
        jobs.append(job("worker", "worker", others, len(essential)))
    return jobs


def _failure_rules() -> list[Manifest]:
    def on_exit(action: str, *codes: int) -> Manifest:
        values = {"containerName": CONTAINER, "operator": "In", "values": [int(c) for c in codes]}
        return {"action": action, "onExitCodes": values}

    return [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        on_exit("Ignore", Exit.TERMINATED, Exit.RESTART),
        on_exit("FailJob", Exit.USAGE),
    ]


def _tfjob(pods: Pods, settings: AgentSettings) -> Manifest:
    counts = {"Chief": 1, "PS": settings.ps, "Worker": settings.workers}
    replicas = {
        role: {
            "replicas": count,
            # Under ExitCode, a worker's exit 1 would fail the whole run. The chief judges that.
            "restartPolicy": "OnFailure" if role == "Worker" else "ExitCode",
            "template": pods.template(role.lower(), []),
        }
        for role, count in counts.items()
    }
    spec = {"runPolicy": {"cleanPodPolicy": "Running"}, "tfReplicaSpecs": replicas}
    return _object(pods, "kubeflow.org/v1", "TFJob", spec)
