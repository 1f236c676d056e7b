"""Gives a process its threads and GPUs. Call before TensorFlow runs any operation."""

import contextlib
import subprocess
from collections.abc import Collection

import tensorflow as tf

from a3c_ps.errors import UsageError


def use_threads(per_worker: int, workers: int = 1) -> None:
    with contextlib.suppress(RuntimeError):  # It has run already, in a program that calls us.
        tf.config.threading.set_intra_op_parallelism_threads(per_worker)
        tf.config.threading.set_inter_op_parallelism_threads(workers)


def use_gpus(wanted: Collection[int | None], memory_fraction: float = 0) -> dict[int | None, str]:
    """Hides all other GPUs. Returns the device for each wanted number; None is the CPU."""
    numbers = sorted({number for number in wanted if number is not None})
    present = tf.config.list_physical_devices("GPU") if numbers else []
    if numbers and numbers[-1] >= len(present):
        raise UsageError(
            f"--gpus asks for GPU {numbers[-1]}, but TensorFlow finds {len(present)}. "
            "Install the gpu extra and check the driver, or leave --gpus out."
        )
    chosen = [present[number] for number in numbers]
    try:
        tf.config.set_visible_devices(chosen, "GPU")
    except RuntimeError:  # As above: the GPUs stay as that program has them.
        return {None: "/device:CPU:0"} | {n: f"/device:GPU:{n}" for n in numbers}
    for gpu in chosen:
        if memory_fraction:
            limit = tf.config.LogicalDeviceConfiguration(memory_fraction * _gpu_megabytes())
            tf.config.set_logical_device_configuration(gpu, [limit])
        else:
            tf.config.experimental.set_memory_growth(gpu, True)
    devices: dict[int | None, str] = {n: f"/device:GPU:{i}" for i, n in enumerate(numbers)}
    return devices | {None: "/device:CPU:0"}


def _gpu_megabytes() -> int:
    """Of the host's smallest GPU, since the driver and TensorFlow may number them differently."""
    command = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    try:
        return min(map(int, subprocess.check_output(command, timeout=30).split()))
    except (OSError, ValueError, subprocess.SubprocessError):
        raise UsageError(
            "--gpu_memory_fraction needs nvidia-smi to tell the GPU's size. Leave it out, and "
            "memory grows as it is needed."
        ) from None
