"""Videos and TensorBoard's files."""

import cv2
import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from a3c_ps.rundir.folder import RunFolder, recordings_in
from a3c_ps.rundir.media import Board, Video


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


def test_a_video_that_cannot_be_written_says_so_once(tmp_path, caplog):
    video = Video(tmp_path / "no such folder/step-5.webm", 15)
    for _ in range(2):
        video.add(np.zeros((8, 8, 3), np.uint8))
    video.close()
    assert caplog.text.count("No video") == 1


def test_tensorboard_reads_the_settings_as_hparams(tmp_path):
    folder = RunFolder(tmp_path)
    folder.make_directories()
    Board(folder, 0).settings({"agent": "ppo", "learning_rate": 0.5, "crop": None}, "a run")
    events = EventAccumulator(str(folder.tensorboard))
    events.Reload()
    content = events.PluginTagToContent(metadata.PLUGIN_NAME)[metadata.SESSION_START_INFO_TAG]
    start = metadata.parse_session_start_info_plugin_data(content)
    assert (start.group_name, set(start.hparams)) == ("a run", {"agent", "learning_rate"})
    assert start.hparams["learning_rate"].number_value == 0.5
