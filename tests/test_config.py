"""Flags, flag files, schedules, topology and host limits."""

import json

import pytest

from a3c_ps.agents.a3c.config import A3CSettings
from a3c_ps.agents.ppo.config import PPOSettings
from a3c_ps.agents.spiral.config import SpiralSettings
from a3c_ps.cli import flags
from a3c_ps.config.options import FolderOptions, HostOptions, TaskOptions
from a3c_ps.config.resolve import default_logdir, resolve
from a3c_ps.config.settings import Timeline, scheduled
from a3c_ps.errors import UsageError
from a3c_ps.host import assign_cores, usable_cores
from a3c_ps.networks.config import ARCHITECTURES
from a3c_ps.ps.topology import Task, task_from


def parsed(*arguments):
    return dict(flags.parse(arguments, A3CSettings, FolderOptions).values)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--max_steps=1e7"], {"max_steps": 10_000_000}),
        (["--max-steps", "10_000"], {"max_steps": 10_000}),
        (["--target_score", "-5"], {"target_score": -5}),
        (["--lstm", "--seed=1"], {"lstm": True, "seed": 1}),
        (["--lstm", "False"], {"lstm": False}),
        (["--nolstm"], {"lstm": False}),
        (["--no-life-loss"], {"life_loss": False}),
        (["--network=Nature"], {"network": "nature"}),
        (["--seed=1", "--seed=2"], {"seed": 2}),
    ],
)
def test_flags_as_people_type_them(arguments, expected):
    assert parsed(*arguments) == expected


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--learnig_rate=1", "Did you mean --learning_rate"),
        ("--max_steps=1.5", "whole number"),
        ("--max_steps=1e999", "must be at most"),
        ("--max_steps=nan", "whole number"),
        ("--learning_rate=nan", "finite"),
        ("--discount=1.5", "at most 1"),
        ("--workers=0", "at least 1"),
        ("--lstm=maybe", "true or false"),
        ("--optimizer=adan", "Did you mean adam"),
        ("--frame_skip=4-2", "a range"),
        ("--crop=9:3", "TOP:BOTTOM"),
        ("--entropy_schedule=1:1,0:1", "in order"),
        ("--seed", "seed"),
        ("pong", "not a flag"),
        ("--flagfile=missing.txt", "cannot be read"),
    ],
)
def test_wrong_flags_name_the_cause(argument, message):
    with pytest.raises(UsageError, match=message):
        parsed(argument)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_flag_files_however_they_are_saved(tmp_path, encoding, newline):
    lines = ["# mine", "--seed=1  # lucky", "", '--logdir="my résumé #1" ', "--t_max = 7", "--lstm"]
    (tmp_path / "flags").write_bytes(newline.join(lines).encode(encoding))
    expected = {"seed": 2, "logdir": "my résumé #1", "t_max": 7, "lstm": True}
    assert parsed("--seed=2", f"--flagfile={tmp_path / 'flags'}") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [("seed: 1", "Line 1"), ("--seed=1 --lstm", "several flags"), ("--flagfile=f", "itself")],
)
def test_wrong_flag_files(tmp_path, text, message):
    (tmp_path / "f").write_text(text)
    with pytest.raises(UsageError, match=message):
        parsed(f"--flagfile={tmp_path / 'f'}")


def test_a_flag_beats_the_stored_run_which_beats_the_preset():
    stored, _ = resolve({"env": "CartPole-v1", "preset": "reference", "t_max": 9, "clip_norm": 1})
    resumed, _ = resolve({"env": "cartpole-v1", "clip_norm": 2}, stored)
    assert (resumed.optimizer, resumed.t_max, resumed.clip_norm) == ("rmsprop", 9, 2)
    for name, value in {"env": "pong", "network": "linear", "seed": 1, "lstm": True}.items():
        with pytest.raises(UsageError, match=f"--{name}={value} clashes"):
            resolve({name: value}, stored)


def test_the_default_folder():
    assert default_logdir({}) == "runs/a3c-PongNoFrameskip-v4-s0"
    assert default_logdir({"env": "ale/pong-v5", "seed": 3}) == "runs/a3c-ALE_Pong-v5-s3"


def test_schedules():
    text = "0.2:1,0.4:0.5,0.4:0.1"
    values = [scheduled(10, text, progress) for progress in (0, 0.3, 0.4, 1)]
    assert values == pytest.approx([10, 7.5, 1, 1])


def test_every_live_number_reaches_the_workers_on_its_schedule():
    settings = PPOSettings(clip_range=0.4, clip_schedule="linear", entropy_schedule="0:2")
    expected = {"learning_rate": 1e-3, "entropy_cost": 0.02, "clip_range": 0.3}
    assert settings.scheduled(0.25) == pytest.approx(expected)
    assert SpiralSettings(disc_learning_rate=0.5).scheduled(1)["disc_learning_rate"] == 0.5


def test_a_longer_limit_stretches_the_schedules_from_where_they_stand():
    stretched = Timeline(100).with_limit(250, steps=50)
    assert [stretched.progress(steps) for steps in (50, 150, 250, 300)] == [0.5, 0.75, 1, 1]
    assert stretched.with_limit(0, steps=150).progress(10**9) == 0.75


def test_the_target_needs_a_full_window():
    settings = A3CSettings(target_score=5)
    assert settings.limit_reached(0, 0, [9] * 19) is None
    assert settings.limit_reached(0, 0, [-99] + [5] * 20) == "target_score"


def from_tf_config(cluster, role, index=0):
    config = {"cluster": cluster, "task": {"type": role, "index": index}, "environment": "cloud"}
    return task_from(TaskOptions(), json.dumps(config))


PS = {"ps": ["p:1", "[::1]:2"]}
WORKERS = {"worker": ["w:1", "x:1"]}


@pytest.mark.parametrize(
    ("cluster", "given", "expected"),
    [
        (PS | WORKERS | {"chief": ["c:1"]}, ("worker", 0), ("worker", 0)),
        (PS | WORKERS | {"chief": ["c:1"]}, ("ps", "1"), ("ps", 1)),
        (PS | WORKERS | {"master": ["c:1"]}, ("master", 0), ("chief", 0)),
        (PS | WORKERS, ("worker", 0), ("chief", 0)),
        (PS | WORKERS, ("worker", 1), ("worker", 0)),
        (PS, ("worker", 7), ("worker", 7)),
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


def test_the_worker_to_gpu_map():
    assert [HostOptions(gpus="0,0,10").gpu_of(worker) for worker in range(4)] == [0, 0, 10, 0]
    assert HostOptions().gpu_of(0) is None


def test_a_cpu_quota_limits_the_cores(tmp_path):
    unlimited = usable_cores(tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert usable_cores(tmp_path) == unlimited
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    assert usable_cores(tmp_path) == 1


def test_cores_are_dealt_only_if_they_come_out_even(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {9, 2, 3, 8})
    assert assign_cores(4, 1) == [[2], [3], [8], [9]]
    assert assign_cores(2, 2) == [[2, 8], [3, 9]]
    for workers, threads in ((2, 1), (3, 1), (5, 1), (2, 4)):
        assert assign_cores(workers, threads) == [[]] * workers


def test_a_frame_whose_edge_the_network_cannot_see_gets_a_warning():
    for network in ARCHITECTURES:
        assert resolve({"network": network})[0].warnings(0) == []
    settings, _ = resolve({"width": 21, "height": 22})
    assert settings.warnings(0) == ["--network=small sees only the first 18 pixels of --width=21."]
