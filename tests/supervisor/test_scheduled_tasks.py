"""What a task does so that its scheduler need not replace it."""

import signal
from unittest.mock import Mock

import pytest

from a3c_ps.config.options import HostOptions
from a3c_ps.errors import Exit
from a3c_ps.heartbeat import Heartbeat
from a3c_ps.ps.topology import Task
from a3c_ps.supervisor.process import LaunchSpec
from a3c_ps.supervisor.supervisor import Supervisor


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(("code", "outcome"), [(None, Exit.RESTART), (143, Exit.TERMINATED)])
def test_a_silent_ps_or_a_terminated_process_can_be_ridden_out(code, outcome, in_place):
    heartbeat, clock = Heartbeat(), Mock(**{"now.return_value": 0, "wall.return_value": 0})
    process = Mock(heartbeat=heartbeat.read, output=bytes, messages=list, is_suspended=bool)
    process.poll.return_value = code
    starter = Mock(**{"start.return_value": process})
    spec = LaunchSpec(Task("worker", 0, ("a:1",)), HostOptions(), restarts_in_place=in_place)
    supervisor = Supervisor(spec, starter, clock, Mock())
    with heartbeat.calling("ps 0"):
        for clock.now.return_value in (0, 61, 70):
            supervisor.poll()
    assert (supervisor.outcome, starter.start.call_count) == (
        (None, 2) if in_place else (outcome, 1)
    )


def test_a_chief_that_waits_for_its_inputs_feeds_the_probe_and_heeds_sigterm(lab):
    (lab.path / "stuck.py").write_text("import time\nopen('reading', 'w')\ntime.sleep(1000)")
    flags = ("--env=stuck:make", "--heartbeat_file=alive", lab.ps_hosts())
    chief = lab.task("chief", 0, *flags)
    chief.until((lab.path / "reading").exists, "it reads")
    chief.until((lab.path / "alive").exists, "it feeds the probe")
    chief.signal(signal.SIGTERM)
    assert chief.wait() == Exit.TERMINATED
