"""What an action leaves on a canvas, as geometry, in pixels from the top left corner."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Point = tuple[float, float]
Colour = tuple[int, ...]
_USUAL_PRESSURE = 0.3


class Stroke(NamedTuple):
    start: Point
    control: Point  # The curve passes through it.
    end: Point
    first_pressure: float
    pressure: float
    radius: float
    colour: Colour

    @property
    def handle(self) -> Point:
        """Of the quadratic Bézier curve."""
        (sx, sy), (cx, cy), (ex, ey) = self.start, self.control, self.end
        return 2 * cx - (sx + ex) / 2, 2 * cy - (sy + ey) / 2

    def path(self, segments: int) -> tuple[np.ndarray, np.ndarray]:
        """[segments + 1, 2] points, and the pressure at each."""
        basis, ramp = _weights(segments)
        pressures = self.first_pressure + ramp * (self.pressure - self.first_pressure)
        return basis @ np.array([self.start, self.handle, self.end]), pressures

    def width(self, pressure: Any) -> Any:
        """Of a plain round brush, which pressure widens a little."""
        return 2 * self.radius * (pressure / _USUAL_PRESSURE) ** 0.25


class Stamp(NamedTuple):
    shape: str  # "circle" or "square".
    centre: Point
    radius: float
    colour: Colour


Mark = Stroke | Stamp


@functools.cache
def _weights(segments: int) -> tuple[np.ndarray, np.ndarray]:
    t = np.linspace(0, 1, segments + 1)
    basis = np.stack([(1 - t) ** 2, 2 * t * (1 - t), t**2], axis=1)
    return basis, np.interp(t, (0, 0.25, 0.75, 1), (0, 0.5, 0.5, 1))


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
