"""The store against NumPy, in one process and on real ps tasks."""

import dataclasses
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
from harness import until

from a3c_ps.config.settings import OptimizerSettings
from a3c_ps.errors import ReplacedError, RunError
from a3c_ps.ps.backends import LocalBackend
from a3c_ps.ps.control import Control, Phase
from a3c_ps.ps.layout import Group, Layout
from a3c_ps.ps.store import Store
from a3c_ps.ps.topology import why_unreachable
from a3c_ps.tf_compat import why_closed

SHAPES = {"kernel": (2, 3), "bias": (5,)}
RATE = 0.1


def reference(settings, weights, pushes):
    weights = weights.astype(float)
    channels, epsilon = pushes.shape[1], settings.optimizer_epsilon
    mean = np.zeros((channels, weights.size))
    square = mean + (settings.optimizer == "rmsprop")
    for count, push in enumerate(pushes, start=1):
        for i, gradient in enumerate(push):
            if settings.optimizer == "adam":
                mean[i] = 0.9 * mean[i] + 0.1 * gradient
                square[i] = 0.999 * square[i] + 0.001 * gradient**2
                rate = RATE * np.sqrt(1 - 0.999**count) / (1 - 0.9**count)
                weights -= rate * mean[i] / (np.sqrt(square[i]) + epsilon)
            elif settings.optimizer == "rmsprop":
                square[i] = 0.99 * square[i] + 0.01 * gradient**2
                mean[i] = 0.5 * mean[i] + RATE * gradient / np.sqrt(square[i] + epsilon)
                weights -= mean[i]
            else:
                weights -= RATE * gradient
    return weights


def filled(control, name, optimizer, gradients=1, **more):
    settings = OptimizerSettings(optimizer=optimizer, rmsprop_momentum=0.5, **more)
    group = Group(SHAPES, settings, gradients)
    store = Store(control, Layout({name: group}, constants={"mean": (2,)}))
    weights = np.linspace(-1, 1, group.size, dtype=np.float32)
    constants = {"constants/mean": np.array([1, 2], np.float32)}
    store.write(group.unflatten(weights, f"weights/{name}/") | constants)
    control.mark(Phase.READY, 1)
    return store, group, weights


def check_updates(backend):
    """Half of the pushes go to `home`; the rest go on from its checkpoint in this process."""
    control = Control(backend, "worker-0")
    for optimizer in ("adam", "rmsprop", "sgd"):
        for gradients in (1, 2):
            name = f"{optimizer}{gradients}"
            store, group, first = filled(control, name, optimizer, gradients)
            pushes = np.random.default_rng(0).normal(size=(6, gradients, 11)).astype(np.float32)
            for push in pushes[:3]:
                weights, _ = store.groups[name].push(push, RATE, 5, "")
            np.testing.assert_allclose(weights, reference(group.optimizer, first, pushes[:3]), 1e-4)
            np.testing.assert_array_equal(weights, store.groups[name].pull())

            moved, _, _ = filled(Control(LocalBackend(), "worker-0"), name, optimizer, gradients)
            moved.write(store.read())
            for push in pushes[3:]:
                weights, _ = moved.groups[name].push(push, RATE, 5, "")
            np.testing.assert_allclose(weights, reference(group.optimizer, first, pushes), 1e-4)
    reply = control.report()
    assert (reply.updates, reply.steps) == (18, 90)


def check_half_wire(backend):
    """Only the travelling copies are rounded: steps too small for 16 bits add up on the ps."""
    store, _, expected = filled(Control(backend, "worker-0"), "half", "sgd", half_wire=True)
    for gradient, arrives_as, rate in ((1.001, 1, 1e-4), (2**-40, 2**-40, 2**30)):
        weights, _ = store.groups["half"].push(np.full((1, 11), gradient, np.float32), rate, 5, "")
        expected = expected - np.float32(rate * arrives_as)
        np.testing.assert_array_equal(store.groups["half"].pull(), expected)
        np.testing.assert_array_equal(weights, expected.astype(np.float16))


def check_remote(addresses):
    """Runs in a process of its own, since connecting changes a process for good."""
    import tensorflow as tf

    from a3c_ps.ps.backends import RemoteBackend

    tf.config.threading.set_intra_op_parallelism_threads(400)  # More than it would choose.
    until(lambda: not any(map(why_closed, addresses)), "the ps tasks")
    backend = RemoteBackend(addresses)
    while not Control(backend, "worker-0").has_started():
        pass
    check_updates(backend)
    check_half_wire(backend)
    assert psutil.Process().num_threads() > 400
    assert Store(Control(backend, "worker-0"), Layout({})).read() == {}
    for shard in (1, 0, 0, 1):  # Placement goes by name, whatever the order of creation.
        variable = backend.variable(shard, f"probe{len(backend._variables)}", (), "float32")
        assert variable.device.startswith(f"/job:ps/replica:0/task:{shard}/")
        assert type(variable._distribute_strategy).__name__ == "ParameterServerStrategyV2"


