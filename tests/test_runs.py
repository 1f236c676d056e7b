"""The run folder's files, and what damage does to them."""

import errno
import json
import logging
import os
import signal
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from harness import shell, until

from a3c_ps.agents.a3c.config import A3CSettings
from a3c_ps.config.options import FolderOptions
from a3c_ps.config.settings import ChiefSettings, Timeline
from a3c_ps.errors import DivergedError, RunError, UsageError
from a3c_ps.rundir import files, status
from a3c_ps.rundir.checkpoints import Checkpoint, Checkpoints, Progress, read_checkpoint
from a3c_ps.rundir.folder import FolderLostError, RunConfig, RunFolder, TaskLog, recordings_in
from a3c_ps.rundir.media import Video
from a3c_ps.rundir.prepare import open_run


@pytest.fixture
def checkpoints(tmp_path):
    return Checkpoints(RunFolder(tmp_path), "mine")


def save(checkpoints, steps, seconds=0.0, scores=(), size=8, **settings):
    progress = Progress(Timeline(0), steps, seconds=seconds, scores=list(scores))
    checkpoint = Checkpoint(progress, {"weights/w": np.full(size, steps, np.float32)})
    return checkpoints.save(checkpoint, ChiefSettings(**{"keep_checkpoints": 2} | settings))


def steps_kept(checkpoints):
    return [int(path.stem[5:]) for path in checkpoints.paths()]


def fail_to_read(monkeypatch, name, times):
    """Makes the next reads of a file fail as a disk's do, and makes retries quick."""
    real_open, left = Path.open, [times]

    def open_file(path, mode="r", *arguments, **options):
        if path.name == name and mode == "rb" and left[0]:
            left[0] -= 1
            raise OSError(errno.EIO, os.strerror(errno.EIO), str(path))
        return real_open(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_file)
    monkeypatch.setattr(files, "_RETRY_SECONDS", (0, 0, 0))


def test_the_newest_the_periodic_and_the_best_are_kept(checkpoints):
    for step in range(10):
        save(checkpoints, step, seconds=step * 1800, scores=[-abs(step - 5)] * 20)
    assert steps_kept(checkpoints) == [3, 7, 8, 9]
    assert read_checkpoint(checkpoints.best).progress.steps == 5


def test_one_lucky_episode_is_not_the_best(checkpoints):
    save(checkpoints, 1, scores=[100])
    save(checkpoints, 2, scores=[5] * 20)
    assert read_checkpoint(checkpoints.best).progress.steps == 2


@pytest.mark.parametrize("damage", ["truncated", "empty", "flipped", "pickled"])
def test_a_damaged_checkpoint_gives_way_to_an_earlier_one(checkpoints, caplog, damage):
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


def test_no_flipped_bit_is_misread(checkpoints):
    """One bit of every byte, but for the middle of the JSON: headers, tensors and directory."""
    path = save(checkpoints, 7, scores=[3])
    whole, data = read_checkpoint(path), path.read_bytes()
    for place in [*range(1400), *range(len(data) - 400, len(data))]:
        flipped = bytearray(data)
        flipped[place] ^= 1 << place % 8
        path.write_bytes(flipped)
        if read := read_checkpoint(path):  # Some bits, such as a member's date, mean nothing.
            assert (read.progress, read.run_id) == (whole.progress, "mine"), place
            np.testing.assert_equal(read.tensors, whole.tensors)


def test_a_passing_io_error_is_retried_and_a_lasting_one_changes_nothing(checkpoints, monkeypatch):
    save(checkpoints, 1)
    path = save(checkpoints, 2)
    fail_to_read(monkeypatch, path.name, times=2)
    assert checkpoints.to_resume().progress.steps == 2
    fail_to_read(monkeypatch, path.name, times=99)
    with pytest.raises(RunError, match=f"{path.name} cannot be read: Input/output error"):
        checkpoints.to_resume()
    assert steps_kept(checkpoints) == [1, 2]


@pytest.mark.parametrize("errors", [1, 99])
def test_an_unreadable_best_is_not_replaced_by_a_worse_one(tmp_path, monkeypatch, errors):
    save(Checkpoints(RunFolder(tmp_path)), 1, scores=[20] * 20)
    with monkeypatch.context() as patch:
        fail_to_read(patch, "best.npz", errors)
        save(Checkpoints(RunFolder(tmp_path)), 2, scores=[-21] * 20)
    assert read_checkpoint(tmp_path / "checkpoints/best.npz").progress.score == 20


def test_bad_checkpoints_never_displace_good_ones(checkpoints):
    save(checkpoints, 1)
    for step in (2, 3, 4):
        save(checkpoints, step).write_bytes(b"bad")
    assert checkpoints.newest().progress.steps == 1


def test_with_every_checkpoint_damaged_nothing_starts_over(checkpoints):
    save(checkpoints, 1).write_bytes(b"bad")
    with pytest.raises(UsageError, match="Every checkpoint"):
        checkpoints.newest(set_aside=True)
    assert steps_kept(checkpoints) == [1]


@pytest.mark.parametrize("weight", [np.nan, np.inf, -5e30])
def test_diverged_weights_are_never_saved(checkpoints, tmp_path, weight):
    checkpoint = Checkpoint(Progress(Timeline(0)), {"weights/w": np.array([1, weight])})
    with pytest.raises(DivergedError):
        checkpoints.save(checkpoint, ChiefSettings())
    assert not list(tmp_path.iterdir())


def test_a_diverged_checkpoint_of_the_first_release_is_set_aside(checkpoints):
    path = save(checkpoints, 1).with_name("step-000000000002.npz")
    progress = json.dumps(Progress(Timeline(0), 2).to_dict())
    np.savez(path, progress=progress, **{"weights/w": np.full(8, 5e30, np.float32)})
    assert checkpoints.to_resume().progress.steps == 1
    assert path.with_suffix(".npz.diverged").exists()


