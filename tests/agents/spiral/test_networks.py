"""The scores that SPIRAL's small network sums along strokes."""

import itertools

import numpy as np
import pytest

from a3c_ps.agents.spiral.networks import sum_along_strokes
from a3c_ps.agents.spiral.surfaces import Stroke

SIDE = 6
SAMPLES = 3


def interpolated(scores, x, y):
    cells = itertools.product(range(SIDE), repeat=2)
    return sum(
        scores[row, column]
        * max(0, 1 - abs(x * SIDE - column - 0.5))
        * max(0, 1 - abs(y * SIDE - row - 0.5))
        for row, column in cells
    )


@pytest.mark.parametrize("is_curve", [False, True])
def test_scores_are_summed_where_the_canvas_would_draw(is_curve):
    random = np.random.default_rng(0)
    scores = random.random((2, SIDE, SIDE), np.float32)
    pens, ends = random.random((2, 2, 2), np.float32)
    sums = sum_along_strokes(scores, pens, ends if is_curve else None, SAMPLES).numpy()
    for n, index in itertools.product(range(2), range(SIDE**2)):
        place = np.array([index % SIDE, index // SIDE]) / (SIDE - 1)
        control, end = (place, ends[n]) if is_curve else ((pens[n] + place) / 2, place)
        points, _ = Stroke(pens[n], control, end, 1, 1, 1, (0,)).path(2 * SAMPLES)
        expected = sum(interpolated(scores[n], x, y) for x, y in points[1::2])
        assert sums[n, index] == pytest.approx(expected, abs=1e-4)
