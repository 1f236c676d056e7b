"""The run folder: its owner, its format and its logs."""

import json
import sys

import pytest
from saves import save

from a3c_ps.agents.a3c.config import A3CSettings
from a3c_ps.config.options import FolderOptions
from a3c_ps.errors import UsageError
from a3c_ps.rundir.checkpoints import Checkpoints
from a3c_ps.rundir.folder import FolderLostError, RunConfig, RunFolder, TaskLog
from a3c_ps.rundir.prepare import open_run


def test_a_claimed_folder_is_followed_and_another_runs_is_left_alone(tmp_path):
    flags, where = {"env": "CartPole-v1"}, FolderOptions(logdir=str(tmp_path / "run"))
    first = open_run(flags, where)
    (tmp_path / "run").rename(tmp_path / "moved")
    second = open_run(flags, where)
    if sys.platform == "linux":
        assert first.folder.metrics == tmp_path / "moved/metrics.jsonl"
    (tmp_path / "moved/config.json").write_bytes(second.folder.config_file.read_bytes())
    with pytest.raises(FolderLostError):
        save(Checkpoints(first.folder), 1)
    assert not list(tmp_path.rglob("*.npz"))
    first.close()
    second.close()


def test_a_repeated_reset_acts_once_wherever_the_tasks_move(tmp_path):
    def start(**flags):
        where = FolderOptions(logdir=str(tmp_path), reset=True)
        run = open_run({"env": "CartPole-v1", **flags}, where, by_scheduler=True)
        run.close()
        return run.config.run_id

    first = start(ps=1, workers=2)
    assert start(ps=3, workers=8) == first
    assert start(ps=3, workers=8, learning_rate=0.5) != first


def test_a_log_stays_bounded_and_keeps_its_newest_lines(tmp_path):
    folder = RunFolder(tmp_path)
    folder.make_directories()
    log = TaskLog(folder, "worker-0")
    for number in range(30):
        log.write(b"%d %b\n" % (number, b"x" * 2**20))
    log.write(b"last")
    assert sum(path.stat().st_size for path in folder.logs.iterdir()) <= 10 * 2**20
    assert b"\n29 x" in log.path.with_suffix(".log.1").read_bytes()
    assert log.path.read_bytes() == b"last"


def test_a_later_format_is_refused(tmp_path):
    folder = RunFolder(tmp_path)
    folder.write_config(RunConfig(A3CSettings()))
    stored = json.loads(folder.config_file.read_text())
    assert stored["versions"].keys() >= {"tensorflow", "ale-py", "a3c_ps"}
    folder.config_file.write_text(json.dumps(stored | {"format_version": 99}))
    with pytest.raises(UsageError, match="format version 99"):
        folder.read_config()
