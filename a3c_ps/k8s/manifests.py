"""All the objects of a run: Jobs or a TFJob, a Service, a NetworkPolicy and a volume claim."""

from a3c_ps.config.settings import Settings
from a3c_ps.errors import Exit
from a3c_ps.k8s.pods import CONTAINER, PORT, ROLE_LABEL, Manifest, Pods

_FAILURES_PER_TASK = 3  # Exit code 1 only: the keeper has already retried before each.
_INDEX = "JOB_COMPLETION_INDEX"


def manifests(pods: Pods, settings: Settings) -> list[Manifest]:
    objects = [_network_policy(pods)]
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
    """Nothing may reach the run's pods, but for its chief and workers on the ps port."""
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


def _jobs(pods: Pods, settings: Settings) -> list[Manifest]:
    name, essential = pods.options.name, settings.essential_workers()
    hosts = ",".join(f"{name}-ps-{index}.{name}:{PORT}" for index in range(settings.ps))

    def job(suffix: str, profile: str, count: int, first: int = 0) -> Manifest:
        role = "worker" if profile == "essential" else profile
        arguments = [f"--job_name={role}", f"--task_index=$({_INDEX})", f"--ps_hosts={hosts}"]
        template = pods.template(profile, arguments + [f"--first_index={first}"] * bool(first))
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


def _tfjob(pods: Pods, settings: Settings) -> Manifest:
    counts = {"Chief": 1, "PS": settings.ps, "Worker": settings.workers}
    replicas = {
        role: {
            "replicas": count,
            "restartPolicy": "ExitCode",
            "template": pods.template(role.lower(), []),
        }
        for role, count in counts.items()
    }
    spec = {"runPolicy": {"cleanPodPolicy": "Running"}, "tfReplicaSpecs": replicas}
    return _object(pods, "kubeflow.org/v1", "TFJob", spec)
