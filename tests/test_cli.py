"""The commands as a user runs them, with no cluster."""

import json
import signal
import sys

import numpy as np
import psutil
import pytest
from harness import PACED, as_json, rises, shell, until
from inprocess import settings_for
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from a3c_ps.rundir.checkpoints import Checkpoints
from a3c_ps.rundir.folder import RunConfig, RunFolder

QUICK = ("--env=toys:Match-v0", "--workers=1", "--eval_every=0")


def listing(path):
    return {p: p.read_bytes() for p in path.rglob("*") if p.is_file() and "program-" not in p.name}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lanch"], "Did you mean launch"),
        (["launch", "--env=PongNoFramskip-v4"], "Did you mean PongNoFrameskip-v4"),
        (["launch", "--env=breakot"], "Did you mean breakout"),
        (["launch", "--env=no_module:Env-v0"], "no_module"),
        (["launch", "--env=toys:Switches-v0"], "Discrete, MultiDiscrete or a Box"),
        (["train", "--env=CartPole-v1", "--pseudo_counts"], "needs images"),
        (["train", "--agent=ppo", "--lstm", "--sampling=window"], "needs --sampling=rollout"),
        (["launch", "--wokers=2"], "Did you mean --workers"),
        (["launch", "--agent=a2c"], "Did you mean a3c"),
        (["launch", "--gpus=99"], "asks for GPU 99"),
        (["train", "--env=toys:Endless-v0"], "no fixed size"),
        (["train", "--preset=refrence"], "Did you mean reference"),
        (["train", "--env=CartPole-v1", "--network=nature"], "--network=mlp"),
        (["train", "--env=CartPole-v1", "--sticky_actions=0.1"], "only for Atari"),
        (["train", "--network=nature", "--width=20"], "at least 36"),
        (["train", "--crop=0:999"], "210 rows"),
        (["train", "--actions=0,9"], "within 0..5"),
        (["train", "--logdir=gs://bucket/run"], "Mount the bucket"),
        (["train", "--job_name=ps"], "No ps is named"),
        (["train", "--logdir=", "--reset"], "a path, or left out"),
        (["train", "--logdir=~no_such_user/run"], "names no user"),
        (["eval", "--logdir=nowhere"], "holds no run"),
        (["stop"], "--logdir is needed"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(lab, arguments, message):
    program = lab.run(*arguments, code=2)
    assert message in program.stderr
    assert len(program.stderr.splitlines()) == 1
    assert [path for path in lab.path.iterdir() if "program-" not in path.name] == []


@pytest.mark.parametrize("arguments", [["launch", "--help"], ["train", "--seed=x"], ["k8s", "-h"]])
def test_help_and_flag_errors_import_nothing_heavy(lab, arguments):
    program = lab.start(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert program.wait() == (2 if "--seed=x" in arguments else 0)
    imported = {line.split("|")[-1].strip() for line in program.stderr.splitlines()}
    assert "absl.flags" in imported
    assert not imported & {"tensorflow", "keras", "cv2", "ale_py", "numpy"}


def test_folders_that_are_refused_stay_as_they_are(lab):
    lab.folder.path.mkdir()
    lab.folder.metrics.write_text("another program's")
    assert "would overwrite" in lab.run("train", lab.logdir, "--reset", code=2).stderr
    lab.folder.config_file.write_text('{"another": "program"}')
    assert "not a run's" in lab.run("train", lab.logdir, "--reset", code=2).stderr
    assert lab.folder.metrics.read_text() == "another program's"

    lab.folder.write_config(RunConfig(settings_for("CartPole-v1")))
    lab.folder.record("load")
    assert "Put its checkpoints back" in lab.run("train", lab.logdir, code=2).stderr
    assert lab.folder.try_lock()
    before = listing(lab.path)
    assert "clashes" in lab.run("launch", lab.logdir, "--seed=5", code=2).stderr
    assert "Another run" in lab.run("launch", lab.logdir, "--reset", code=2).stderr
    assert listing(lab.path) == before


def test_a_run_from_start_to_reset(lab):
    flags = ("--env=CartPole-v1", "--workers=2", "--eval_episodes=2", "--eval_max_steps=30")
    extras = ("--histograms", "--eval_every_steps=5000", "--keep_videos=1")
    first = lab.run("train", lab.logdir, *flags, *extras, "--max_steps=30000")
    assert "CartPole-v1 through gymnasium: 2 actions" in first.stderr
    assert "oneDNN" not in first.stderr
    (video,) = lab.folder.videos.iterdir()
    assert str(video) in first.stdout
    assert str(lab.checkpoint().path) in first.stdout
    assert "dense_0/kernel" in lab.folder.model.read_text()
    evals = lab.rows("evals")
    assert evals[-1]["steps"] == lab.checkpoint().progress.steps
    assert all(row["episodes"] == 2 and max(row["lengths"]) <= 30 for row in evals)
    lab.check_books()

    board = EventAccumulator(str(lab.folder.tensorboard)).Reload()
    names = ("policy_loss", "value_loss", "entropy", "gradient_norm", "staleness", "episode_score")
    expected = {f"{group}/{name}" for group in ("train", "worker_1") for name in names}
    expected |= {"run/score", "run/steps_per_second", "worker_0/steps_per_second", "eval/mean"}
    assert expected <= set(board.Tags()["scalars"])
    assert "policy/logits/kernel" in board.Tags()["histograms"]
    assert "observations" in {node.name for node in board.Graph().node}

    status = as_json(lab.run("status", lab.logdir, "--json"))
    assert status["state"] == "finished"
    assert status.items() >= lab.rows("metrics")[-1].items()
    assert sum(t["steps"] for t in status["tasks"] if t["role"] == "worker") <= status["steps"]

    before = listing(lab.path)
    result = as_json(lab.run("eval", lab.logdir, "--episodes=18", "--json"))
    assert result["episodes"] == len(result["scores"]) == 18
    assert result["min"] <= result["median"] <= result["max"] <= 30
    assert result["mean"] == pytest.approx(np.mean(result["scores"]))
    assert listing(lab.path) == before
    assert "Raise that to train on" in lab.run("train", lab.logdir).stderr
    assert "Nothing to stop" in lab.run("stop", lab.logdir).stdout

    mine = [lab.folder.path / "notes.txt", lab.folder.checkpoints / "step-mine.npz"]
    for path in mine:
        path.write_text("mine")
    lab.run("train", lab.logdir, "--reset", *QUICK, "--max_steps=256")
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    assert lab.checkpoint().progress.steps == 256
    assert lab.rows("evals") == list(lab.folder.videos.iterdir()) == []


def test_a_seed_reproduces_a_run_bit_for_bit(lab):
    def train(name):
        flags = ("--env=ALE/Breakout-v5", "--workers=1", "--envs_per_worker=4", "--max_steps=1600")
        quick = ("--input_norm_steps=200", "--eval_every=0")
        lab.run("train", f"--logdir={name}", "--seed=1", *flags, *quick)
        folder = RunFolder(lab.path / name)
        games = [json.loads(line) for line in folder.episodes.read_text().splitlines()]
        tensors = Checkpoints(folder).newest().tensors
        return {k: v.tobytes() for k, v in tensors.items()}, [
            (g["steps"], g["score"]) for g in games
        ]

    weights, games = train("a")
    assert games
    assert train("b") == (weights, games)


def test_ctrl_c_saves_and_the_same_folder_resumes(lab):
    flags = (*PACED, "--input_norm=standardize", "--input_norm_steps=40", "--workers=2")
    program = lab.start("train", lab.logdir, *flags, "--max_steps=1e6", "--checkpoint_every=0")
    lab.trains(2)
    process = psutil.Process(program.process.pid)
    assert process.net_connections("all") == process.children() == []
    program.signal(signal.SIGINT)
    assert program.wait() == 130
    saved = lab.checkpoint()
    assert saved.progress.steps == lab.status()["steps"] > 0
    assert lab.status()["state"] == "interrupted"

    limit = saved.progress.steps + 20
    resumed = lab.run("train", lab.logdir, f"--max_steps={limit}", "--workers=1")
    assert f"max_steps 1000000 -> {limit}" in resumed.stderr
    assert lab.events("change")[0]["changes"]["workers"] == [2, 1]
    last = lab.checkpoint()
    assert last.progress.updates == saved.progress.updates + 1
    assert last.progress.timeline.anchor_progress == saved.progress.steps / 1e6
    count = "slots/policy/adam_updates"
    assert last.tensors[count] == saved.tensors[count] + 1
    mean, square = "constants/input/mean", "slots/policy/0/adam_square/logits/kernel"
    assert (last.tensors[mean] == saved.tensors[mean]).all()
    assert (last.tensors[square] >= 0.998 * saved.tensors[square]).all()
    lab.check_books()


def test_a_truncated_checkpoint_rolls_the_curves_back(lab):
    program = lab.start("train", lab.logdir, *PACED, "--workers=1")
    checkpoints = Checkpoints(lab.folder)
    until(lambda: len(checkpoints.paths()) > 3 and len(lab.rows("metrics")) > 2, "checkpoints")
    program.signal(signal.SIGKILL)
    program.wait()
    good, *bad = checkpoints.paths()[1:]
    for path in bad:
        path.write_bytes(path.read_bytes()[:999])
    resumed = lab.run("train", lab.logdir, f"--max_steps={int(good.stem[5:]) + 100}")
    assert f"{bad[-1]} is damaged, so {good.name} is loaded" in resumed.stderr
    lab.check_books()
    scalars = EventAccumulator(str(lab.folder.tensorboard)).Reload().Scalars("run/updates")
    assert rises([event.step for event in scalars])


def test_an_error_in_one_process_saves_and_names_the_cause(lab):
    program = lab.start("train", lab.logdir, *PACED, "--workers=1", "--checkpoint_every=0")
    lab.trains(1)
    lab.fault.write_text("raise")
    assert program.wait() == 1
    assert "ValueError: the toy's wheel came off" in program.stderr
    assert "Traceback" in (lab.folder.logs / "worker-0.log").read_text()
    assert lab.checkpoint().progress.steps > 0
    assert lab.status()["state"] == "failed"


def test_a_full_disk_costs_no_checkpoint_and_no_training(lab):
    host, disk = lab.host(), lab.path / "disk"
    shell(host, 'mkdir "$1" && mount -t tmpfs -o size=4m tmpfs "$1"', disk)
    seen = f"/proc/{host[1].partition('=')[2]}/root{disk}"
    lab.folder = RunFolder(f"{seen}/run")
    flags = (*PACED, f"--logdir={disk}/run", "--workers=1", "--checkpoint_every=0")
    lab.fault.write_text("chatty")
    flags += ("--env=troubles:Troubled-v0", "--max_seconds=15")
    program = lab.start("launch", *flags, host=host, env={"TMPDIR": str(disk)})
    program.until(lambda: lab.status()["steps"], "training")
    fill = 'while sleep 0.05; do cat /dev/zero >>"$1/junk" 2>/dev/null; done'
    filler = lab.spawn(*host, "sh", "-c", fill, "sh", disk)
    program.says("No space left on device")
    killed = lab.send(signal.SIGKILL, "worker")
    until(lambda: lab.row("worker")["pid"] != killed, "a new worker")
    assert lab.status()["state"] == "running"
    program.says("Waiting for room")
    assert "Crashed" not in program.stderr
    assert lab.checkpoint().progress.steps == 0  # Its only one is never overwritten.
    filler.signal(signal.SIGKILL)
    filler.wait()
    shell(host, 'rm "$1/junk"', disk)
    assert program.wait() == 0
    assert lab.checkpoint().progress.seconds >= 15
    assert lab.rows("metrics")[-1]["steps"] == lab.checkpoint().progress.steps


def test_a_terminal_gets_one_live_display(lab):
    on_terminal = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) >> 8)"
    command = (sys.executable, "-m", "a3c_ps", "train", *PACED, "--workers=1", "--max_seconds=7")
    program = lab.spawn(sys.executable, "-c", on_terminal, *command, env={"TERM": "xterm"})
    assert program.wait() == 0
    assert "workers 1" in program.stdout
    assert "left" in program.stdout
    assert "\x1b[2K" in program.stdout  # It erases its line to redraw it.
