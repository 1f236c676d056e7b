"""The run folder's files, and what damage does to them."""

import json
import logging
import os
import signal
import sys
import time

import cv2
import numpy as np
import pytest
from harness import until

from a3c_ps.config.a3c import A3CSettings
from a3c_ps.config.schedules import Timeline
from a3c_ps.config.settings import ChiefSettings
from a3c_ps.errors import RunError, UsageError
from a3c_ps.runs import files, status
from a3c_ps.runs.checkpoints import Checkpoint, Checkpoints, Progress, read_checkpoint
from a3c_ps.runs.folder import RunConfig, RunFolder
from a3c_ps.runs.logs import TaskLog
from a3c_ps.runs.video import Video, recordings_in


def save(checkpoints, steps, seconds=0.0, scores=(), size=8, **settings):
    progress = Progress(Timeline(0), steps, seconds=seconds, scores=list(scores))
    checkpoint = Checkpoint(progress, {"w": np.full(size, steps, np.float32)})
    return checkpoints.save(checkpoint, ChiefSettings(**{"keep_checkpoints": 2} | settings))


def steps_kept(checkpoints):
    return [int(path.stem[5:]) for path in checkpoints.paths()]


def test_the_newest_the_periodic_and_the_best_are_kept(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    for step in range(10):
        save(checkpoints, step, seconds=step * 1800, scores=[-abs(step - 5)] * 20)
    assert steps_kept(checkpoints) == [3, 7, 8, 9]
    assert read_checkpoint(checkpoints.best).progress.steps == 5


def test_one_lucky_game_is_not_the_best(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    save(checkpoints, 1, scores=[100])
    save(checkpoints, 2, scores=[5] * 20)
    assert read_checkpoint(checkpoints.best).progress.steps == 2


@pytest.mark.parametrize("damage", ["truncated", "empty", "flipped", "pickled"])
def test_a_damaged_checkpoint_gives_way_to_an_earlier_one(tmp_path, caplog, damage):
    checkpoints = Checkpoints(tmp_path)
    save(checkpoints, 1)
    path = save(checkpoints, 2, size=1000)
    data = bytearray(path.read_bytes())
    data[2000] ^= 1
    path.write_bytes({"truncated": data[:1000], "flipped": data}.get(damage, b""))
    if damage == "pickled":
        np.savez(path, progress=np.array({}, dtype=object))
    with caplog.at_level(logging.WARNING):
        assert checkpoints.newest(set_aside=True).progress.steps == 1
    assert f"{path} is damaged" in caplog.text
    assert steps_kept(checkpoints) == [1]
    assert path.with_suffix(".npz.damaged").exists()


def test_bad_checkpoints_never_displace_good_ones(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    save(checkpoints, 1)
    for step in (2, 3, 4):
        save(checkpoints, step).write_bytes(b"bad")
    assert checkpoints.newest().progress.steps == 1


def test_with_every_checkpoint_damaged_nothing_starts_over(tmp_path):
    save(Checkpoints(tmp_path), 1).write_bytes(b"bad")
    with pytest.raises(UsageError, match="Every checkpoint"):
        Checkpoints(tmp_path).newest(set_aside=True)
    assert steps_kept(Checkpoints(tmp_path)) == [1]


def test_nan_is_never_saved(tmp_path):
    checkpoint = Checkpoint(Progress(Timeline(0)), {"w": np.array([np.nan])})
    with pytest.raises(RunError, match="w is not finite"):
        Checkpoints(tmp_path).save(checkpoint, ChiefSettings())
    assert not list(tmp_path.iterdir())


SAVER = """
import itertools, pathlib, sys
from test_runs import Checkpoints, save
checkpoints = Checkpoints(pathlib.Path(sys.argv[1]))
for step in itertools.count():
    save(checkpoints, step, size=5_000_000)
"""


def test_sigkill_during_a_save(lab):
    checkpoints, saver = Checkpoints(lab.path), lab.spawn(sys.executable, "-c", SAVER, lab.path)

    def caught_writing():
        saver.signal(signal.SIGCONT)
        time.sleep(0.01)
        saver.signal(signal.SIGSTOP)
        time.sleep(0.05)
        return list(lab.path.glob("*.partial"))

    until(checkpoints.paths, "a first save")
    until(caught_writing, "a save in progress")
    saver.signal(signal.SIGKILL)
    saver.wait()
    newest = checkpoints.newest()
    assert newest.path == checkpoints.paths()[-1]
    assert (newest.tensors["w"] == newest.progress.steps).all()


def test_rolling_back_drops_later_rows_and_a_torn_line(tmp_path):
    path = tmp_path / "rows.jsonl"
    files.append_rows(path, [{"steps": n} for n in range(5)])
    files.append(path, b'{"steps": 1}')
    files.roll_back(path, lambda row: row["steps"] <= 2)
    files.append_rows(path, [{"steps": 9}])
    assert [json.loads(line)["steps"] for line in path.read_text().splitlines()] == [0, 1, 2, 9]
    files.roll_back(path, lambda row: False)
    assert path.read_text() == ""


def test_a_log_stays_bounded_and_keeps_its_newest_lines(tmp_path):
    log = TaskLog(tmp_path, "worker-0")
    for number in range(30):
        log.write(f"{number} " + "x" * 2**20)
        log.trim()
    log.write("last")
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 10 * 2**20
    assert b"\n29 x" in log.path.with_suffix(".log.1").read_bytes()
    assert log.tail(0) == "last"


def test_a_video_is_webm_that_decodes(tmp_path):
    video = Video(tmp_path / "step-5.webm", 15)
    for _ in range(6):
        video.add(np.full((210, 161, 3), (255, 0, 0), np.uint8))
    assert recordings_in(tmp_path) == []
    video.close()
    assert b"webm" in video.path.read_bytes()[:64]
    assert b"V_VP8" in video.path.read_bytes()
    capture = cv2.VideoCapture(str(video.path))
    assert capture.read()[1][100, 100] == pytest.approx((0, 0, 255), abs=8)  # Red, as BGR.


def test_a_later_format_is_refused(tmp_path):
    folder = RunFolder(tmp_path)
    folder.write_config(RunConfig(A3CSettings()))
    stored = json.loads(folder.config_file.read_text())
    assert stored["versions"].keys() >= {"tensorflow", "ale-py", "a3c_ps"}
    folder.config_file.write_text(json.dumps(stored | {"format_version": 99}))
    with pytest.raises(UsageError, match="format version 99"):
        folder.read_config()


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
        os.close(lock)
    now = time.time()
    written = {"state": status.RUNNING, "written_at": now - age, "stalled_at": now + stalled_in}
    files.write_json(lab.folder.status, written)
    assert lab.run("status", lab.logdir, code=code).stdout.startswith(state)
