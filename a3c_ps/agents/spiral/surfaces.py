"""The marks that actions leave, and the surfaces that draw them with OpenCV or libmypaint.

A mark is pure geometry, in pixels from the top left corner, so it can also be written as JSON or
SVG.
"""

import abc
import colorsys
import ctypes
import ctypes.util
import functools
import json
import math
import os
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_double, c_float, c_int, c_uint16, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from a3c_ps.config.limits import read_small_file
from a3c_ps.config.syntax import expand_path
from a3c_ps.errors import UsageError, suggest

Point = tuple[float, float]
Colour = tuple[int, ...]
_USUAL_PRESSURE = 0.3

_FINE_SIDE = 112  # Small canvases are drawn at least this large and shrunk, for smooth edges.
_SHIFT = 4  # OpenCV takes coordinates in 16ths of a pixel.
_GREY = np.array([0.299, 0.587, 0.114])

_NAMES = ("mypaint-1.5", "mypaint")  # What libmypaint may be installed as.
_INSTALL = (
    "On Debian or Ubuntu, install libmypaint-1.5-1 and mypaint-brushes; or leave --brush out."
)
_TILE = 64  # The side of libmypaint's tiles, in pixels.
_WHITE = 32768  # A new surface holds 65535, which is out of range.
_SECONDS_PER_SEGMENT = 0.1

cv2.setNumThreads(1)


