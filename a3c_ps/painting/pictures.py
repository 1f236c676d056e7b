"""Reads, fits and lays out pictures: [side, side, channels] arrays of uint8, dark on white."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from a3c_ps.config import limits
from a3c_ps.errors import UsageError, describe

_CELL = 56  # The least side of a picture in a grid.
_GAP = 4
_WHITE_FROM = 224
_SHRINK = "Save a smaller copy."


def read_picture(path: Path, side: int) -> np.ndarray:
    """In colour, upright, on white, and padded with its own edge's colour to a square."""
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
    if _has_white_ink(image):  # On nothing, it would vanish.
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
    """The median over the outermost pixels of one picture or many."""
    rows, columns = pictures[..., (0, -1), :, :], pictures[..., (0, -1), :]
    edges = [each.reshape(-1, pictures.shape[-1]) for each in (rows, columns)]
    return np.asarray(np.median(np.concatenate(edges), axis=0))


def fit(picture: np.ndarray, side: int, channels: int) -> np.ndarray:
    if picture.shape[:2] != (side, side):
        method = cv2.INTER_AREA if side < len(picture) else cv2.INTER_CUBIC
        picture = cv2.resize(picture, (side, side), interpolation=method).reshape(side, side, -1)
    if picture.shape[2] != channels:
        change = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
        picture = cv2.cvtColor(picture, change).reshape(side, side, channels)
    return picture


def enlarged(picture: np.ndarray, least_side: int) -> np.ndarray:
    """In colour, by a whole factor, which keeps its pixels sharp."""
    zoom = -(-least_side // len(picture))
    return fit(picture, len(picture), 3).repeat(zoom, axis=0).repeat(zoom, axis=1)


def grid(cells: Sequence[Sequence[np.ndarray]], columns: int) -> np.ndarray:
    """The pictures of a cell stand side by side."""
    joined = [np.hstack([enlarged(picture, _CELL) for picture in cell]) for cell in cells]
    joined += [np.full_like(joined[0], 255)] * (-len(joined) % columns)
    margins = ((_GAP // 2,) * 2, (_GAP // 2,) * 2, (0, 0))
    framed = [np.pad(cell, margins, constant_values=200) for cell in joined]
    return np.vstack([np.hstack(framed[i : i + columns]) for i in range(0, len(framed), columns)])


def png(picture: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(fit(picture, len(picture), 3) if picture.shape[2] == 1 else picture).save(
        buffer, "PNG"
    )
    return buffer.getvalue()


def gif(frames: Sequence[np.ndarray], milliseconds: Sequence[int]) -> bytes:
    first, *others = (Image.fromarray(frame) for frame in frames)
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=others, duration=milliseconds, loop=0)
    return buffer.getvalue()
