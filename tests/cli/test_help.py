"""What --help shows."""

import importlib
import re

import pytest

from a3c_ps.cli.main import COMMANDS
from a3c_ps.config.fields import fields_of
from a3c_ps.config.registry import builtin_agents


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["launch", "--help"], ["train", "--seed=x"], ["k8s", "-h"]])
def test_help_and_flag_errors_import_nothing_heavy(lab, arguments):
    program = lab.start(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}, server=None)
    assert program.wait() == (2 if "--seed=x" in arguments else 0)
    imported = {line.split("|")[-1].strip() for line in program.stderr.splitlines()}
    assert "absl.flags" in imported
    assert not imported & {"tensorflow", "keras", "cv2", "ale_py", "numpy"}


def help_of(command, *arguments, full=False):
    module = importlib.import_module(f"a3c_ps.cli.{COMMANDS[command][0]}")
    return getattr(module, f"{command}_help")(arguments).text(full)


def test_help_shows_one_agents_flags_with_its_defaults():
    text = help_of("train", "--agent=dqn", "--preset=reference", full=True)
    assert "--replay_size=1000000" in text and "--rom=--env" in text
    assert "--entropy_cost" not in text and "--brush" not in text


def test_help_shows_the_defaults_for_the_environment():
    assert "--network=glimpse" in help_of("train", "--agent=ppo")
    assert "--network=mlp" in help_of("train", "--agent=ppo", "--env=CartPole-v1")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("agent", builtin_agents())
def test_help_has_at_most_60_lines_and_helpfull_has_each_flag_once(command, agent):
    short, full = (help_of(command, f"--agent={agent}", full=each) for each in (False, True))
    assert len(short.splitlines()) <= 60
    first, listed = (
        re.findall(r"^  --(\w+)", text.partition("The original program's names")[0], re.MULTILINE)
        for text in (short, full)
    )
    assert set(first) <= set(listed) and len(listed) == len(set(listed))
    if command in ("train", "launch"):
        assert {"agent", "env", "logdir", "workers", "max_steps", "learning_rate"} <= set(first)
        assert fields_of(builtin_agents()[agent]).keys() <= set(listed)
