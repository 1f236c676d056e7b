"""A cluster on one host, and what it survives. Real processes, real gRPC."""

import contextlib
import os
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
from harness import ROOT, as_json, until

from a3c_ps.rundir.folder import RunFolder

PROXIES = dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), "http://127.0.0.1:9")


def test_a_cluster_learns_ends_itself_and_resumes_in_any_shape(lab):
    flags = ("--env=toys:Match-v0", "--discount=0.5", "--workers=2", "--ps=2")
    program = lab.spawn(
        ROOT / "run_cluster.sh",
        *(lab.logdir, *flags, "--target_score=9.5"),
        env=PROXIES | {"no_proxy": "", "PATH": os.pathsep.join([lab.bin, os.environ["PATH"]])},
    )
    assert program.wait() == 0, program.stderr
    assert lab.processes() == []
    assert "Finished (target_score)" in program.stdout
    assert "cuda" not in program.stderr.lower()
    assert lab.rows("evals")[-1]["mean"] > 7
    assert len({task["pid"] for task in lab.status()["tasks"]}) >= 4
    logs = {path.stem for path in lab.folder.logs.iterdir()}
    assert logs == {"chief-0", "ps-0", "ps-1", "worker-0", "worker-1"}

    for command, shape in (("train", ["--workers=2"]), ("launch", ["--workers=1", "--ps=3"])):
        before = lab.checkpoint().progress
        limits = ("--target_score=99", f"--max_steps={before.steps + 2000}", "--eval_every=0")
        lab.run(command, lab.logdir, *shape, *limits)
        assert np.mean([row["score"] for row in lab.rows("episodes")[before.episodes :]]) > 8
        assert lab.events("load")[-1]["updates"] == before.updates
    lab.check_books()


def test_a_killed_or_frozen_worker_holds_nobody_up(lab):
    cores = sorted(os.sched_getaffinity(0))[:2]
    program = lab.launch("--stall_timeout=20", host=("taskset", "-c", ",".join(map(str, cores))))

    def comes_back(index, old):
        until(lambda: lab.row("worker", index)["pid"] != old, "a new process")
        steps = lab.row("worker", index)["steps"]
        until(lambda: lab.row("worker", index)["steps"] > steps, "its contribution")

    comes_back(0, lab.send(signal.SIGKILL, "worker", 0))
    other = lab.row("worker", 0)["pid"]
    assert [psutil.Process(lab.row("worker", i)["pid"]).cpu_affinity() for i in range(2)] == [
        cores[:1],
        cores[-1:],
    ]
    frozen = lab.send(signal.SIGSTOP, "worker", 1)
    until(lambda: not lab.row("worker", 1)["alive"], "the worker to be shown as down")
    lab.trains(1)
    comes_back(1, frozen)  # Frozen for good, it is replaced.
    assert lab.row("worker", 0)["pid"] == other

    lab.send(signal.SIGSTOP, "worker", 0)
    lab.stop(program)
    assert all(row["steps_per_second"] > 0 for row in lab.rows("metrics") if row["workers"] == 1)
    assert len(lab.events("load")) == 1
    assert lab.processes() == []


def test_a_new_chief_takes_up_the_live_state_and_does_not_reset(lab):
    program = lab.launch("--reset", "--checkpoint_every=0")
    workers = [lab.row("worker", index)["pid"] for index in range(2)]
    old = lab.send(signal.SIGSTOP, "chief")
    before = lab.status()["updates"]
    time.sleep(4)  # The workers go on without it.
    lab.send(signal.SIGKILL, "chief")
    until(lambda: lab.row("chief")["pid"] != old, "a new chief")
    lab.trains(2)
    assert lab.events("adopt")[0]["updates"] > before
    assert [lab.row("worker", index)["pid"] for index in range(2)] == workers
    lab.stop(program)
    assert len(lab.events("load")) == 1
    last = lab.checkpoint()
    # The optimizer counts for itself. A push in flight may be in one count and not the other.
    assert last.tensors["slots/policy/adam_updates"] == pytest.approx(last.progress.updates, abs=2)
    assert last.progress.steps == 20 * last.progress.updates


def test_killed_ps_tasks_come_back_from_the_newest_checkpoint(lab):
    program = lab.launch("--ps=2")
    until(lambda: lab.checkpoint().progress.steps, "a checkpoint")
    for loads, victims in enumerate([[("ps", 1)], None], start=2):
        before = {(task["role"], task["index"]): task["pid"] for task in lab.status()["tasks"]}
        saved = lab.checkpoint().progress.steps
        pids = {before[victim] for victim in victims or before}
        for process in [process for process in lab.processes() if process.pid in pids]:
            with contextlib.suppress(psutil.NoSuchProcess):  # It has noticed, and left.
                process.kill()
        until(lambda n=loads: len(lab.events("load")) == n, "the restore")
        until(lambda old=before: lab.row("chief")["pid"] != old["chief", 0], "a new chief")
        lab.trains(2)
        assert lab.events("load")[-1]["steps"] >= saved
        # The ps that survived was replaced too, so no old shard is left.
        assert all(lab.row("ps", index)["pid"] != before["ps", index] for index in range(2))
    lab.stop(program)


