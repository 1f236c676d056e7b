"""Steps per second against Stable-Baselines3's A2C, on Pong with the nature network.

    python benchmarks/speed.py

The peer gets a virtual environment of its own, and the faster of its two ways to step games.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from common import launched

HERE = Path(__file__).parent
PEER = ("stable-baselines3==2.9.2", "torch==2.13.0", "ale-py==0.12.1", "opencv-python-headless")
WARM_UP = 5.0


def peer_python() -> Path:
    venv = HERE / ".venv-sb3"
    if not (venv / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/python", "-m", "pip", "install", "--quiet", *PEER], check=True)
        (venv / "installed").touch()
    return venv / "bin/python"


def peer_speed(seconds: float, stepping: str) -> float:
    command = [str(peer_python()), str(HERE / "peer_a2c.py"), str(seconds), stepping]
    return float(subprocess.check_output(command).split()[-1])


def own_speed(seconds: float) -> tuple[float, float]:
    """Steps per second, and the largest task's megabytes."""
    flags = ("--env=PongNoFrameskip-v4", "--network=nature", "--ps=1", "--workers=2")
    limits = (f"--max_seconds={WARM_UP + seconds + 3}", "--eval_every=0")
    with (
        tempfile.TemporaryDirectory() as scratch,
        launched(Path(scratch, "run"), *flags, *limits) as run,
    ):
        run.until(lambda: run.status()["seconds"] >= seconds)
        megabytes = max(run.megabytes().values())
        run.process.wait()
        first, *_, last, _ = [row for row in run.rows("metrics") if row["seconds"] >= WARM_UP]
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"]), megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=25, help="of timing, for each")
    seconds = parser.parse_args().seconds
    peer_python()
    dummy = peer_speed(seconds, "dummy")
    own, megabytes = own_speed(seconds)
    subprocesses = peer_speed(seconds, "subprocess")
    print(f"Stable-Baselines3 A2C: {dummy:.0f} steps/s in one process, {subprocesses:.0f} in many")
    print(f"a3c_ps, 1 ps and 2 workers: {own:.0f} steps/s, largest task {megabytes:.0f} MB")
    print(f"ratio: {own / max(dummy, subprocesses):.2f}")


if __name__ == "__main__":
    main()
