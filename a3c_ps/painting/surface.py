"""What a canvas draws on, and the one that OpenCV gives."""

import abc

import cv2
import numpy as np

from a3c_ps.painting.strokes import Colour, Stamp, Stroke

_FINE_SIDE = 112  # Small canvases are drawn at least this large and shrunk, for smooth edges.
_SHIFT = 4  # OpenCV takes coordinates in 16ths of a pixel.
_GREY = np.array([0.299, 0.587, 0.114])

cv2.setNumThreads(1)


class Surface(abc.ABC):
    def __init__(self, side: int, channels: int, segments: int) -> None:
        self.side, self.channels, self.segments = side, channels, segments

    @abc.abstractmethod
    def clear(self) -> None:
        """Makes it white. Call before anything else."""

    @abc.abstractmethod
    def draw(self, stroke: Stroke, continued: bool) -> None:
        """`continued`: the pen has stayed down since the last stroke."""

    @abc.abstractmethod
    def pixels(self) -> np.ndarray:
        """A new [side, side, channels] array of uint8."""

    def close(self) -> None:  # noqa: B027
        pass


class PlainSurface(Surface):
    def __init__(self, side: int, channels: int, segments: int, zoom: int = 1) -> None:
        """With `zoom`, `pixels` shows the same canvas that much larger."""
        super().__init__(side * zoom, channels, segments)
        fine = -(-_FINE_SIDE // self.side)
        self._scale = zoom * fine
        self._image = np.empty((self.side * fine, self.side * fine, channels), np.uint8)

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
        """OpenCV counts from the first pixel's centre."""
        return np.asarray((points * self._scale - 0.5) * 2**_SHIFT).round().astype(np.int32)

    def _ink(self, colour: Colour) -> Colour:
        return colour if self.channels == 3 else (round(_GREY @ colour),)
