"""Steps per second on Pong, as ratios within one run.

    python benchmarks/speed.py a3c | ppo    against Stable-Baselines3, on the nature network
    python benchmarks/speed.py features     what some features cost PPO with its defaults

The peer gets a virtual environment of its own, and the faster of its two ways to step games.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from common import A3C_PS, launched

from a3c_ps.config.ppo import PPOSettings
from a3c_ps.config.settings import EnvKind

HERE = Path(__file__).parent
PEER = ("stable-baselines3==2.9.2", "torch==2.13.0", "ale-py==0.12.1", "opencv-python-headless")
PONG = "--env=PongNoFrameskip-v4"
WORKERS = 2
WARM_UP = 5.0


def peer_options(agent: str) -> dict[str, float]:
    """The same games in all, and the same passes and batches."""
    if agent == "a3c":
        return {"games": 16, "ent_coef": 0.01, "vf_coef": 0.25}
    ppo = PPOSettings(**PPOSettings.preset_values("default", EnvKind.ATARI))
    games = WORKERS * ppo.envs_per_worker
    return {
        "games": games,
        "n_steps": ppo.t_max,
        "n_epochs": ppo.passes,
        "batch_size": ppo.batch_size,
    }


def peer_python() -> Path:
    venv = HERE / ".venv-sb3"
    if not (venv / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/python", "-m", "pip", "install", "--quiet", *PEER], check=True)
        (venv / "installed").touch()
    return venv / "bin/python"


def peer_speed(agent: str, seconds: float, stepping: str) -> float:
    command = [str(peer_python()), str(HERE / "peer_sb3.py"), agent, str(seconds), stepping]
    options = [f"{key}={value}" for key, value in peer_options(agent).items()]
    speed = float(subprocess.check_output([*command, *options]).split()[-1])
    print(f"Stable-Baselines3, {stepping}: {speed:.0f} steps/s")
    return speed


def own_speed(seconds: float, *flags: str) -> float:
    limits = (f"--max_seconds={WARM_UP + seconds + 3}", "--eval_every=0")
    with (
        tempfile.TemporaryDirectory() as scratch,
        launched(Path(scratch, "run"), PONG, f"--workers={WORKERS}", *flags, *limits) as run,
    ):
        run.until(lambda: run.status()["seconds"] >= seconds)
        megabytes = max(run.megabytes().values())
        run.process.wait()
        first, *_, last, _ = [row for row in run.rows("metrics") if row["seconds"] >= WARM_UP]
    speed: float = (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])
    print(f"a3c_ps {' '.join(flags)}: {speed:.0f} steps/s, largest task {megabytes:.0f} MB")
    return speed


def against_peer(agent: str, seconds: float) -> None:
    peer_python()
    dummy = peer_speed(agent, seconds, "dummy")
    own = own_speed(seconds, f"--agent={agent}", "--network=nature")
    print(f"ratio: {own / max(dummy, peer_speed(agent, seconds, 'subprocess')):.2f}")


def against_plain(seconds: float) -> None:
    """The plain run goes first and last, which evens out the machine's drift."""
    with tempfile.TemporaryDirectory() as source:
        brief = ("--agent=ppo", PONG, "--max_steps=1000", "--eval_every=0")
        subprocess.run([*A3C_PS, "train", f"--logdir={source}", *brief], check=True)
        features = ("--pseudo_counts", "--trust_region", f"--columns={source}")
        first, *speeds, last = (
            own_speed(seconds, "--agent=ppo", *flags) for flags in ((), *zip(features), ())
        )
    for flag, speed in zip(features, speeds, strict=True):
        print(f"{flag.partition('=')[0]}: {2 * speed / (first + last):.0%} of plain")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", choices=("a3c", "ppo", "features"))
    parser.add_argument("--seconds", type=float, default=25, help="of timing, for each")
    options = parser.parse_args()
    if options.subject == "features":
        against_plain(options.seconds)
    else:
        against_peer(options.subject, options.seconds)


if __name__ == "__main__":
    main()