def test_updates_in_one_process_equal_numpy():
    check_updates(LocalBackend())


def test_updates_on_two_real_ps_tasks_equal_numpy(lab):
    hosts = lab.ps_hosts(2)
    for index in range(2):
        lab.task("ps", index, hosts)
    script = "import os, sys, test_store; test_store.check_remote(sys.argv[1:]); os._exit(0)"
    client = lab.spawn(sys.executable, "-c", script, *hosts.partition("=")[2].split(","))
    assert client.wait() == 0, client.stderr


def test_only_a_server_that_has_been_its_own_client_is_open(lab):
    address = lab.ps_hosts().partition("=")[2]
    script = (
        "import sys, time, tensorflow as tf; from a3c_ps.tf_compat import open_for_clients;"
        "server = tf.distribute.Server({'ps': sys.argv[1:2]})\n"
        "while not tf.io.gfile.exists(sys.argv[2]): time.sleep(0.1)\n"
        "open_for_clients(sys.argv[1], server.server_def); server.join()"
    )
    server = lab.spawn(sys.executable, "-c", script, address, lab.path / "go")
    until(lambda: not why_unreachable(address), "the port")
    until(lambda: why_closed(address) == "it is starting, or is not a ps", "a refusal")
    (lab.path / "go").touch()
    until(lambda: not why_closed(address), "the opening")
    server.signal(signal.SIGSTOP)
    assert why_closed(address) == "it does not answer"


def test_concurrent_pushes_are_all_applied():
    backend = LocalBackend()
    store, group, first = filled(Control(backend, "chief-0"), "g", "sgd")

    def work(index):
        own = Store(Control(backend, f"worker-{index}"), Layout({"g": group}))
        for _ in range(100):
            own.groups["g"].push(np.ones((1, 11), np.float32), 1.0, 2, '{"n": 1}')

    threads = [threading.Thread(target=work, args=(index,)) for index in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_allclose(store.groups["g"].pull(), first - 300, atol=1e-3)
    reply, reports = store.control.collect()
    assert (reply.updates, reply.steps, len(reports)) == (300, 600, 300)
    assert store.control.collect()[1] == []


def test_a_paused_store_takes_no_update_and_nothing_takes_nan():
    store, _, first = filled(Control(LocalBackend(), "worker-0"), "g", "sgd")
    with pytest.raises(RunError, match="not finite"):
        store.groups["g"].push(np.full((1, 11), np.nan, np.float32), 1.0, 5, "")
    store.control.mark(Phase.PAUSED, 1)
    weights, reply = store.groups["g"].push(np.ones((1, 11), np.float32), 1.0, 5, "")
    np.testing.assert_array_equal(weights, first)
    assert (reply.phase, reply.updates, reply.steps) == (Phase.PAUSED, 0, 0)


def test_another_optimizer_keeps_the_weights_and_starts_its_own_slots():
    store, group, _ = filled(Control(LocalBackend(), "worker-0"), "g", "adam")
    weights, _ = store.groups["g"].push(np.ones((1, 11), np.float32), RATE, 5, "")
    other = dataclasses.replace(group, optimizer=OptimizerSettings(optimizer="rmsprop"))
    moved = Store(Control(LocalBackend(), "worker-0"), Layout({"g": other}))
    moved.write(store.read())
    np.testing.assert_array_equal(moved.groups["g"].pull(), weights)
    assert (moved.read()["slots/g/0/rmsprop_square/bias"] == 1).all()


def test_a_replaced_chief_takes_no_reports_and_leaves_no_notes():
    backend = LocalBackend()
    old, new = Control(backend, "chief-0"), Control(backend, "chief-0")
    old.claim()
    new.claim()
    new.collect("new")
    Control(backend, "worker-0").report({"hello": 1})
    with pytest.raises(ReplacedError):
        old.collect("old")
    reply, reports = new.collect()
    assert (new.read("notes"), reports, reply.rejoins) == ("new", [{"hello": 1}], 1)


PLACEMENT = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import numpy as np
from inprocess import Solo
with tf.device("/device:CPU:1"):
    job = Solo("toys:Match-v0", 600, lstm=True).train()
    policy = job.agent.policy
    output = policy.forward(np.zeros((1, 1, 3), "float32"), policy.initial_state(1))
assert {w.device[-5:] for w in [*policy.weights.trainable, output]} == {"CPU:1"}
assert {v.device[-5:] for v in job.store.control.backend._variables.values()} == {"CPU:0"}
assert job.store.control.report().updates == 3
"""


def test_a_worker_computes_on_its_device_and_the_store_stays_off_it():
    """A second logical CPU stands in for a GPU."""
    result = subprocess.run([sys.executable, "-c", PLACEMENT], capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()
