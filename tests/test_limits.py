"""Oversized settings and files are refused at once, in a few words, and large ones are not."""

import functools
import gzip
import json
import os
import struct
import subprocess
import sys
import time
import zipfile
import zlib

import numpy as np
import pytest
from inprocess import settings_for
from PIL import Image

import a3c_ps
from a3c_ps.agents.a3c.config import A3CSettings
from a3c_ps.agents.config import worker_sizes
from a3c_ps.agents.interface import create_agent
from a3c_ps.agents.spiral.canvas_config import CanvasSettings
from a3c_ps.agents.spiral.config import role_sizes
from a3c_ps.agents.spiral.datasets import load_dataset, read_picture
from a3c_ps.agents.spiral.networks import Critic, Painter
from a3c_ps.cli import flags
from a3c_ps.config import limits
from a3c_ps.config.fields import fields_of
from a3c_ps.config.options import HostOptions, TaskOptions
from a3c_ps.config.resolve import builtin_agents, check_this_host, resolve
from a3c_ps.envs.factory import spec_of
from a3c_ps.errors import LimitError, UsageError
from a3c_ps.ps.topology import task_from
from a3c_ps.rundir.prepare import read_edits

AGENTS = builtin_agents()
MATCH = "--env=toys:Match-v0"
LAMP = "--env=toys:Lamp-v0"
STAMPS = "--agent=spiral --env=simple"
# The whole numbers that size nothing: they count time, or cap what is bounded in another way.
SIZE_NOTHING = """
    seed max_steps keep_checkpoints eval_every_steps keep_videos max_episode_steps eval_steps
    eval_max_steps count_sync_steps eval_stuck_steps update_epochs queue_size
    steps_without_reward exploration_offset_steps
    member_patience share_steps steps_per_update warm_up target_update unlimited_steps epochs
    steps_per_epoch held_out max_images max_crashes recycle_ps_after
"""


def resolved(line):
    words = line.split()
    agent = next((word[8:] for word in words if word.startswith("--agent=")), "a3c")
    return resolve(flags.parse(words, AGENTS[agent]).values)[0]


def parsed(*arguments):
    return flags.parse(arguments, A3CSettings).values


