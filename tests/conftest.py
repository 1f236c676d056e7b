"""The suite's processes, its network, and the order of its tests."""

import functools
import gc
import os
import warnings
from pathlib import Path

import pytest

from a3c_ps import host

pytest.register_assert_rewrite("harness", "store_checks")
IS_XDIST_WORKER = "PYTEST_XDIST_WORKER" in os.environ

host.prepare_environment()
if not IS_XDIST_WORKER:  # The workers inherit all this.
    os.environ.pop("TF_CONFIG", None)
    # Tasks find the toy environments as a user's own module would be found.
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(Path(__file__).parent / "support"), os.environ.get("PYTHONPATH")])
    )
    # TensorFlow's ports run anyone's code, so the whole suite gets a network of its own.
    if problem := host.isolate():
        warnings.warn(f"The test clusters' ports are open to the network: {problem}", stacklevel=1)


def pytest_configure(config):
    if not IS_XDIST_WORKER:
        import prefork

        servers = prefork.servers()
        servers.__enter__()
        config.add_cleanup(functools.partial(servers.__exit__, None, None, None))
    if IS_XDIST_WORKER or not config.getoption("numprocesses", None):  # It will run tests.
        with host.importing():
            import keras  # noqa: F401
        # Tracing makes much garbage, and idle threads spin: either would slow the other processes.
        host.use_threads(1, 2)
        gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    """Starts the long tests first, so that the short ones fill the gaps at the end."""
    items.sort(key=lambda item: [not item.get_closest_marker(n) for n in ("cluster", "learns")])


@pytest.fixture
def lab(tmp_path, request):
    from harness import Lab

    lab = Lab(tmp_path, may_start_cluster=bool(request.node.get_closest_marker("cluster")))
    yield lab
    lab.close()


@pytest.fixture(scope="session")
def pong(tmp_path_factory):
    """The folder of a run that has made one update."""
    from inprocess import Solo, saved

    solo = Solo(
        "pong", 16, envs_per_worker=2, t_max=8, input_norm_steps=8, eval_max_steps=30
    ).train()
    return saved(solo, tmp_path_factory.mktemp("runs") / "pong")
