"""The options of `a3c-ps k8s` and `a3c-ps slurm`, and the text forms that they take."""

import dataclasses
import re

from a3c_ps.config.fields import Checked, setting

MAX_NAME = 40  # Leaves room for a role and a pod's index within the 63 of a host name.
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_VALUE = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"({_SUBDOMAIN}/)?{_VALUE}"
_QUANTITY = r"\d{1,18}(\.\d+)?(m|[kMGTP]|[KMGTP]i)?"
_EFFECT = "NoSchedule|PreferNoSchedule|NoExecute"


def _items(text: str, pattern: str, form: str) -> list[dict[str, str]]:
    matches = [re.fullmatch(pattern, item.strip()) for item in text.split(",") if text]
    if not all(matches):
        raise ValueError(form)
    return [{k: v for k, v in match.groupdict().items() if v} for match in matches if match]


def resources(text: str) -> dict[str, str]:
    form = "NAME=AMOUNT pairs, such as cpu=2,memory=3Gi"
    pattern = rf"(?P<key>cpu|memory|ephemeral-storage)=(?P<value>{_QUANTITY})"
    amounts = {item["key"]: item["value"] for item in _items(text, pattern, form)}
    if not re.fullmatch(r"[\d.]+m?", amounts.get("cpu", "1")):
        raise ValueError(form)
    return amounts


def memory_bytes(quantity: str) -> int:
    """Converts a Kubernetes quantity, such as 1536Mi, to bytes."""
    number, unit = re.findall(r"([\d.]+)(.*)", quantity)[0]
    power = {"m": -1, "": 0}.get(unit, "KMGTP".find(unit[:1].upper()) + 1)
    return int(float(number) * (1024 if unit.endswith("i") else 1000) ** power)


def labels(text: str) -> dict[str, str]:
    form = "KEY=VALUE labels, such as pool=spot"
    items = _items(text, rf"(?P<key>{_KEY})=(?P<value>{_VALUE})", form)
    return {item["key"]: item["value"] for item in items}


def tolerations(text: str) -> list[dict[str, str]]:
    form = "taints as KEY[=VALUE][:EFFECT], such as spot=true:NoSchedule"
    items = _items(text, rf"(?P<key>{_KEY})(=(?P<value>{_VALUE}))?(:(?P<effect>{_EFFECT}))?", form)
    return [item | {"operator": "Equal" if "value" in item else "Exists"} for item in items]


def _run_name(text: str) -> None:
    if text and not (re.fullmatch(rf"(?=[a-z]){_LABEL}", text) and len(text) <= MAX_NAME):
        raise ValueError(f"up to {MAX_NAME} lower-case letters, digits and hyphens, from a letter")


def _namespace(text: str) -> None:
    if text and not (re.fullmatch(_LABEL, text) and len(text) <= 63):
        raise ValueError("up to 63 lower-case letters, digits and hyphens")


def _object_name(text: str) -> None:
    if text and not re.fullmatch(_SUBDOMAIN, text):
        raise ValueError("a name of lower-case letters, digits, hyphens and dots")


def _quantity(text: str) -> None:
    if not re.fullmatch(_QUANTITY, text):
        raise ValueError("a size, such as 10Gi")


def _image(text: str) -> None:
    if not re.fullmatch(r"[\w./:@-]*", text):
        raise ValueError("an image reference, such as registry.example.com/a3c-ps:0.1.0")


@dataclasses.dataclass(frozen=True, kw_only=True)
class KubernetesOptions(Checked):
    """Kubernetes (`k8s` only)."""

    image: str = setting("", "An image built from k8s/Dockerfile. Required.", syntax=_image)
    kind: str = setting("jobs", "Indexed Jobs, or a Kubeflow TFJob.", choices=("jobs", "tfjob"))
    name: str = setting("", "Starts every name. Unset: <agent>-<env>-s<seed>.", syntax=_run_name)
    namespace: str = setting("", "Unset: the one that kubectl uses.", syntax=_namespace)
    pull_secret: str = setting("", "A secret for pulling the image.", syntax=_object_name)
    volume_claim: str = setting(
        "", "An existing claim for the run folder. Unset: make one.", syntax=_object_name
    )
    volume_size: str = setting("10Gi", "The size of a new claim.", syntax=_quantity)
    storage_class: str = setting("", "The class of a new claim.", syntax=_object_name)
    tensorboard: bool = setting(True, "Run TensorBoard beside the chief.")

    chief_resources: str = setting(
        "cpu=500m", "The chief's requests. Memory follows the network's size.", syntax=resources
    )
    chief_node_selector: str = setting("", "Labels of the chief's node.", syntax=labels)
    chief_tolerations: str = setting("", "Taints that the chief accepts.", syntax=tolerations)
    ps_resources: str = setting("cpu=1", "Each ps's requests, likewise.", syntax=resources)
    ps_node_selector: str = setting("", "Labels of the ps tasks' nodes.", syntax=labels)
    ps_tolerations: str = setting("", "Taints that a ps accepts.", syntax=tolerations)
    worker_resources: str = setting("cpu=1", "A worker's requests, likewise.", syntax=resources)
    worker_node_selector: str = setting("", "Labels of the workers' nodes.", syntax=labels)
    worker_tolerations: str = setting("", "Taints that a worker accepts.", syntax=tolerations)
    worker_gpus: int = setting(0, "NVIDIA GPUs per worker.", minimum=0, maximum=1)
    essential_resources: str | None = setting(
        None, "For an agent's essential workers. Unset: as for workers.", syntax=resources
    )
    essential_node_selector: str | None = setting(None, "Likewise.", syntax=labels)
    essential_tolerations: str | None = setting(None, "Likewise.", syntax=tolerations)
    essential_gpus: int | None = setting(None, "Likewise.", minimum=0, maximum=1)


def _nodes(text: str) -> None:
    if not re.fullmatch(r"[1-9]\d{0,3}(-[1-9]\d{0,3})?", text, re.ASCII):
        raise ValueError("a number of nodes, or a range such as 1-4")


def _time_limit(text: str) -> None:
    if not re.fullmatch(r"((\d+-)?\d+(:\d+){0,2})?", text, re.ASCII):
        raise ValueError("minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SlurmOptions(Checked):
    """Slurm (`slurm` only)."""

    nodes: str = setting(
        "1",
        "Nodes for the workers, such as 2 or 1-4. With any value but 1, the tasks' ports are open.",
        syntax=_nodes,
    )
    time_limit: str = setting(
        "", "As sbatch's --time. Unset: the partition's default.", syntax=_time_limit
    )
    save_seconds: int = setting(
        120, "How long before the time limit the job saves and requeues.", minimum=1, maximum=65535
    )

    @property
    def most_nodes(self) -> int:
        return int(self.nodes.split("-")[-1])
