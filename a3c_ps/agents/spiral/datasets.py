"""Reads the images that SPIRAL paints, from a folder or a file of arrays, and holds some out.

A picture is a [side, side, channels] array of uint8, dark on white.
"""

import contextlib
import gzip
import hashlib
import io
import logging
import math
import os
import re
import tempfile
import time
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib import format as npy
from PIL import Image, ImageOps

from a3c_ps.agents.spiral.canvas_config import (
    CanvasSettings,
    DatasetFacts,
    cache_folder,
    fetch_mnist,
)
from a3c_ps.config import limits, syntax
from a3c_ps.errors import LimitError, UsageError, describe

log = logging.getLogger(__name__)

_CHUNK = 2**24  # Bytes or pixels that are handled at a time.
_NPY_HEADER_BYTES = 2**14
_IDX_IMAGES = "*images*idx3*"
_BLACK_BELOW = 32  # Edges darker than this count as a black background.
_GREY_WITHIN = 16  # JPEG gives a grey picture a little colour.
_WHITE_FROM = 224
_SUFFIXES = (".png", ".jpg", ".jpeg")
_SLOW_SECONDS = 10.0  # A folder that takes this long to read logs its progress, and is cached.
_SPLIT = "Save a part of it as a file of its own."
_SHRINK = "Save a smaller copy."


class Dataset(NamedTuple):
    """The targets, split into those to train on and those to evaluate on."""

    training: np.ndarray  # [N, side, side, channels] of uint8, dark on white.
    held_out: np.ndarray
    inverted: bool

    @property
    def facts(self) -> DatasetFacts:
        _, side, _, channels = self.training.shape
        return DatasetFacts(len(self.training), len(self.held_out), side, channels, self.inverted)


