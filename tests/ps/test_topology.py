"""How a task learns its place, from TF_CONFIG or from flags."""

import json

import pytest

from a3c_ps.config.options import TaskOptions
from a3c_ps.errors import UsageError
from a3c_ps.ps.topology import Task, task_from

PS = {"ps": ["p:1", "[::1]:2"]}
WORKERS = {"worker": ["w:1", "x:1"]}


def from_tf_config(cluster, role, index=0):
    config = {"cluster": cluster, "task": {"type": role, "index": index}, "environment": "cloud"}
    return task_from(TaskOptions(), json.dumps(config))


@pytest.mark.parametrize(
    ("cluster", "given", "expected"),
    [
        (PS | WORKERS | {"chief": ["c:1"]}, ("worker", 0), ("worker", 0)),
        (PS | WORKERS | {"chief": ["c:1"]}, ("ps", "1"), ("ps", 1)),
        (PS | WORKERS | {"master": ["c:1"]}, ("master", 0), ("chief", 0)),
        (PS | WORKERS, ("worker", 0), ("chief", 0)),
        (PS | WORKERS, ("worker", 1), ("worker", 0)),
        (PS, ("worker", 7), ("worker", 7)),
        (PS | {"worker": {"3": "w:1"}}, ("worker", 3), ("worker", 3)),
        (PS | {"worker": {"0": "w:1"}}, ("worker", 0), ("worker", 0)),
        ({"ps": {"1": "[::1]:2", "0": "p:1"}, "chief": {"0": "c:1"}}, ("chief", 0), ("chief", 0)),
        (PS | WORKERS | {"evaluator": ["e:1"]}, ("evaluator", 0), ("evaluator", 0)),
    ],
)
def test_forms_of_tf_config(cluster, given, expected):
    assert from_tf_config(cluster, *given) == Task(*expected, tuple(PS["ps"]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{'cluster': 1}", "not JSON"),
        ("[]", "JSON object"),
        ('{"cluster": {"ps": ["p:1"]}}', '"task"'),
        ('{"cluster": {"ps": "p:1"}, "task": {"type": "ps"}}', "list of addresses"),
        ('{"cluster": {"ps": {"1": "p:1"}}, "task": {"type": "ps"}}', "every ps"),
        ('{"cluster": {"ps": ["p"]}, "task": {"type": "ps"}}', "HOST:PORT"),
        ('{"cluster": {"ps": ["p:1"]}, "task": {"type": "ps", "index": 1}}', "no ps 1"),
        ('{"cluster": {"ps": ["p:1"]}, "task": {"type": "ps", "index": -1}}', "whole number"),
        ('{"cluster": {"ps": ["p:1"]}, "task": {"type": "wroker"}}', "Did you mean worker"),
        ('{"cluster": {"chief": ["c:1"]}, "task": {"type": "chief"}}', "No ps"),
        ('{"cluster": {"ps": ["p:1"], "worker": ["w:1"]}, "task": {"type": "worker"}}', "two"),
    ],
)
def test_a_malformed_tf_config_is_explained(text, message):
    with pytest.raises(UsageError, match=message):
        task_from(TaskOptions(), text)


def test_tasks_from_flags():
    assert task_from(TaskOptions(), "") is task_from(TaskOptions(), "{}") is None
    options = TaskOptions(job_name="worker", task_index=1, first_index=2, ps_hosts="a:1, b:1")
    assert task_from(options, "ignored") == Task("worker", 3, ("a:1", "b:1"))
    with pytest.raises(UsageError, match="need --job_name"):
        task_from(TaskOptions(ps_hosts="a:1"), "")