def write_png(path, width, height):
    """Writes a black picture of one bit per pixel, without ever holding its pixels."""
    header = struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)
    rows = zlib.compress(bytes((1 + -(-width // 8)) * height))
    chunks = [b"IHDR" + header, b"IDAT" + rows, b"IEND"]
    framed = [struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def test_every_whole_number_has_a_maximum_or_a_reason_to_have_none():
    fields = [f for cls in (*AGENTS.values(), HostOptions) for f in fields_of(cls).values()]
    unbounded = {field.name for field in fields if field.kind is int and not field.rule.maximum}
    checked_with_others = {"batch_size", "replay_size", "stamp_radius"}
    assert unbounded == {*SIZE_NOTHING.split(), *checked_with_others}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{MATCH} --frame_stack=1e9", "--frame_stack=1000000000 must be at most 10000"),
        (f"{MATCH} --lstm_size=1e30", "--lstm_size=1e30 must be at most 1000000"),
        ("--env=pong --frame_skip=2-9999999999", "--frame_skip=2-9999999999 must be at most 10000"),
        (f"{MATCH} --dense_sizes={'1,' * 1000}1", "at most 1000 sizes"),
        (f"{MATCH} --dense_sizes=100000,100000", "100000,100000.*weights.*limit is 500,000,000"),
        (f"{MATCH} --lstm --lstm_size=20000", "--lstm_size=20000.*weights"),
        (f"{LAMP} --network=mlp --head_size=1e6 --dense_sizes=1000", "--head_size=1000000"),
        (f"{LAMP} --width=256 --height=256 --columns=a --laterals=single", "--columns=a.*weights"),
        (f"{LAMP} --frame_stack=1000 --width=1024 --height=1024", "observation.*100,000,000"),
        (f"{LAMP} --envs_per_worker=4096 --t_max=1e5", "rollout .--envs_per_worker=4096 --t_max"),
        (f"{LAMP} --input_norm_steps=1e7 --width=84 --height=84", "--input_norm_steps=10000000"),
        (f"{LAMP} --agent=ppo --sampling=window --window_size=1e6", "--window_size=1000000"),
        (f"{LAMP} --agent=ppo --sampling=episode --replay_ratio=1e7", "--replay_ratio=10000000"),
        (f"{LAMP} --agent=ppo --sampling=window --batch_size=1e9 --queue_size=1e9", "A batch"),
        (f"{LAMP} --agent=dqn --batch_size=1e7", "--batch_size=10000000.*64,000,000,000"),
        (f"{LAMP} --agent=dqn --held_states=1e7", "--held_states=10000000"),
        (f"{MATCH} --agent=dqn --mode=ensemble --workers=4000 --dense_sizes=4000,4000", "ensemble"),
        (
            MATCH + " --agent=dqn --workers=2 --worker_settings={1:{'dense_sizes':'99999,99999'}}",
            "weights",
        ),
        (f"{STAMPS} --lstm_size=20000", "policy .*--lstm_size=20000"),
        (f"{STAMPS} --loss=gan --disc_layers=9 --disc_dim=64", "critic .--disc_dim=64"),
        (f"{STAMPS} --loss=gan --buffer_batch_num=1e7", "--buffer_batch_num=10000000"),
        (f"{STAMPS} --policy_batch_size=1e7", "--policy_batch_size=10000000"),
        (f"{STAMPS} --queue_batches=1e7", "--queue_batches=10000000"),
        (f"{STAMPS} --envs_per_worker=4096 --episode_length=200 --screen_size=512", "A rollout"),
        (f"{STAMPS} --eval_episodes=1e6", "--eval_episodes=1000000"),
    ],
    ids=lambda text: text[:70],
)
def test_an_oversized_setting_or_product_is_named_with_its_limit(line, words):
    with pytest.raises(UsageError, match=words):
        resolved(line)


@pytest.mark.parametrize(
    "line",
    [
        f"{MATCH} --dense_sizes=7100,7100",  # It has 100 million weights, in two torsos.
        f"{MATCH} --frame_stack=1000 --lstm --lstm_size=4096",
        f"{LAMP} --agent=ppo --network=nature --envs_per_worker=1024 --t_max=256",
        f"{LAMP} --agent=ppo --batch_size=1e9",  # It means the whole rollout.
        f"{LAMP} --cut_rollouts --t_max=1e5",
        f"{STAMPS} --preset=reference --episode_length=100 --screen_size=128",
    ],
)
def test_large_runs_are_accepted(line):
    resolved(line)


@pytest.mark.parametrize(
    "line",
    [
        f"{LAMP} --network=tensorpack --lstm --head_size=32",
        f"{LAMP} --noshared_torso --width=30",
        f"{MATCH} --dense_sizes=300,200",
    ],
)
def test_the_estimate_is_a_little_below_the_real_number_of_weights(line):
    settings = resolved(line)
    real = sum(create_agent(settings).policy.weights.sizes)
    assert 0.95 * real < worker_sizes(settings, spec_of(settings))[0].amount <= real


@pytest.mark.parametrize("network", ["small", "resnet"])
def test_so_are_spirals_estimates(network):
    given = {"network": network, "location_size": 16, "lstm_size": 256, "scale": 0.125}
    settings = settings_for("simple", agent="spiral", loss="gan", **given)
    estimates = {size.name: size.amount for size in role_sizes(settings)[0]}
    for name, model in (("The policy", Painter(settings)), ("The critic", Critic(settings))):
        assert 0.7 * sum(model.weights.sizes) < estimates[name] <= sum(model.weights.sizes)


def test_a_run_within_the_limits_must_still_fit_the_host(monkeypatch):
    monkeypatch.setattr("a3c_ps.config.resolve.host_memory", lambda only_free: 8 * 10**9)
    check_this_host(resolved(f"{MATCH} --dense_sizes=5000,5000 --workers=4"), embedded=False)
    for line, words in [
        (f"{MATCH} --workers=4096", "--workers=4096, the run needs at least 4"),
        (f"{MATCH} --workers=4 --dense_sizes=15000,15000", "is 8.0 GB.*--dense_sizes=15000,15000"),
        (f"{STAMPS} --workers=2 --policy_batch_size=50000", "--policy_batch_size=50000"),
    ]:
        with pytest.raises(LimitError, match=words):
            check_this_host(resolved(line), embedded=False)


def test_flag_files_may_neither_nest_nor_multiply_without_end(tmp_path):
    for number in range(300):
        (tmp_path / f"deep{number}").write_text(f"--flagfile=deep{number + 1}")
    for number in range(30):
        (tmp_path / f"wide{number}").write_text(f"--flagfile=wide{number + 1}\n" * 2)
    for name in ("deep300", "wide30"):
        (tmp_path / name).write_text("--seed=3")
    (tmp_path / "long").write_text("--seed=3\n" * 6000)
    assert parsed(f"--flagfile={tmp_path}/deep101") == {"seed": 3}
    for name in ("deep0", "wide0"):
        with pytest.raises(LimitError, match="201 flag files, and the limit is 200"):
            parsed(f"--flagfile={tmp_path / name}")
    with pytest.raises(LimitError, match="12,000 flags, and the limit is 10,000"):
        parsed(*[f"--flagfile={tmp_path}/long"] * 2)


def test_long_runs_of_spaces_take_no_time(tmp_path):
    spaces, started_at = " " * 200_000, time.process_time()
    (tmp_path / "flags").write_text(f"--seed=3{spaces}\n--env=a{spaces}b{spaces}# c\n{spaces}\n")
    assert parsed(f"--flagfile={tmp_path}/flags") == {"seed": 3, "env": f"a{spaces}b"}
    assert time.process_time() - started_at < 2


def test_oversized_live_flags_are_ignored_with_a_short_warning(tmp_path, caplog):
    path = tmp_path / "live.flags"
    for text in ("#" * 2_000_001, "--entropy_cost=1\n" * 10_001, "--" + "x" * 400_000):
        caplog.clear()
        path.write_text(f"--learning_rate=0.5\n{text}")
        assert read_edits(path, A3CSettings()) == {}
        assert 0 < len(caplog.text) < 2000
    os.mkfifo(tmp_path / "pipe")  # Opening it would wait for a writer.
    assert read_edits(tmp_path / "pipe", A3CSettings()) == {}


def test_no_flag_echoes_a_long_value():
    messages = []
    for cls in AGENTS.values():
        for field in fields_of(cls).values():
            for text in ("x" * 100_000, "9" * 100_000):
                try:
                    field.parse(text)
                except UsageError as error:
                    messages.append(str(error))
    assert len(messages) > 500 > max(map(len, messages))
    for argument in ("--", "", "--flagfile=", "--env=", "--preset="):
        with pytest.raises(UsageError) as caught:
            resolved(argument + "x" * 100_000)
        assert len(str(caught.value)) < 1600
    with pytest.raises(LimitError, match="1,000,001 characters, and the limit is 1,000,000"):
        parsed("--env=" + "x" * 1_000_001)


def test_nesting_is_limited_wherever_json_or_a_literal_is_read():
    def nested(depth):
        return '{"a": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    assert parsed(f"--env_kwargs={nested(50)}") and parsed(f"--env_kwargs={{'a': '{'[' * 99}'}}")
    for flag in ("env_kwargs", "worker_settings"):
        with pytest.raises(UsageError, match="at most 50 levels deep, not 100,000"):
            a3c_ps.Settings("dqn", **{flag: nested(100_000)})
    with pytest.raises(LimitError, match="TF_CONFIG has 100,000 levels"):
        task_from(TaskOptions(), nested(100_000))
    with pytest.raises(LimitError, match="env_kwargs has too many levels"):
        a3c_ps.Settings(
            env_kwargs=functools.reduce(lambda inner, _: {"a": inner}, range(20_000), {})
        )


def test_a_cluster_has_a_limited_number_of_tasks():
    def task(count, index):
        cluster = {"ps": [f"node{number}:2222" for number in range(count)]}
        config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
        return task_from(TaskOptions(), json.dumps(config))

    assert task(64, 5000).index == 5000
    with pytest.raises(LimitError, match="65 ps tasks, and the limit is 64"):
        task(65, 0)
    with pytest.raises(UsageError, match="from 0 to 1000000"):
        task(1, "9" * 5000)


def test_a_huge_rom_is_not_read(tmp_path):
    (tmp_path / "huge.bin").write_bytes(bytes(3_000_000))
    with pytest.raises(LimitError, match="3,000,000 bytes, and the limit is 2,000,000"):
        resolve({"env": str(tmp_path / "huge.bin")})


def test_a_dataset_is_refused_by_its_header(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 1000, 1000)}
        np.lib.format.write_array_header_1_0(file, header)
    for name, shape in (("large", (10**6, 1000, 1000)), ("many", (10**8, 2, 2))):
        (tmp_path / name).write_bytes(gzip.compress(struct.pack(">4I", 0x803, *shape)))
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(b"\n" * 2**20) * 20)
    (tmp_path / "row.csv.gz").write_bytes(gzip.compress(b"0," * 2**20) * 20)
    for name, words in [
        ("a.npz", "8,000,000,000,000 bytes, and the limit is 4,000,000,000"),
        ("large", "1,000,000,000,000 bytes"),
        ("many", "100,000,000 images, and the limit is 10,000,000"),
        ("rows.csv.gz", "images, and the limit is 10,000,000"),
        ("row.csv.gz", "A row of it"),
    ]:
        with pytest.raises(LimitError, match=f"--dataset=.*{name} .*{words}"):
            load_dataset(CanvasSettings(dataset=str(tmp_path / name)))


def test_a_picture_is_refused_by_the_size_at_which_it_would_be_decoded(tmp_path, monkeypatch):
    for size, words in [((20_000, 20_000), "over 178,956,970 pixels"), ((70_000, 1), "one side")]:
        write_png(tmp_path / "a.png", *size)
        with pytest.raises(LimitError, match=words):
            read_picture(tmp_path / "a.png", 28)
    monkeypatch.setattr(limits, "PICTURE", limits.PICTURE._replace(most=10_000))
    for name in ("a.png", "a.jpg"):
        Image.new("RGB", (400, 400)).save(tmp_path / name)
    assert read_picture(tmp_path / "a.jpg", 28).shape == (28, 28, 3)
    with pytest.raises(LimitError, match="160,000 pixels"):
        read_picture(tmp_path / "a.png", 28)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--flagfile=/dev/zero", "/dev/zero has over 2,000,000 bytes"),
        ("--agent=spiral --dataset=.", "has 169,000,000 pixels, and the limit is 64,000,000"),
    ],
)
def test_the_command_exits_2_in_one_line_under_a_memory_cap(tmp_path, line, words):
    write_png(tmp_path / "huge.png", 13_000, 13_000)
    cap = "import resource as r, runpy; r.setrlimit(r.RLIMIT_DATA, (2**30, 2**30)); "
    command = [sys.executable, "-c", cap + "runpy.run_module('a3c_ps', run_name='__main__')"]
    done = subprocess.run(
        [*command, "train", *line.split()], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert words in done.stderr
    assert not (tmp_path / "runs").exists()