def load_dataset(settings: CanvasSettings) -> Dataset:
    """Reads, inverts, resizes and splits the images that --dataset names.

    The split depends on the files alone, so runs with other seeds hold the same images out.
    """
    name = settings.dataset
    path = fetch_mnist(settings.mnist_url) if name.lower() == "mnist" else syntax.expand_path(name)
    try:
        if path.is_dir() and not any(path.glob(_IDX_IMAGES)):
            images = _read_folder(path, settings)
        else:
            images = _read_arrays(path, settings)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or describe(error).removeprefix("ValueError: ")
        raise UsageError(f"--dataset={name} cannot be used: {cause.rstrip('.')}.") from None
    except LimitError as error:
        raise LimitError(f"--dataset={name} cannot be used. {error}") from None
    if len(images) < 2:
        raise UsageError(
            f"--dataset={name} has {len(images)} usable image(s). It needs at least 2, since "
            "some are held out."
        )
    held = max(1, min(settings.held_out, len(images) // 5))
    # MNIST's own files are sorted by nothing, but copies of it often are, by label.
    order = np.random.RandomState(0).permutation(len(images))
    images = images[order[: held + settings.max_images] if settings.max_images else order]
    if images.min() == images.max():
        raise UsageError(f"--dataset={name} has only blank images.")
    is_grey = _is_grey(images)
    inverted = settings.invert
    if inverted is None:  # Black edges mean a drawing on black, since photographs rarely have them.
        inverted = is_grey and bool(edge_colour(images[:100]).mean() < _BLACK_BELOW)
    side = min(images.shape[1], settings.screen_size)
    channels = settings.channels or (1 if is_grey else 3)
    _check_size(len(images), side, channels)
    images = np.stack([fit(255 - each if inverted else each, side, channels) for each in images])
    return Dataset(images[held:], images[:held], inverted)


def _read_folder(folder: Path, settings: CanvasSettings) -> np.ndarray:
    if settings.digits:
        raise ValueError("--digits needs labels, and a folder of pictures has none")
    most = settings.held_out + settings.max_images if settings.max_images else 0
    paths = picture_paths(folder, most)
    _check_size(len(paths), settings.screen_size, settings.channels or 3)
    images = read_pictures(paths, settings.screen_size)
    if not len(images):
        raise ValueError("it holds no PNG or JPEG image")
    return images


def _check_size(count: int, side: int, channels: int) -> None:
    subject = f"The set of {count:,} images of {side}x{side}"
    advice = "Lower --max_images or --screen_size."
    limits.TARGETS.check(count * side * side * channels, subject, advice)


def _is_grey(images: np.ndarray) -> bool:
    return bool(np.ptp(images, axis=3).max(initial=0) <= _GREY_WITHIN)


def _read_arrays(path: Path, settings: CanvasSettings) -> np.ndarray:
    if path.is_dir():  # Of MNIST's two files of images, "train" sorts last.
        path = max(path.glob(_IDX_IMAGES))
    with _open(path) as file:
        start = file.read(2)
        file.seek(0)
        if start == b"PK":
            images, labels = _from_npz(file)
        elif start == b"\0\0":
            images, labels = _from_idx(file), None
            beside = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
            if settings.digits and beside != path and beside.exists():
                with _open(beside) as other:
                    labels = _from_idx(other)
        elif ".csv" in path.name.lower():
            images, labels = _from_csv(file)
        else:
            raise ValueError("it is no .npz, IDX or .csv file. For pictures, name their folder")
    images = _as_pictures(images)
    if not settings.digits:
        return images
    if labels is None or labels.size != len(images):
        raise ValueError("--digits needs a label for each image")
    return np.asarray(images[np.isin(labels.ravel(), syntax.whole_numbers(settings.digits))])


def _open(path: Path) -> io.BufferedIOBase:
    """Opens a file that may be compressed, and unpacks only as much as is read."""
    if path.exists() and not path.is_file():
        raise ValueError("it is no ordinary file")
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_packed else path.open("rb")


def _check_array(shape: Sequence[int], item_bytes: int) -> None:
    """Checks what a header declares, before any room is set aside for it."""
    subject = f"Its array of shape {list(shape)}"
    limits.DATASET.check(math.prod(shape) * item_bytes, subject, _SPLIT)
    limits.IMAGES.check(math.prod(shape[:1]), subject, _SPLIT)


def _read_npy(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(io.BytesIO(file.read(_NPY_HEADER_BYTES)))
        _check_array(shape, dtype.itemsize)
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _from_npz(file: io.BufferedIOBase) -> tuple[np.ndarray, np.ndarray | None]:
    with zipfile.ZipFile(file) as archive:
        names = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}

        def first(*wanted: str) -> np.ndarray | None:
            return next((_read_npy(archive, names[name]) for name in wanted if name in names), None)

        images = first("x_train", "train_images", "images", "x", "arr_0")
        if images is None and len(names) == 1:  # A lone array may have any name.
            images = first(*names)
        if images is None:
            raise ValueError(f"it needs an array named x_train or images, and has {list(names)}")
        return np.asarray(images), first("y_train", "train_labels", "labels", "y", "arr_1")


def _from_idx(file: io.BufferedIOBase) -> np.ndarray:
    start = file.read(4)
    if start[2:3] != b"\x08" or len(start) < 4:
        raise ValueError("it is not an IDX file of bytes")
    shape = np.frombuffer(file.read(4 * start[3]), ">u4", start[3]).tolist()
    _check_array(shape, 1)
    size, data = math.prod(shape), bytearray()
    while len(data) <= size and (chunk := file.read(_CHUNK)):
        data += chunk
    if len(data) != size:
        found = "more" if file.read(1) else f"{len(data):,}"
        raise ValueError(f"it should hold {size:,} values, and has {found}")
    return np.frombuffer(data, np.uint8).reshape(shape)


def _from_csv(file: io.BufferedIOBase) -> tuple[np.ndarray, np.ndarray | None]:
    """Reads one image per row, maybe with its label first or last, and maybe after a header."""
    size = line_ends = 0
    while chunk := file.read(_CHUNK):  # Only reading tells how large a compressed file is.
        size += len(chunk)
        line_ends += chunk.count(b"\n") or chunk.count(b"\r")
        for limit, amount in ((limits.DATASET, size), (limits.IMAGES, line_ends)):
            if amount > limit.most:
                raise limit.error(f"at least {amount:,}", "It", _SPLIT)
        if len(chunk) == _CHUNK and b"\n" not in chunk and b"\r" not in chunk:
            raise limits.CSV_ROW.error(f"at least {_CHUNK:,}", "A row of it")
    file.seek(0)
    lines = file.read().decode("utf-8-sig").strip().splitlines()
    limits.CSV_ROW.check(max(map(len, lines), default=0), "A row of it")
    if lines and re.search("[a-df-z]", lines[0], re.IGNORECASE):  # Numbers may hold an e.
        del lines[0]  # It is a header.
    if not lines:
        raise ValueError("it has no rows")
    rows = np.loadtxt(lines, np.float32, delimiter=",", quotechar='"', ndmin=2)
    if math.isqrt(rows.shape[1]) ** 2 == rows.shape[1]:
        return rows, None
    # A corner pixel is nearly always the same, and a label is not.
    first, last = (len(np.unique(rows[:, column])) for column in (0, -1))
    if first == last:
        raise ValueError("it is unclear whether its first or last column is the label. Drop it")
    return (rows[:, 1:], rows[:, 0]) if first > last else (rows[:, :-1], rows[:, -1])


def _as_pictures(images: np.ndarray) -> np.ndarray:
    """Brings flat, channels-first or floating-point images to [N, side, side, C] of uint8."""
    shape = images.shape
    if images.ndim == 2 and math.isqrt(shape[1]) ** 2 == shape[1]:
        images = images.reshape(len(images), *[math.isqrt(shape[1])] * 2)
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and shape[3] not in (1, 3):
        images = np.moveaxis(images, 1, -1)
    square = images.ndim == 4 and images.shape[1] == images.shape[2] > 1 and images.size
    if not square or images.shape[3] not in (1, 3) or images.dtype.kind not in "buif":
        raise ValueError(f"it needs square grey or RGB images, and has {images.dtype}{list(shape)}")
    limits.PICTURE.check(images.shape[1] ** 2, "Each image")
    if not (images.min() >= 0 and images.max() <= 255):
        raise ValueError("its pixels must lie from 0 to 1, or from 0 to 255")
    if images.dtype == np.uint8:
        return images
    scale = 255.0 if images.max() <= 1 else 1.0
    result = np.empty(images.shape, np.uint8)
    count = max(1, _CHUNK // images[0].size)  # As floats, all at once would take 8 times the room.
    for start in range(0, len(images), count):
        result[start : start + count] = (images[start : start + count] * scale).round()
    return result


def picture_paths(folder: Path, most: int) -> list[Path]:
    """Finds up to `most` pictures, or with 0 all of them.

    It looks at any depth, but skips hidden names and follows no link to a folder.
    """
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    chosen = np.random.RandomState(0).permutation(len(paths))[: most or None]
    return [paths[i] for i in sorted(chosen)]


def read_pictures(paths: list[Path], side: int) -> np.ndarray:
    """Reads pictures, and warns of those that it cannot read. One that is too large is an error.

    The result of a slow read is cached, since a run's start reads its dataset twice.
    """
    file_facts = [(str(p.absolute()), p.stat().st_size, p.stat().st_mtime_ns) for p in paths]
    digest = hashlib.sha256(ascii((side, file_facts)).encode()).hexdigest()
    cached = cache_folder() / f"pictures-{digest[:16]}.npy"
    with contextlib.suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(cached, allow_pickle=False))
    images = []
    started_at = time.monotonic()
    remarks = 0
    for number, path in enumerate(paths, start=1):
        try:
            images.append(read_picture(path, side))
        except LimitError:
            raise
        except UsageError as error:
            log.warning("Leaving out an image: %s", error)
        if time.monotonic() - started_at >= (remarks + 1) * _SLOW_SECONDS:
            log.info("Read %d of %d images.", number, len(paths))
            remarks += 1
    result = np.array(images, np.uint8).reshape(-1, side, side, 3)
    if remarks:
        with contextlib.suppress(OSError):  # Then it is only slower.
            cached.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
                np.save(Path(scratch, cached.name), result)
                os.replace(Path(scratch, cached.name), cached)
    return result


def read_picture(path: Path, side: int) -> np.ndarray:
    """Reads a picture in colour, upright, on white, and padded to a square in its edge's colour."""
    try:
        quiet = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
        with quiet, Image.open(path) as file:
            file.draft(None, (side, side))  # A large JPEG is then decoded at a smaller size.
            subject = f"The {file.width}x{file.height} picture {path}"
            limits.PICTURE.check(file.width * file.height, subject, _SHRINK)
            limits.PICTURE_SIDE.check(max(file.size), subject, _SHRINK)
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGBA")
    except Image.DecompressionBombError:  # Pillow's own limit, which it applies as it opens a file.
        amount = f"over {2 * (Image.MAX_IMAGE_PIXELS or 0):,}"
        raise limits.PICTURE.error(amount, f"The picture {path}", _SHRINK) from None
    except (OSError, ValueError, SyntaxError) as error:
        cause = getattr(error, "strerror", None) or describe(error)
        raise UsageError(f"{path} cannot be read as an image: {cause}.") from None
    if _has_white_ink(image):  # It would vanish on a white background, so it is inverted.
        image = image.point([*range(255, -1, -1)] * 3 + [*range(256)])
    flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    size = [max(1, round(side * each / max(flat.size))) for each in flat.size]
    flat = flat.resize((size[0], size[1]), Image.Resampling.LANCZOS)
    square = Image.new("RGB", (side, side), tuple(map(int, edge_colour(np.asarray(flat)))))
    square.paste(flat, ((side - size[0]) // 2, (side - size[1]) // 2))
    return np.array(square)


def _has_white_ink(image: Image.Image) -> bool:
    """Tells whether some of an RGBA image is transparent, and all the rest is near white."""
    opaque = np.asarray(image.getchannel("A")) > 127
    if opaque.all() or not opaque.any():
        return False
    return all(np.asarray(image.getchannel(band))[opaque].min() >= _WHITE_FROM for band in "RGB")


def edge_colour(pictures: np.ndarray) -> np.ndarray:
    """Returns the median colour of the outermost pixels of one picture or many."""
    rows, columns = pictures[..., (0, -1), :, :], pictures[..., (0, -1), :]
    edges = [each.reshape(-1, pictures.shape[-1]) for each in (rows, columns)]
    return np.asarray(np.median(np.concatenate(edges), axis=0))


def fit(picture: np.ndarray, side: int, channels: int) -> np.ndarray:
    """Resizes a picture, and converts it between grey and colour, as far as is needed."""
    if picture.shape[:2] != (side, side):
        method = cv2.INTER_AREA if side < len(picture) else cv2.INTER_CUBIC
        picture = cv2.resize(picture, (side, side), interpolation=method).reshape(side, side, -1)
    if picture.shape[2] != channels:
        change = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
        picture = cv2.cvtColor(picture, change).reshape(side, side, channels)
    return picture
