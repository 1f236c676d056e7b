"""The flag names of the original programs, and of the first release."""

import json
import re
import shlex

import pytest
from harness import ROOT
from inprocess import settings_for

import a3c_ps
from a3c_ps.cli import flags
from a3c_ps.cli.flags import parse_train_flags
from a3c_ps.config.fields import Alias, RemovedFlag, fields_of, flags_of
from a3c_ps.config.options import FolderOptions, HostOptions, PolicyOptions, TaskOptions
from a3c_ps.config.resolve import builtin_agents
from a3c_ps.errors import UsageError
from a3c_ps.rundir.folder import RunFolder
from a3c_ps.rundir.prepare import open_run


def parsed(line):
    return dict(parse_train_flags(shlex.split(line), HostOptions, TaskOptions)[0].values)


@pytest.mark.parametrize("agent", builtin_agents())
def test_every_old_name_leads_to_a_flag(agent):
    cls = builtin_agents()[agent]
    known = {name for c in (cls, FolderOptions, HostOptions, TaskOptions) for name in fields_of(c)}
    assert not known & cls.aliases.keys()
    for name, entry in cls.aliases.items():
        if isinstance(entry, Alias):
            assert {entry.flag, *(flag for each in entry.values.values() for flag in each)} <= known
        else:
            assert isinstance(entry, RemovedFlag)
            named = set(re.findall(r"(?<![\w-])--(\w+)", re.sub("`.*?`", "", entry.advice)))
            assert named <= known
            with pytest.raises(UsageError, match=f"--{name} has no meaning here: "):
                parsed(f"--agent={agent} --{name} 77")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "--model_dir /a --parallelism 8 --max_global_steps 1e7",
            "--logdir=/a --workers=8 --max_steps=10_000_000",
        ),
        (
            "--game=Pong-v0 --use_lstm True --opt rms --train_step 0",
            "--env=Pong-v0 --lstm --optimizer=rmsprop",
        ),
        (
            "--agent ppo --task train --gpu 0,1 --threads 2",
            "--agent=ppo --gpus=0,1 --worker_threads=2",
        ),
        (
            "--agent spiral --task 1 --nodisc_batch_norm",
            "--agent=spiral --task_index=1 --disc_layer_norm=0",
        ),
        (
            "--agent dqn --threads 4 -ot --close2 False",
            "--agent=dqn --workers=4 --tightening --neighbour_choice=sampled",
        ),
        ("--agent dqn --test --test_length=0 --ckpt", "--agent=dqn --preset=test --eval_every=0"),
        (
            "--target_score -5 --no-lstm --Network NATURE",
            "--target_score=-5 --lstm=off --network=nature",
        ),
    ],
)
def test_old_and_casual_spellings_mean_what_ours_do(old, new):
    assert parsed(old) == parsed(new)


def test_old_names_count_per_worker_and_point_to_their_agent():
    text = "{1: {'rom': 'pong', 'lr': 0.5}}"
    second = settings_for("breakout", agent="dqn", workers=2, worker_settings=text).for_worker(1)
    assert (second.env, second.learning_rate) == ("pong", 0.5)
    with pytest.raises(UsageError, match="It is for --agent=dqn"):
        parsed("--rom=pong")
    with pytest.raises(UsageError, match="both stand for --logdir"):
        parsed("--agent=spiral --load_path logs/a --log_dir logs")


def test_every_launch_line_in_the_docs_parses():
    page = (ROOT / "docs/migrating.md").read_text().replace("\\\n", " ")
    lines = re.findall(r"^a3c-ps (?:launch|train) (.*)", page, re.MULTILINE)
    assert len(lines) >= 10
    for old, new in zip(lines[::2], lines[1::2], strict=True):
        assert parsed(old) == parsed(new)


# An agent, a flag's name in the first release, its name now, and a value that is not its default.
RENAMED_SETTINGS = [
    ("ppo", "passes", "update_epochs", 7),
    ("ppo", "drought_steps", "steps_without_reward", 7),
    ("ppo", "whim_spread", "exploration_offset_std", 7.5),
    ("ppo", "whim_steps", "exploration_offset_steps", 7),
    ("dqn", "act_on_frozen", "act_on_target", True),
]
RENAMED = [*RENAMED_SETTINGS, ("a3c", "renew_ps_after", "recycle_ps_after", 7)]


def in_force(settings):
    """Returns the flags as `a3c_ps.train` reads them."""
    cls = builtin_agents()[settings.flags["agent"]]
    return flags_of(settings.flags, cls) | flags_of(settings.flags, HostOptions)


@pytest.mark.parametrize(("agent", "old", "new", "value"), RENAMED)
def test_a_renamed_flag_means_the_same_by_either_name(agent, old, new, value):
    expected = {"agent": agent, new: value}
    for name in (old, new):
        assert parsed(f"--agent={agent} --{name}={value}") == expected
        assert parsed(f"--agent={agent} --{name.replace('_', '-')} {value}") == expected
        assert in_force(a3c_ps.Settings(agent, **{name: value})) == expected


def test_a_renamed_switch_is_turned_off_by_either_name():
    for name in ("act_on_frozen", "act_on_target"):
        assert parsed(f"--agent=dqn --no{name}")["act_on_target"] is False


def test_a_task_is_picked_by_either_name():
    for name in ("game", "task"):
        assert flags.parse([f"--{name}=pong"], PolicyOptions).values == {"task": "pong"}


@pytest.mark.parametrize(
    ("first", "second"), [("passes", "update_epochs"), ("update_epochs", "passes")]
)
def test_a_later_value_wins_whichever_name_each_has(tmp_path, first, second):
    (tmp_path / "flags").write_text(f"--{first}=3\n")
    flagfile = f"--agent=ppo --flagfile={tmp_path / 'flags'}"
    assert parsed(flagfile)["update_epochs"] == 3
    assert parsed(f"--{second}=5 {flagfile}")["update_epochs"] == 5  # The file counts as earlier.
    assert parsed(f"{flagfile} --{second}=5")["update_epochs"] == 5
    settings = a3c_ps.Settings("ppo", **{first: 3}).replace(**{second: 5})
    assert in_force(settings)["update_epochs"] == 5
    assert in_force(settings.replace(**{first: 7}))["update_epochs"] == 7
    assert "update_epochs" not in in_force(settings.replace(**{first: None}))


@pytest.mark.parametrize(("agent", "old", "new", "value"), RENAMED_SETTINGS)
def test_a_run_stores_a_renamed_setting_under_its_old_name(tmp_path, agent, old, new, value):
    given = {"agent": agent, "env": "toys:Match-v0", new: value}
    open_run(given, FolderOptions(logdir=str(tmp_path))).close()
    stored = json.loads((tmp_path / "config.json").read_text())["settings"]
    assert stored[old] == value and new not in stored
    assert getattr(RunFolder(tmp_path).read_config().settings, new) == value