def test_a_terminated_or_bloated_ps_is_saved_first_and_a_frozen_one_replaced(lab):
    program = lab.launch("--checkpoint_every=0", "--renew_ps_after=2", "--stall_timeout=15")

    def renewed(old_ps):
        until(lambda: lab.row("ps")["pid"] != old_ps, "a new ps")
        lab.trains(2)

    renewed(lab.send(signal.SIGTERM, "ps"))
    ps = lab.row("ps")["pid"]
    for index in range(2):
        lab.send(signal.SIGKILL, "worker", index)
    renewed(ps)
    renewals, loads = lab.events("renew"), lab.events("load")
    assert any("terminated" in row["reason"] for row in renewals)
    assert any("lost clients" in row["reason"] for row in renewals)
    assert [row["updates"] for row in loads[:3]] == [0] + [row["updates"] for row in renewals[:2]]
    assert 0 < loads[1]["updates"] < loads[2]["updates"]

    renewed(lab.send(signal.SIGSTOP, "ps"))
    lab.stop(program)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise", "ValueError: the toy's wheel came off"),
        ("nan observation", "toys:Paced-v0 gave an observation with NaN"),
        ("abort", "Crashed (Aborted)"),
    ],
)
def test_a_crash_loop_ends_the_run_and_tells_why(lab, fault, cause):
    program = lab.launch("--checkpoint_every=0", workers=1)
    lab.fault.write_text(fault)
    assert program.wait() == 1
    assert cause in program.stderr
    assert lab.processes() == []
    status = as_json(lab.run("status", lab.logdir, "--json", code=1))
    assert status["state"] == "failed"
    assert cause in status["reason"]
    saved = lab.checkpoint()
    assert saved.progress.steps > 0
    assert all(np.isfinite(tensor).all() for tensor in saved.tensors.values())


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_and_leaves_nothing(lab, number, code):
    program = lab.launch("--checkpoint_every=0", workers=1)
    steps = lab.status()["steps"]
    if number == signal.SIGTERM:  # Between two lives of the chief, the next one has to save.
        lab.send(signal.SIGKILL, "chief")
        program.says("chief-0: Was killed")
    program.signal(number)
    assert program.wait() == code
    assert lab.processes() == []
    assert lab.checkpoint().progress.steps >= steps > 0
    assert lab.status()["state"] == "interrupted"
    lab.check_books()


def test_crashes_that_pass_are_survived(lab):
    """An environment that cannot be created for a moment is no wrong setting."""
    program = lab.launch("--max_crashes=99", workers=1)
    lab.fault.write_text("busy")
    old = lab.send(signal.SIGKILL, "worker")
    program.says("cannot be created. OSError: the simulator is busy")
    lab.fault.unlink()
    until(lambda: lab.row("worker")["pid"] != old and lab.row("worker")["alive"], "its return")
    lab.trains(1)
    lab.stop(program)


def test_the_launcher_is_light_private_and_takes_its_tasks_with_it(lab):
    lab.fault.write_text("child")  # Its environments start processes of their own.
    program = lab.launch("--env=troubles:Troubled-v0", workers=1)
    launcher = psutil.Process(program.process.pid)
    assert not any("tensorflow" in region.path for region in launcher.memory_maps())
    assert psutil.Process(lab.row("worker")["pid"]).children()
    if subprocess.run(["unshare", "--net", "--map-root-user", "true"], check=False).returncode:
        assert "open to the network" in program.stderr
    else:
        spaces = {os.readlink(f"/proc/{process.pid}/ns/net") for process in lab.processes()}
        assert len(spaces) == 1
        assert os.readlink("/proc/self/ns/net") not in spaces
    lab.send(signal.SIGSTOP, "ps")  # Even with the others blocked on it.
    program.signal(signal.SIGKILL)
    until(lambda: not lab.processes(), "every task to die")
    until(lambda: not lab.folder.is_locked(), "the lock to die with them")


def test_two_clusters_share_a_network_and_are_warned(lab):
    first = lab.launch("--noisolate", workers=1)
    first_folder, first_logdir = lab.folder, lab.logdir
    lab.folder, lab.logdir = RunFolder(lab.path / "other"), "--logdir=other"
    second = lab.launch("--noisolate", workers=1)
    assert "Anyone who can reach them can run code" in second.stderr
    lab.stop(second)
    lab.folder, lab.logdir = first_folder, first_logdir
    lab.trains(1)
    lab.stop(first)
