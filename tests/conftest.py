import gc
import os
import warnings
from pathlib import Path

import pytest

from a3c_ps import host

host.prepare_environment()
os.environ.pop("TF_CONFIG", None)
# Tasks find the toy environments as a user's own module would be found.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
)
# TensorFlow's ports run anyone's code, so the whole suite gets a network of its own.
if "PYTEST_XDIST_WORKER" not in os.environ and (problem := host.isolate()):
    warnings.warn(f"The test clusters' ports are open to the network: {problem}", stacklevel=1)

# Tracing makes much garbage, and idle threads spin: either would slow the other test processes.
with host.importing():
    import keras  # noqa: F401

    from a3c_ps import host
host.use_threads(1, 2)
gc.set_threshold(50_000)

pytest.register_assert_rewrite("harness")


@pytest.fixture
def lab(tmp_path):
    from harness import Lab

    lab = Lab(tmp_path)
    yield lab
    lab.close()
