"""The `check_gpu` command, and the probe that tries the GPUs before a run starts.

Both keep TensorFlow out of the calling process. Run as a module, this is the probe.
"""

import dataclasses
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence

from a3c_ps import host
from a3c_ps.cli import flags
from a3c_ps.cli.terminal import print_result
from a3c_ps.config import syntax
from a3c_ps.config.fields import Checked, setting
from a3c_ps.config.options import HostOptions
from a3c_ps.errors import Exit, RunError, UsageError, describe
from a3c_ps.rundir import status
from a3c_ps.rundir.folder import RunFolder

_USAGE = """usage: a3c-ps check_gpu [--gpu=N] [train flags]

Runs a convolution on a GPU, trains briefly on it and on the CPU, and prints both speeds. It trains
PPO with the nature network on Pong, unless other flags of `train` say otherwise.
"""
_TRAINING = ("--agent=ppo", "--env=pong", "--network=nature", "--workers=1", "--eval_every=0")
_LOG_LINES = 4  # Of TensorFlow's own, in a message.


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckOptions(Checked):
    """The check."""

    gpu: int = setting(0, "The GPU to try.", minimum=0, maximum=4096)
    seconds: float = setting(20.0, "The training time on each device.", above=0)


def check_gpu_usage(arguments: Sequence[str]) -> str:
    return flags.help_text(_USAGE, CheckOptions)


def run_check_gpu(arguments: Sequence[str]) -> int:
    given = flags.parse(arguments, CheckOptions, known_only=True)
    options = given.build(CheckOptions)
    check_gpus(HostOptions(gpus=str(options.gpu)))
    print_result(f"GPU {options.gpu} computes a convolution as the CPU does.")
    training = [*_TRAINING, f"--max_seconds={options.seconds}", *given.words]
    on_gpu, on_cpu = (training_speed([*training, f"--gpus={gpus}"]) for gpus in (options.gpu, ""))
    print_result(
        f"Training: {on_gpu:,.0f} steps/s on GPU {options.gpu} and {on_cpu:,.0f} on the CPU, "
        f"which is {on_gpu / on_cpu:.1f} times the CPU's speed."
    )
    return Exit.FINISHED


def training_speed(arguments: Sequence[str]) -> float:
    """Trains in a temporary folder, and returns the last steps per second."""
    with tempfile.TemporaryDirectory() as logdir:
        command = [sys.executable, "-P", "-m", "a3c_ps", "train", *arguments, f"--logdir={logdir}"]
        code = subprocess.run(command, check=False).returncode
        row = status.read_status(RunFolder(logdir))["metrics"]
    if code or not row["updates"]:
        kind = UsageError if code == Exit.USAGE else RunError
        raise kind("The training failed, or --seconds was too short for an update.")
    return float(row["steps_per_second"])


def check_gpus(options: HostOptions) -> None:
    """Raises UsageError, with TensorFlow's reason, unless each GPU can run a convolution."""
    if not (numbers := syntax.whole_numbers(options.gpus)):
        return
    arguments = map(str, (options.gpu_memory_fraction, *numbers))
    probe = subprocess.run(
        [sys.executable, "-P", "-m", __name__, *arguments],
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"},
        check=False,
    )
    if probe.returncode:
        lines = [line.split("] ")[-1] for line in probe.stderr.splitlines()]
        said = [line for line in lines if "cu" in line.lower() and "oneDNN" not in line]
        reason = "".join(
            f"\nTensorFlow: {line}" for line in list(dict.fromkeys(said))[-_LOG_LINES:]
        )
        raise UsageError((probe.stdout.strip() or "TensorFlow crashed on the GPU.") + reason)


def try_convolution(device: str) -> None:
    """Raises UsageError unless the device gives the CPU's gradient of a convolution."""
    import numpy as np
    import tensorflow as tf

    def gradient(place: str) -> np.ndarray:
        with tf.device(place), tf.GradientTape() as tape:
            images, kernel = tf.constant(values[0]), tf.Variable(values[1])
            loss = tf.reduce_mean(tf.nn.conv2d(images, kernel, 2, "VALID") ** 2)
            return np.asarray(tape.gradient(loss, kernel))

    values = [
        np.random.default_rng(0).random(s, np.float32) for s in ((8, 42, 42, 4), (4, 4, 4, 16))
    ]
    try:
        found = gradient(device)
    except (tf.errors.OpError, RuntimeError) as error:
        raise UsageError(
            f"{device} cannot run a convolution. {describe(error)} Note that cuDNN 9.11 and later "
            'do not support the V100, P100 or GTX 10xx: pip install "nvidia-cudnn-cu12<9.11".'
        ) from None
    if not np.allclose(found, gradient("/device:CPU:0"), rtol=0.02):  # TF32 has 10 bits.
        raise UsageError(f"{device} gives another result than the CPU for a convolution.")


def _probe(numbers: Sequence[int], memory_fraction: float) -> None:
    import tensorflow as tf

    devices = host.use_gpus(numbers, memory_fraction)
    tf.config.set_soft_device_placement(False)  # Or it would fall back to the CPU in silence.
    for number in numbers:
        try_convolution(devices[number])


if __name__ == "__main__":
    try:
        _probe([int(number) for number in sys.argv[2:]], float(sys.argv[1]))
    except UsageError as problem:
        print(problem)
        sys.exit(Exit.USAGE)
