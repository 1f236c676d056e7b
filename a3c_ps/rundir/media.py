"""What a run writes for people to look at: TensorBoard's events, and videos."""

import contextlib
import io
import logging
import os
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from a3c_ps.rundir import files
from a3c_ps.rundir.folder import RunFolder

log = logging.getLogger(__name__)

_MAX_VIDEO_SECONDS = 300
_LEAST_HEIGHT = 400  # Small screens are enlarged by a whole factor, to keep their pixels sharp.


class Board:
    """Writes TensorBoard's event files directly, with no thread, so errors are plain OSErrors."""

    def __init__(self, folder: RunFolder, steps: int) -> None:
        """Tells TensorBoard to forget what earlier files say about steps beyond `steps`."""
        self._folder, self._name = folder, f"events.out.tfevents.{time.time_ns()}.a3c_ps"
        self._write(file_version="brain.Event:2")
        self._write(step=steps + 1, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, steps: int, values: Mapping[str, float | None]) -> None:
        known = [
            Summary.Value(tag=tag, simple_value=v) for tag, v in values.items() if v is not None
        ]
        self._write(step=steps, summary=Summary(value=known))

    def histograms(self, steps: int, tensors: Mapping[str, np.ndarray]) -> None:
        values = [Summary.Value(tag=tag, histo=_histogram(t)) for tag, t in tensors.items()]
        self._write(step=steps, summary=Summary(value=values))

    def image(self, steps: int, tag: str, png: bytes) -> None:
        width, height = struct.unpack_from(">II", png, 16)
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=png)
        self._write(step=steps, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def settings(self, flags: Mapping[str, Any], name: str) -> None:
        """Writes the flags for the HParams tab."""
        known = {flag: _as_utf8(value) for flag, value in flags.items() if value not in (None, "")}
        summary = hparams_pb(known, _as_utf8(name))
        self._write(summary=Summary.FromString(summary.SerializeToString()))

    def graph(self, graph_def: bytes) -> None:
        self._write(graph_def=graph_def)

    def _write(self, **fields: Any) -> None:
        record = io.BytesIO()
        RecordWriter(record).write(Event(wall_time=time.time(), **fields).SerializeToString())
        with files.tolerating("TensorBoard's events"):
            files.append(self._folder.tensorboard / self._name, record.getvalue())


def _as_utf8(value: Any) -> Any:
    """Replaces the bytes of a path that are not UTF-8, which protocol buffers refuse."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _histogram(tensor: np.ndarray) -> HistogramProto:
    values = tensor.astype(np.float64).ravel()
    counts, edges = np.histogram(values, bins=30)
    return HistogramProto(
        min=values.min(),
        max=values.max(),
        num=values.size,
        sum=values.sum(),
        sum_squares=values @ values,
        bucket_limit=edges[1:].tolist(),
        bucket=counts.tolist(),
    )


class Video:
    """Writes WebM with VP8, which browsers play and OpenCV's wheel can encode.

    The file appears under its name only when it is whole, and only if it got a frame.
    """

    def __init__(self, path: Path, frames_per_second: float) -> None:
        self.path = path
        self._partial = path.with_suffix(".partial.webm")  # The suffix picks the container.
        self._rate = frames_per_second
        self._room = int(_MAX_VIDEO_SECONDS * frames_per_second)
        self._writer: cv2.VideoWriter | None = None

    @property
    def is_full(self) -> bool:
        return self._room <= 0

    def add(self, rgb: np.ndarray) -> None:
        if self.is_full:
            return
        zoom = max(1, -(-_LEAST_HEIGHT // rgb.shape[0]))
        size = (rgb.shape[1] * zoom // 2 * 2, rgb.shape[0] * zoom // 2 * 2)
        if self._writer is None:
            codec = cv2.VideoWriter.fourcc(*"VP80")
            # FFmpeg would read a protocol out of a relative path, and OpenCV crashes on text that
            # is not UTF-8.
            path: Any = os.fsencode(self._partial.absolute())
            self._writer = cv2.VideoWriter(path, codec, self._rate, size)
            if not self._writer.isOpened():
                log.warning(
                    "No video: OpenCV cannot write %s. Its folder must be writable, and OpenCV's "
                    "build must have a VP8 encoder, as opencv-python-headless on Linux has.",
                    self.path,
                )
                self._room = 0
                return
        frame = cv2.resize(rgb, size, interpolation=cv2.INTER_NEAREST)
        self._writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        self._room -= 1

    def close(self) -> None:
        if self._writer is not None and self._writer.isOpened():
            self._writer.release()
            with contextlib.suppress(FileNotFoundError):  # The disk had no room for it.
                self._partial.replace(self.path)
