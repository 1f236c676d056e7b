"""Finds a missing GPU before anything starts, without loading TensorFlow in this process."""

import subprocess
import sys

from a3c_ps.config import syntax
from a3c_ps.config.options import HostOptions
from a3c_ps.errors import UsageError

_PROBE = """
import sys
from a3c_ps.errors import UsageError
from a3c_ps.roles.devices import use_gpus
try:
    use_gpus([int(number) for number in sys.argv[2:]], float(sys.argv[1]))
except UsageError as error:
    print(error)
"""


def check_gpus(options: HostOptions) -> None:
    numbers = [str(number) for number in syntax.whole_numbers(options.gpus)]
    if numbers:
        command = [sys.executable, "-P", "-c", _PROBE, str(options.gpu_memory_fraction), *numbers]
        if problem := subprocess.run(command, capture_output=True, text=True, check=False).stdout:
            raise UsageError(problem.strip())
