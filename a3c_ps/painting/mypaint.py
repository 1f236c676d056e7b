"""A surface that libmypaint draws on, through ctypes."""

import colorsys
import ctypes
import ctypes.util
import functools
import json
import math
import os
from ctypes import POINTER, c_char_p, c_double, c_float, c_int, c_uint16, c_void_p
from pathlib import Path

import cv2
import numpy as np

from a3c_ps.config.limits import read_small_file
from a3c_ps.config.syntax import expand_path
from a3c_ps.errors import UsageError, suggest
from a3c_ps.painting.strokes import Stroke
from a3c_ps.painting.surface import Surface

_NAMES = ("mypaint-1.5", "mypaint")
_INSTALL = (
    "On Debian or Ubuntu, install libmypaint-1.5-1 and mypaint-brushes; or leave --brush out."
)
_TILE = 64
_WHITE = 32768  # A new surface holds 65535, which is out of range.
_SECONDS_PER_SEGMENT = 0.1


class _TileRequest(ctypes.Structure):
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
    """The JSON of a .myb file, or of the installed brush with that name."""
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
            {"version": 3, "settings": dict(map(_checked, brush["settings"].items()))}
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


def _checked(entry: tuple[str, dict[str, object]]) -> tuple[str, object]:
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


class MyPaintSurface(Surface):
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
