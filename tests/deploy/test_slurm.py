"""The sbatch script, run by bash. benchmarks/slurm.sh runs it under a real Slurm."""

import os
import signal
import sys

import pytest
from harness import PACED

# Stand-ins for the two of Slurm's programs that the script calls.
SRUN = 'while [[ $1 == --* ]]; do shift; done; SLURM_PROCID=0 exec "$@"'
SCONTROL = 'echo "$@" >scontrol.txt'


def test_the_script_asks_for_what_the_run_needs(lab):
    script = lab.run("slurm", "--workers=16", "--time_limit=2:00:00", "--gpus=0,1").stdout
    assert script.startswith("#!/bin/bash\n#SBATCH --job-name=a3c-pongnoframeskip-v4-s0\n")
    for option in ("nodes=1", "cpus-per-task=18", "gpus-per-node=2", "time=2:00:00", "requeue"):
        assert f"#SBATCH --{option}\n" in script
    assert "a range" in lab.run("slurm", "--nodes=1\nreboot", code=2).stderr


@pytest.mark.cluster
@pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")
def test_the_job_saves_before_its_time_limit_and_a_requeue_does_not_reset(lab):
    logdir = lab.path / "a $(touch b) 'run'"
    lab.folder, lab.logdir = type(lab.folder)(logdir), f"--logdir={logdir}"
    for name, text in (("srun", SRUN), ("scontrol", SCONTROL)):
        (lab.path / name).write_text(f"#!/bin/bash\n{text}\n")
        (lab.path / name).chmod(0o755)
    env = {"PATH": f"{lab.path}:{os.environ['PATH']}", "SLURM_JOB_ID": str(os.getpid())}

    def start(*flags, **more):
        script = lab.run("slurm", *PACED, lab.logdir, "--workers=1", "--reset", *flags).stdout
        return lab.spawn("bash", "-c", script, env=env | more)

    job = start("--nodes=1-2", HOSTNAME="localhost")
    lab.trains(1)
    job.process.send_signal(signal.SIGUSR1)
    assert job.wait() == 143
    assert (lab.path / "scontrol.txt").read_text() == f"requeue {os.getpid()}\n"
    steps = lab.checkpoint().progress.steps
    job = start("--max_steps=1", SLURM_RESTART_COUNT="1")
    assert job.wait() == 0
    assert lab.checkpoint().progress.steps == steps > 0
    assert not (lab.path / "b").exists()