def test_another_runs_checkpoints_are_neither_loaded_nor_deleted(checkpoints, tmp_path):
    save(Checkpoints(RunFolder(tmp_path), "theirs"), 9)
    for step in range(4):
        save(checkpoints, step)
    assert checkpoints.to_resume().progress.steps == 3
    assert steps_kept(checkpoints) == [2, 3, 9]


def test_a_new_chief_reads_only_the_newest_checkpoints_whole(checkpoints, tmp_path, monkeypatch):
    for step in range(40):
        save(checkpoints, step, seconds=step * 7200)
    read = []

    def counting(path):
        read.append(path.stem)
        return read_checkpoint(path)

    monkeypatch.setattr("a3c_ps.rundir.checkpoints.read_checkpoint", counting)
    successor = Checkpoints(RunFolder(tmp_path), "mine")
    successor.to_resume()
    save(successor, 40, seconds=40 * 7200)
    assert set(read) == {"step-000000000039"}
    assert len(steps_kept(successor)) == 41


ON_A_FULL_DISK = """
import contextlib, sys
from test_runs import Checkpoints, RunFolder, save, status, steps_kept
folder = RunFolder(sys.argv[1])
checkpoints = Checkpoints(folder)
status.write_status(folder, status.RUNNING)
for step in range(5):
    if step == 2:
        with contextlib.suppress(OSError):
            (folder.path / "junk").write_bytes(bytes(2**21))
    save(checkpoints, step, size=50_000)
status.write_status(folder, status.FINISHED)
print(steps_kept(checkpoints), checkpoints.newest().progress.steps)
print(status.read_status(folder)["state"])
"""


def test_on_a_full_disk_a_checkpoint_takes_an_older_ones_room(lab):
    host, disk = lab.host(), lab.path / "disk"
    shell(host, 'mkdir "$1" && mount -t tmpfs -o size=1m tmpfs "$1"', disk)
    program = lab.spawn(*host, sys.executable, "-c", ON_A_FULL_DISK, disk)
    assert program.wait() == 0, program.stderr
    assert program.stdout == "[3, 4] 4\nfinished\n"
    assert "No space left on device" in program.stderr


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


SAVER = """
import itertools, sys
from test_runs import Checkpoints, RunFolder, save
checkpoints = Checkpoints(RunFolder(sys.argv[1]))
for step in itertools.count():
    save(checkpoints, step, size=5_000_000)
"""


def test_sigkill_during_a_save(lab, checkpoints):
    saver = lab.spawn(sys.executable, "-c", SAVER, lab.path)

    def caught_writing():
        saver.signal(signal.SIGCONT)
        time.sleep(0.01)
        saver.signal(signal.SIGSTOP)
        time.sleep(0.05)
        return list(lab.path.glob("checkpoints/*.partial"))

    until(checkpoints.paths, "a first save")
    until(caught_writing, "a save in progress")
    saver.signal(signal.SIGKILL)
    saver.wait()
    newest = checkpoints.newest()
    assert newest.path == checkpoints.paths()[-1]
    assert (newest.tensors["weights/w"] == newest.progress.steps).all()


def test_rolling_back_drops_later_rows_and_a_torn_line(tmp_path):
    path = tmp_path / "rows.jsonl"
    files.append_rows(path, [{"steps": n} for n in range(5)])
    files.append(path, b'{"steps": 1}')
    files.roll_back(path, lambda row: row["steps"] <= 2)
    files.append_rows(path, [{"steps": 9}])
    assert [json.loads(line)["steps"] for line in path.read_text().splitlines()] == [0, 1, 2, 9]
    files.roll_back(path, lambda row: False)
    assert path.read_text() == ""


def test_rows_read_backwards_as_they_do_forwards(tmp_path):
    path, random = tmp_path / "rows.jsonl", np.random.default_rng(0)
    written = [{"text": "x" * int(size)} for size in 10 ** random.uniform(0, 5.5, 60)]
    files.append_rows(path, written)
    assert list(files.newest_rows(path)) == written[::-1]


def test_rolling_back_parses_only_the_rows_that_it_drops(tmp_path):
    path, seen = tmp_path / "rows.jsonl", []
    files.append_rows(path, [{"steps": n} for n in range(20_000)])
    files.roll_back(path, lambda row: seen.append(row) or row["steps"] < 19_990)
    assert len(seen) == 11


@pytest.mark.parametrize("line", ['{"note": "mine"}', '{"steps": "many"}', "[1]", "[" * 9999])
def test_a_line_that_is_no_row_is_left_out_with_a_warning(tmp_path, caplog, line):
    path = tmp_path / "metrics.jsonl"
    row = {"steps": 1, "seconds": 2.0, "steps_per_second": 0.5, "score": None}
    path.write_text(f"{json.dumps(row)}\n{line}\n")
    assert list(files.read_rows(path)) == list(files.newest_rows(path)) == [row]
    assert "no row of a run, from line 2" in caplog.text


def test_episode_rows_thin_out_after_the_first_million():
    million = 2**20
    for first, share in ((1, 1), (million + 1, 2), (2 * million + 1, 4), (300 * million + 1, 512)):
        assert sum(map(files.has_row, range(first, first + 1024))) == 1024 // share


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
        lock.close()
    now = time.time()
    written = {"state": status.RUNNING, "written_at": now - age, "stalled_at": now + stalled_in}
    files.write_json(lab.folder.status, written)
    assert lab.run("status", lab.logdir, code=code).stdout.startswith(state)
