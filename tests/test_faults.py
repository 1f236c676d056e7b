"""The faults that only real processes, signals and terminals can show.

test_simulation.py tries the recovery code under far more schedules.
"""

import contextlib
import json
import os
import pty
import signal
import subprocess
import time

import gymnasium
import numpy as np
import psutil
import pytest
import toys
from harness import A3C_PS, DIGITS, PACED, until
from inprocess import Solo, saved

import a3c_ps
from a3c_ps.rundir.checkpoints import read_checkpoint
from a3c_ps.rundir.folder import RunFolder

TROUBLED = "--env=troubles:Troubled-v0"
SMALL = ("--env=toys:Paced-v0", "--envs_per_worker=4", "--t_max=5", "--input_norm=scale")
DQN = ("--agent=dqn", *SMALL, "--warm_up=40", "--replay_size=1000")
SPIRAL = ("--agent=spiral", f"--dataset={DIGITS}", "--envs_per_worker=4", "--policy_batch_size=4")
AGENTS = {  # A3C's turn is in test_launch.py.
    "ppo": ("--agent=ppo", *SMALL, "--trust_region"),
    "progressive": (*SMALL, "--columns=source"),
    "dqn": DQN,
    "ensemble": (*DQN, "--mode=ensemble"),
    "spiral": (*SPIRAL, "--loss=l2", "--workers=2"),
}


@pytest.mark.parametrize("agent", AGENTS)
def test_each_agent_outlives_its_chief_and_its_ps(lab, agent):
    if agent == "progressive":
        saved(
            Solo("toys:Paced-v0", 1, input_norm="scale", envs_per_worker=1).train(),
            lab.path / "source",
        )
    flags = ("--workers=1", "--max_steps=0", "--eval_every=0", "--checkpoint_every=1")
    program = lab.start("launch", lab.logdir, *flags, *AGENTS[agent])

    def saves_beyond(updates):
        program.until(lambda: (new := lab.checkpoint()) and new.progress.updates > updates, "saves")
        return lab.checkpoint().progress.updates

    saves_beyond(0)
    counted = until(lambda: lab.status()["updates"], "a status")
    lab.send(signal.SIGKILL, "chief")
    (failover,) = until(lambda: lab.events("adopt"), "the next chief")
    assert failover["updates"] >= counted
    kept = saves_beyond(failover["updates"])
    lab.send(signal.SIGKILL, "ps")
    (restore,) = until(lambda: lab.events("load")[1:], "the restore")
    assert restore["updates"] >= kept
    saves_beyond(restore["updates"])
    lab.stop(program)


def test_diverged_weights_replace_nothing_and_the_run_resumes_from_before(lab):
    program = lab.start("train", lab.logdir, *PACED, "--workers=1", "--checkpoint_every=1")
    until(lambda: (last := lab.checkpoint()) and (last.progress.score or 0) > 9, "a good save")
    lab.folder.live_flags.write_text("--learning_rate=1e30\n")
    assert program.wait() == 1
    assert "the weights have diverged" in lab.status()["reason"]
    for path in lab.folder.checkpoints.iterdir():
        tensors = read_checkpoint(path).tensors
        assert max(abs(tensors[name]).max() for name in tensors if "weights/" in name) < 100
    limit = lab.checkpoint().progress.steps + 400
    flags = a3c_ps.Settings(learning_rate=1e-4, max_steps=limit)
    assert a3c_ps.train(flags, lab.folder.path).score > 8.5


class Jackpot(toys.Match):
    """Pays 1e25, once."""

    steps = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        return observation, 1e25 if self.steps == 15 else reward, *rest


gymnasium.register("Jackpot-v0", Jackpot)


@pytest.mark.parametrize("agent", ["a3c", "ppo", "dqn"])
def test_one_huge_reward_does_not_end_the_run(tmp_path, agent):
    flags = {"workers": 1, "envs_per_worker": 2, "max_steps": 600, "eval_every": 0}
    flags |= {"input_norm": "scale"} | ({"warm_up": 20} if agent == "dqn" else {})
    assert a3c_ps.train(a3c_ps.Settings(agent, "Jackpot-v0", **flags), tmp_path).steps >= 600
    for line in (tmp_path / "metrics.jsonl").read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)


def test_a_moved_run_and_a_new_one_under_its_old_name_keep_apart(lab):
    first, old = lab.launch(workers=1), lab.folder.path
    lab.folder = RunFolder(old.rename(lab.path / "moved"))
    lab.logdir = f"--logdir={lab.folder.path}"
    flags = a3c_ps.Settings(env="CartPole-v1", workers=1, max_steps=1, eval_every=0)
    a3c_ps.train(flags.replace(input_norm="scale"), old)
    before = {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}
    lab.send(signal.SIGKILL, "ps")
    until(lambda: lab.events("load")[1:], "a restore from the moved folder")
    lab.trains(1)
    lab.stop(first)
    assert before == {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}


