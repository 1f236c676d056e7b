"""The store on real ps tasks."""

import signal

import pytest

from a3c_ps.ps.topology import why_unreachable
from a3c_ps.tf_compat import why_closed


@pytest.mark.cluster
def test_updates_on_two_real_ps_tasks_equal_numpy(lab):
    hosts = lab.ps_hosts(2)
    for index in range(2):
        lab.task("ps", index, hosts)
    script = "import os, sys, store_checks; store_checks.check_remote(sys.argv[1:]); os._exit(0)"
    client = lab.python(script, *hosts.partition("=")[2].split(","))
    assert client.wait() == 0, client.stderr


@pytest.mark.cluster
def test_only_a_server_that_has_been_its_own_client_is_open(lab):
    address = lab.ps_hosts().partition("=")[2]
    script = (
        "import sys, time, tensorflow as tf; from a3c_ps.tf_compat import open_for_clients;"
        "server = tf.distribute.Server({'ps': sys.argv[1:2]})\n"
        "while not tf.io.gfile.exists(sys.argv[2]): time.sleep(0.1)\n"
        "open_for_clients(sys.argv[1], server.server_def); server.join()"
    )
    server = lab.python(script, address, lab.path / "go")
    lab.until(lambda: not why_unreachable(address), "the port")
    lab.until(lambda: why_closed(address) == "it is starting, or is not a ps", "a refusal")
    (lab.path / "go").touch()
    lab.until(lambda: not why_closed(address), "the opening")
    server.signal(signal.SIGSTOP)
    assert why_closed(address) == "it does not answer"