class Stroke(NamedTuple):
    """A quadratic curve, along which the pressure goes from `first_pressure` to `pressure`."""

    start: Point
    control: Point  # The curve passes through it.
    end: Point
    first_pressure: float
    pressure: float
    radius: float
    colour: Colour

    @property
    def handle(self) -> Point:
        """The Bézier control point that makes the curve pass through `control`."""
        (sx, sy), (cx, cy), (ex, ey) = self.start, self.control, self.end
        return 2 * cx - (sx + ex) / 2, 2 * cy - (sy + ey) / 2

    def path(self, segments: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns [segments + 1, 2] points along the curve, and the pressure at each."""
        basis, ramp = _curve_weights(segments)
        pressures = self.first_pressure + ramp * (self.pressure - self.first_pressure)
        return basis @ np.array([self.start, self.handle, self.end]), pressures

    def width(self, pressure: Any) -> Any:
        """Returns the width of a plain round brush, which pressure widens a little."""
        return 2 * self.radius * (pressure / _USUAL_PRESSURE) ** 0.25


class Stamp(NamedTuple):
    """A filled shape, which is what an action leaves on the `simple` canvas."""

    shape: str  # "circle" or "square".
    centre: Point
    radius: float
    colour: Colour


Mark = Stroke | Stamp


@functools.cache
def _curve_weights(segments: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the Bézier basis at each point, and how far the pressure has changed by there."""
    t = np.linspace(0, 1, segments + 1)
    basis = np.stack([(1 - t) ** 2, 2 * t * (1 - t), t**2], axis=1)
    return basis, np.interp(t, (0, 0.25, 0.75, 1), (0, 0.5, 0.5, 1))


class Surface(abc.ABC):
    """A square image that a canvas draws on."""

    def __init__(self, side: int, channels: int, segments: int) -> None:
        self.side, self.channels, self.segments = side, channels, segments

    @abc.abstractmethod
    def clear(self) -> None:
        """Makes it white. Call before anything else."""

    @abc.abstractmethod
    def draw(self, stroke: Stroke, continued: bool) -> None:
        """Draws a stroke. It is `continued` if the pen has stayed down since the last one."""

    @abc.abstractmethod
    def pixels(self) -> np.ndarray:
        """Returns a new [side, side, channels] array of uint8."""

    def close(self) -> None:  # noqa: B027
        pass


class PlainSurface(Surface):
    """Draws with OpenCV, as a plain round brush."""

    def __init__(self, side: int, channels: int, segments: int) -> None:
        super().__init__(side, channels, segments)
        self._scale = -(-_FINE_SIDE // side)
        self._image = np.empty((side * self._scale, side * self._scale, channels), np.uint8)

    def clear(self) -> None:
        self._image[:] = 255

    def draw(self, stroke: Stroke, continued: bool) -> None:
        points, pressures = stroke.path(self.segments)
        points, ink = self._fixed_point(points), self._ink(stroke.colour)
        if stroke.first_pressure == stroke.pressure:
            pieces = [(points, stroke.pressure)]
        else:
            pieces = [(points[i : i + 2], pressures[i + 1]) for i in range(self.segments)]
        for piece, pressure in pieces:
            # OpenCV's lines come out one pixel wider than it is asked for.
            width = max(1, round(stroke.width(pressure) * self._scale) - 1)
            cv2.polylines(self._image, [piece], False, ink, width, cv2.LINE_8, _SHIFT)

    def stamp(self, stamp: Stamp) -> None:
        centre, ink = self._fixed_point(np.array(stamp.centre)), self._ink(stamp.colour)
        radius = round((stamp.radius * self._scale - 0.5) * 2**_SHIFT)
        if stamp.shape == "circle":
            cv2.circle(self._image, centre.tolist(), radius, ink, cv2.FILLED, shift=_SHIFT)
        else:
            corners = (centre - radius).tolist(), (centre + radius).tolist()
            cv2.rectangle(self._image, *corners, ink, cv2.FILLED, shift=_SHIFT)

    def pixels(self) -> np.ndarray:
        shrunk = cv2.resize(self._image, (self.side, self.side), interpolation=cv2.INTER_AREA)
        return shrunk.reshape(self.side, self.side, self.channels)

    def _fixed_point(self, points: np.ndarray) -> np.ndarray:
        """Converts to OpenCV's coordinates, which count from the first pixel's centre."""
        return np.asarray((points * self._scale - 0.5) * 2**_SHIFT).round().astype(np.int32)

    def _ink(self, colour: Colour) -> Colour:
        return colour if self.channels == 3 else (round(_GREY @ colour),)


class MyPaintSurface(Surface):
    """Draws with a MyPaint brush, by calling libmypaint through ctypes."""

    def __init__(self, side: int, channels: int, segments: int, brush_text: str) -> None:
        super().__init__(side, channels, segments)
        self._library, self._brush_text = library(), brush_text.encode()
        self._tiles = -(-side // _TILE)
        self._surface = self._library.mypaint_fixed_tiled_surface_new(*[self._tiles * _TILE] * 2)
        self._brush = None

    def clear(self) -> None:
        # Only a new brush repeats its random dabs.
        self._drop_brush()
        self._brush = self._library.mypaint_brush_new()
        self._library.mypaint_brush_from_defaults(self._brush)
        self._library.mypaint_brush_from_string(self._brush, self._brush_text)
        self._read_tiles(whiten=True)

    def draw(self, stroke: Stroke, continued: bool) -> None:
        lib, brush, surface = self._library, self._brush, self._surface
        hsv = colorsys.rgb_to_hsv(*(part / 255 for part in stroke.colour))
        names = (b"radius_logarithmic", b"color_h", b"color_s", b"color_v")
        for name, value in zip(names, (math.log(stroke.radius), *hsv), strict=True):
            lib.mypaint_brush_set_base_value(
                brush, lib.mypaint_brush_setting_from_cname(name), value
            )
        lib.mypaint_surface_begin_atomic(surface)
        if not continued:
            lib.mypaint_brush_reset(brush)
            lib.mypaint_brush_new_stroke(brush)
            lib.mypaint_brush_stroke_to(
                brush, surface, *stroke.start, 0, 0, 0, _SECONDS_PER_SEGMENT
            )
        for (x, y), pressure in zip(*stroke.path(self.segments), strict=True):
            lib.mypaint_brush_stroke_to(brush, surface, x, y, pressure, 0, 0, _SECONDS_PER_SEGMENT)
        lib.mypaint_surface_end_atomic(surface, (c_int * 4)())

    def pixels(self) -> np.ndarray:
        rgba = self._read_tiles()[: self.side, : self.side].astype(np.float32)
        on_white = rgba[..., :3] + (_WHITE - rgba[..., 3:])  # Colours are premultiplied.
        rgb = (on_white * (255 / _WHITE)).round().clip(0, 255).astype(np.uint8)
        return rgb if self.channels == 3 else cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[..., None]

    def close(self) -> None:
        self._drop_brush()
        if self._surface:
            self._library.mypaint_surface_unref(self._surface)
        self._surface = None

    def _drop_brush(self) -> None:
        if self._brush:
            self._library.mypaint_brush_unref(self._brush)
        self._brush = None

    def _read_tiles(self, whiten: bool = False) -> np.ndarray:
        lib, request = self._library, _TileRequest()
        image = np.empty((self._tiles, _TILE, self._tiles, _TILE, 4), np.uint16)
        for row, column in np.ndindex(self._tiles, self._tiles):
            lib.mypaint_tile_request_init(request, 0, column, row, not whiten)
            lib.mypaint_tiled_surface_tile_request_start(self._surface, request)
            tile = np.ctypeslib.as_array(request.buffer, (_TILE, _TILE, 4))
            if whiten:
                tile[:] = _WHITE
            image[row, :, column] = tile
            lib.mypaint_tiled_surface_tile_request_end(self._surface, request)
        return image.reshape(self._tiles * _TILE, -1, 4)


class _TileRequest(ctypes.Structure):
    """libmypaint's `MyPaintTileRequest`."""

    _fields_ = (
        *[(name, c_int) for name in ("tx", "ty", "readonly")],
        ("buffer", POINTER(c_uint16)),
        ("context", c_void_p),
        *[(name, c_int) for name in ("thread_id", "mipmap_level")],
    )


_REQUEST = POINTER(_TileRequest)
_SIGNATURES = {  # The result, then the arguments.
    "fixed_tiled_surface_new": (c_void_p, c_int, c_int),
    "surface_unref": (None, c_void_p),
    "surface_begin_atomic": (None, c_void_p),
    "surface_end_atomic": (None, c_void_p, POINTER(c_int)),
    "brush_new": (c_void_p,),
    "brush_unref": (None, c_void_p),
    "brush_from_defaults": (None, c_void_p),
    "brush_from_string": (c_int, c_void_p, c_char_p),
    "brush_setting_from_cname": (c_int, c_char_p),
    "brush_input_from_cname": (c_int, c_char_p),
    "brush_set_base_value": (None, c_void_p, c_int, c_float),
    "brush_reset": (None, c_void_p),
    "brush_new_stroke": (None, c_void_p),
    "brush_stroke_to": (c_int, c_void_p, c_void_p, *[c_float] * 5, c_double),
    "tile_request_init": (None, _REQUEST, *[c_int] * 4),
    "tiled_surface_tile_request_start": (None, c_void_p, _REQUEST),
    "tiled_surface_tile_request_end": (None, c_void_p, _REQUEST),
}


@functools.cache
def library() -> ctypes.CDLL:
    """Loads libmypaint, and declares the functions that are used here."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # A canvas is a tile or a few.
    try:
        found = ctypes.CDLL(next(filter(None, map(ctypes.util.find_library, _NAMES))))
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(found, f"mypaint_{name}")
            function.restype, function.argtypes = result, arguments
    except (StopIteration, OSError, AttributeError):
        raise UsageError(f"--brush needs libmypaint 1.x, which is missing. {_INSTALL}") from None
    return found


def read_brush(name: str) -> str:
    """Returns the checked JSON of a .myb file, or of the installed brush with that name."""
    library()
    path = expand_path(name)
    if not path.is_file():
        roots = (os.environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share").split(":")
        found = (p for root in roots for p in Path(root).glob("mypaint-data/1.0/brushes/*/*.myb"))
        installed = {each.stem: each for each in sorted(found, reverse=True)}
        if name not in installed:
            hint = suggest(name, installed) if installed else f" {_INSTALL}"
            raise UsageError(f"--brush={name} is no file and no installed brush.{hint}")
        path = installed[name]
    try:
        brush = json.loads(read_small_file(path, f"--brush={name}"))
        # The library aborts the process on much that it does not expect.
        return json.dumps(
            {"version": 3, "settings": dict(map(_checked_brush_setting, brush["settings"].items()))}
        )
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
        OverflowError,
    ) as error:
        raise UsageError(f"--brush={name} is not a version 3 .myb brush: {error}.") from None


def _checked_brush_setting(entry: tuple[str, dict[str, object]]) -> tuple[str, object]:
    name, values = entry
    base, inputs = values["base_value"], values["inputs"]
    if library().mypaint_brush_setting_from_cname(name.encode()) < 0:
        raise ValueError(f"this libmypaint has no setting {name}")
    if not (isinstance(base, int | float) and math.isfinite(base) and isinstance(inputs, dict)):
        raise ValueError(f"{name} needs a number as base_value, and a table of inputs")
    for source, points in inputs.items():
        curve = np.array(points, float).reshape(-1, 2)
        known = library().mypaint_brush_input_from_cname(source.encode()) >= 0
        if not (known and 2 <= len(curve) <= 64 and (np.diff(curve[:, 0]) >= 0).all()):
            raise ValueError(f"{name} has an unusable curve for {source}")
    return name, {"base_value": base, "inputs": inputs}


def as_json(marks: Sequence[Mark], side: int) -> dict[str, Any]:
    strokes = [mark._asdict() | {"colour": _hex(mark.colour)} for mark in marks]
    return {"width": side, "height": side, "strokes": strokes}


def as_svg(marks: Sequence[Mark], side: int, shown_side: int) -> str:
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {side} {side}" '
        f'width="{shown_side}" height="{shown_side}">',
        f'<rect width="{side}" height="{side}" fill="#ffffff"/>',
    ]
    return "\n".join([*lines, *map(_element, marks), "</svg>\n"])


def _element(mark: Mark) -> str:
    ink = _hex(mark.colour)
    if isinstance(mark, Stroke):
        start, handle, end = (f"{x:.2f} {y:.2f}" for x, y in (mark.start, mark.handle, mark.end))
        width = mark.width((mark.first_pressure + mark.pressure) / 2)
        return (
            f'<path d="M {start} Q {handle} {end}" fill="none" stroke="{ink}" '
            f'stroke-width="{width:.2f}" stroke-linecap="round" stroke-linejoin="round"/>'
        )
    (x, y), r = mark.centre, mark.radius
    if mark.shape == "circle":
        return f'<circle cx="{x:.2f}" cy="{y:.2f}" r="{r}" fill="{ink}"/>'
    return f'<rect x="{x - r:.2f}" y="{y - r:.2f}" width="{2 * r}" height="{2 * r}" fill="{ink}"/>'


def _hex(colour: Colour) -> str:
    return f"#{bytes(colour).hex()}"
