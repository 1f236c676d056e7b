"""What --help shows."""

import re

import pytest

from a3c_ps.cli.flags import train_help
from a3c_ps.cli.train import launch_usage, train_usage
from a3c_ps.config.resolve import builtin_agents


@pytest.mark.parametrize("arguments", [["launch", "--help"], ["train", "--seed=x"], ["k8s", "-h"]])
def test_help_and_flag_errors_import_nothing_heavy(lab, arguments):
    program = lab.start(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}, server=None)
    assert program.wait() == (2 if "--seed=x" in arguments else 0)
    imported = {line.split("|")[-1].strip() for line in program.stderr.splitlines()}
    assert "absl.flags" in imported
    assert not imported & {"tensorflow", "keras", "cv2", "ale_py", "numpy"}


def test_help_shows_one_agents_flags_with_its_defaults():
    text = train_help("usage", ["--agent=dqn", "--preset=reference"])
    assert "--replay_size=1000000" in text and "--rom=--env" in text
    assert "--entropy_cost" not in text and "--brush" not in text


@pytest.mark.parametrize("usage", [launch_usage, train_usage])
@pytest.mark.parametrize("agent", builtin_agents())
def test_help_starts_with_the_common_flags_and_lists_no_flag_twice(usage, agent):
    text = usage([f"--agent={agent}"]).partition("The original program's names")[0]
    common = text.partition("\nMost runs need only these:\n")[2].partition("\n\n")[0]
    first, listed = (re.findall(r"^  --(\w+)", part, re.MULTILINE) for part in (common, text))
    assert {"agent", "env", "logdir", "workers", "max_steps", "learning_rate"} <= set(first)
    assert listed[: len(first)] == first and len(first) <= 12
    assert len(listed) == len(set(listed))
