"""How `a3c-ps status` judges a run."""

import time

import pytest

from a3c_ps.agents.a3c.config import A3CSettings
from a3c_ps.rundir import files, status
from a3c_ps.rundir.folder import RunConfig


@pytest.mark.parametrize(
    ("locked", "age", "stalled_in", "state", "code"),
    [
        (True, 0, 60, "running", 0),
        (True, 0, -1, "stalled", 1),
        (True, 99, -1, "stalled", 1),
        (False, 99, 60, "dead", 1),
    ],
)
def test_status_judges_the_run(lab, locked, age, stalled_in, state, code):
    lock = lab.folder.try_lock()
    lab.folder.write_config(RunConfig(A3CSettings()))
    if not locked:
        lock.close()
    now = time.time()
    written = {"state": status.RUNNING, "written_at": now - age, "stalled_at": now + stalled_in}
    files.write_json(lab.folder.status, written)
    assert lab.run("status", lab.logdir, code=code).stdout.startswith(state)
