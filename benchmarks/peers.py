"""Times other trainers on Pong. Each gets a virtual environment of its own, at first use."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PACKAGES = {
    "sb3": ("stable-baselines3==2.9.2", "ale-py==0.12.1", "opencv-python-headless"),
    "sf": ("sample-factory==2.1.1", "ale-py==0.9.1"),
}
TORCH = "torch==2.13.0"


def python_of(peer: str) -> Path:
    venv = HERE / f".venv-{peer}"
    if not (venv / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        pip = [venv / "bin/python", "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, TORCH, *PACKAGES[peer]], check=True)
        (venv / "installed").touch()
    return venv / "bin/python"


def stable_baselines(agent: str, seconds: float, **options: float) -> float:
    """With the faster of its two ways to step games. `options` go to `peer_sb3.py`."""
    pairs = [f"{key}={value}" for key, value in options.items()]
    return max(_speed("sb3", agent, seconds, way, *pairs) for way in ("dummy", "subprocess"))


def sample_factory(seconds: float, games: int) -> float:
    return _speed("sf", seconds, games)


def _speed(peer: str, *arguments: object) -> float:
    command = [python_of(peer), HERE / f"peer_{peer}.py", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    speed = float(done.stdout.split()[-1])
    print(f"{peer} {' '.join(map(str, arguments))}: {speed:.0f} steps/s", file=sys.stderr)
    return speed