def test_kills_in_the_last_evaluation_leave_a_finished_and_evaluated_run(lab):
    lab.fault.write_text("hold the video")
    flags = (TROUBLED, "--workers=1", "--max_steps=100", "--eval_every=999", "--eval_episodes=2")
    program = lab.start("launch", lab.logdir, *PACED, *flags)
    until(lambda: list(lab.folder.videos.glob("*.partial.webm")), "the last evaluation")
    for process in lab.processes():
        with contextlib.suppress(psutil.NoSuchProcess):  # A ps leaves soon after the end.
            if process.name() in ("a3c-chief-0", "a3c-ps-0"):
                process.kill()
    lab.fault.unlink()
    assert program.wait() == 0
    assert lab.status()["state"] == "finished"
    assert [row["steps"] for row in lab.rows("evals")] == [100]
    assert [path.name for path in lab.folder.videos.iterdir()] == ["step-000000000100.webm"]


def test_a_run_needs_no_reader_and_its_folder_no_utf8_name(lab):
    lab.folder = RunFolder(lab.path / os.fsdecode(b"caf\xe9"))
    flags = (*PACED, TROUBLED, "--workers=1", "--max_steps=400", "--eval_every=999")
    script = 'set -o pipefail; "$@" 2>&1 | head -c 1'
    command = (*A3C_PS, "launch", f"--logdir={lab.folder.path}", *flags, "--eval_episodes=1")
    assert lab.spawn("bash", "-c", script, "bash", *command).wait() == 0
    assert lab.checkpoint().progress.steps == 400
    assert list(lab.folder.videos.iterdir())


def test_closing_the_terminal_saves(lab):
    ours, theirs = pty.openpty()
    command = ("setsid", "--ctty", *A3C_PS, "train", lab.logdir, *PACED, "--checkpoint_every=0")
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen([*command, "--workers=1"], env=lab.environment(), **streams)
    os.close(theirs)
    lab.trains(1)
    os.close(ours)
    assert process.wait(120) == 143
    assert (lab.status()["state"], lab.status()["reason"]) == ("interrupted", "SIGHUP")
    assert lab.checkpoint().progress.steps == lab.status()["steps"] > 0


def test_a_suspended_cluster_carries_on_and_the_pause_is_not_training_time(lab):
    program = lab.launch("--stall_timeout=15", "--wait_timeout=25", workers=1)
    started_at, before = time.monotonic(), lab.status()
    processes = lab.processes()
    for process in processes:
        process.suspend()
    time.sleep(30)
    for process in processes:
        process.resume()
    until(lambda: lab.status()["steps"] > before["steps"] + 200, "training")
    assert lab.status()["seconds"] - before["seconds"] < time.monotonic() - started_at - 24
    assert [row["pid"] for row in lab.status()["tasks"]] == [row["pid"] for row in before["tasks"]]
    lab.stop(program)


def test_rollouts_slower_than_the_stall_timeout_train_at_their_true_speed(lab):
    lab.fault.write_text("slow")  # A rollout takes 8 * 5 * 0.5 = 20 s.
    flags = (TROUBLED, "--workers=1", "--envs_per_worker=8", "--max_steps=40", "--stall_timeout=15")
    program = lab.run("launch", lab.logdir, *PACED, *flags)
    assert "Frozen" not in program.stderr and "is down" not in program.stderr
    assert lab.checkpoint().progress.updates == 1
    assert max(row["steps_per_second"] for row in lab.rows("metrics")) == pytest.approx(2, rel=0.2)


def test_random_play_on_a_slow_environment_ends_early(caplog):
    Solo("toys:Paced-v0", input_norm_steps=10**6, random_play_seconds=0.01)
    assert "Random play ends after 100 of 1000000 steps" in caplog.text


def test_a_hung_first_rollout_and_a_hung_evaluation_are_replaced(lab):
    lab.fault.write_text("hang once")
    flags = (TROUBLED, "--stall_timeout=12", "--eval_every=1", "--eval_episodes=1")
    program = lab.launch(*flags, workers=1)
    assert "worker-0: Frozen for 12 s (--stall_timeout) in a step of the env" in program.stderr
    program.says("An evaluation has hung for 12 s")
    until(lambda: lab.rows("evals"), "the evaluation in its place")
    lab.stop(program)


def test_the_last_evaluation_is_short_and_reports_unfinished_episodes_as_capped(tmp_path):
    gymnasium.register("Unending-v0", toys.Forever)
    flags = {"workers": 1, "max_steps": 1, "input_norm": "scale", "eval_max_steps": 10**9}
    a3c_ps.train(a3c_ps.Settings(env="Unending-v0", last_eval_seconds=3, **flags), tmp_path)
    row = json.loads((tmp_path / "evals.jsonl").read_text())
    assert row["capped"] == row["episodes"] > 0
    np.testing.assert_array_equal(row["scores"], row["lengths"])
