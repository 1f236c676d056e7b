"""The input statistics follow any origin and unit, and ignore stray values."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from a3c_ps.envs.spec import DiscreteActions, EnvSpec, Part
from a3c_ps.networks.config import NetworkSettings
from a3c_ps.networks.inputs import Normalize, needs_float64
from a3c_ps.rl import input_statistics as measure
from a3c_ps.rundir.migrations.checkpoints import _sample_like

ACTIONS = DiscreteActions((2,))
STEPS = 4000
FEATURES = {
    "normal": lambda random: random.normal(size=STEPS),
    "uniform": lambda random: random.random(STEPS),
    "skewed": lambda random: random.exponential(size=STEPS),
    "drifting": lambda random: random.normal(size=STEPS).cumsum(),
    "three cues": lambda random: random.integers(3, size=STEPS),
    "heavy tails": lambda random: random.standard_cauchy(STEPS),
    "rare one-hot": lambda random: random.random(STEPS) < 0.01,
    "contacts": lambda random: (random.random(STEPS) < 0.03) * random.uniform(-1, 1, STEPS),
}
generated = settings(derandomize=True, database=None, deadline=None, max_examples=40)
signs = st.sampled_from([-1, 1])
units = st.builds(lambda sign, power: sign * 10.0**power, signs, st.floats(-200, 200))
origins = st.builds(lambda sign, power: sign * 10.0**power, signs, st.floats(0, 12))
wild = st.builds(lambda sign, power: sign * 10.0**power, signs, st.floats(4, 300))
features = st.builds(
    lambda kind, seed: FEATURES[kind](np.random.default_rng(seed)).astype(float),
    st.sampled_from(sorted(FEATURES)),
    st.integers(0, 1000),
)


def statistics_of(frames, spec=None, running=True, sparse_size=0.5, slow_gain=0.2):
    if spec is None:
        frames = frames[:, None]
        spec = EnvSpec((1, 1), ACTIONS, float_type=frames.dtype.name)
    sample = measure.draw_sample(frames, spec, 1, np.random.default_rng(0))
    moments = measure.pixel_moments(frames, np.roll(frames, 1, axis=0), spec)
    return measure.input_statistics(sample, moments, spec, running, sparse_size, slow_gain)


def layer_for(values):
    layer = Normalize(NetworkSettings(), EnvSpec((1, 1), ACTIONS, float_type=values.dtype.name))
    for weight, value in zip(layer.weights, statistics_of(values), strict=True):
        weight.assign(value)
    return layer


def inputs_of(values):
    """Returns what a network sees of one feature."""
    return layer_for(values)(tf.constant(values[:, None, None])).numpy()[:, 0, 0]


@pytest.mark.slow
@generated
@given(features, origins, units)
def test_a_network_sees_the_same_for_any_origin_and_unit(values, origin, unit):
    moved = inputs_of((values + origin) * unit)
    np.testing.assert_allclose(moved * np.sign(unit), inputs_of(values), atol=0.01)


@pytest.mark.slow
@generated
@given(st.integers(-(2**24) + 2, 2**24 - 2), st.integers(-100, 100))
def test_float32_features_lose_nothing_to_a_mean_that_float32_cannot_hold(origin, power):
    cues = np.arange(STEPS) % 2
    seen = inputs_of(np.float32((origin + cues) * 2.0**power))
    np.testing.assert_allclose(seen, cues - 0.5, atol=0.02)


@pytest.mark.slow
@generated
@given(features, st.lists(wild, min_size=1, max_size=12))
def test_stray_values_of_any_size_change_little(values, strays):
    dirty, places = values.copy(), slice(0, 100 * len(strays), 100)
    dirty[places] = strays
    seen, clean = inputs_of(dirty), inputs_of(values)
    assert np.abs(seen).max() <= 10
    seen[places] = clean[places]
    np.testing.assert_allclose(seen, clean, rtol=0.1, atol=0.05)


@pytest.mark.parametrize("kind", ["normal", "uniform", "skewed", "drifting", "three cues"])
def test_a_well_behaved_feature_gets_its_mean_and_standard_deviation(kind):
    values = FEATURES[kind](np.random.default_rng(0)).astype(float)
    np.testing.assert_allclose(
        inputs_of(values), (values - values.mean()) / values.std(), rtol=0.02, atol=0.02
    )


@pytest.mark.parametrize("steps", [2, 10, 100, 10_000, 1_000_000])
def test_a_feature_that_is_set_only_once_is_visible_and_not_blown_up(steps):
    values = np.zeros(steps)
    values[-1] = 7
    mean, scale = statistics_of(values)[:, 0]
    assert 7 * scale == pytest.approx(0.5 / (1 - 1 / steps), rel=0.01) and 0 <= mean <= 3.6


def test_a_constant_feature_is_hidden_only_by_running_statistics():
    assert statistics_of(np.full(10, 1e9)).tolist() == [[1e9], [0]]
    assert statistics_of(np.full(10, 1e9), running=False).tolist() == [[1e9], [1]]


def test_an_image_is_scaled_by_what_moves():
    frames = np.zeros((4, 2, 2), np.uint8)
    frames[:, 0, 0] = 200  # A bright wall, which must not shrink the ball.
    frames[:, 1, 1] = (0, 8, 0, 8)
    mean, scale = statistics_of(frames, EnvSpec((1, 2, 2), ACTIONS))
    np.testing.assert_array_equal(mean, [[200, 0], [0, 4]])
    np.testing.assert_allclose(scale, 1 / 4)


def blinking(*periods):
    """Returns frames of one row, whose pixels each flip after their own number of steps."""
    return (np.arange(1200)[:, None, None] // periods % 2 * 8).astype(np.uint8)


@pytest.mark.parametrize(
    ("periods", "slow_gain", "gains"),
    [
        ((1, 10, 30, 100, 1200), 0.2, (1, 1, 4 / 9, 0.2, 1)),
        ((1, 10, 30, 100, 1200), 1, (1, 1, 1, 1, 1)),
        ((100, 200, 1200), 0.2, (1, 1, 1)),  # In a slow world, nothing is dimmed.
    ],
)
def test_slow_pixels_are_dimmed_beside_fast_ones_in_a_picture_of_the_same_size(
    periods, slow_gain, gains
):
    frames = blinking(*periods)
    mean, scale = statistics_of(frames, EnvSpec((1, 1, len(periods)), ACTIONS), slow_gain=slow_gain)
    np.testing.assert_allclose(scale[0] / scale.max(), gains)
    assert ((frames - mean) * scale).std() == pytest.approx(0.5)


@pytest.mark.parametrize(("size", "seen"), [(0.5, 0.5), (0, 7)])
def test_a_rare_one_hot_is_seen_at_its_size_or_as_released_runs_saw_it(size, seen):
    mean, scale = statistics_of((np.arange(4000) % 50 == 0).astype("f"), sparse_size=size)
    assert (1 - mean) * scale == pytest.approx(seen, rel=0.05)


def test_a_grids_channels_are_measured_over_all_cells_and_a_sample_can_be_remade():
    grid = np.random.default_rng(0).normal([1e9, 0], [1, 1e-30], (500, 3, 3, 2))
    parts = (Part("map", "grid", (3, 3, 2), "float64"),)
    spec = EnvSpec((1, parts[0].bytes), ACTIONS, parts, float_type="float64")
    statistics = statistics_of(grid.reshape(500, -1).view(np.uint8), spec)
    np.testing.assert_allclose(statistics[1], [1, 1e30] * 9, rtol=0.03)
    sample = _sample_like(statistics, spec)
    remade = measure.input_statistics(
        sample, np.zeros((4, 0)), spec, running=True, sparse_size=0.5, slow_gain=1
    )
    np.testing.assert_allclose(remade, statistics, rtol=1e-6)


@pytest.mark.parametrize(
    ("origin", "unit", "needs"), [(10, 1, False), (5e6, 1, True), (0, 1e-60, True), (0, 1e60, True)]
)
def test_float64_is_needed_only_where_rounding_would_show(origin, unit, needs):
    layer = layer_for(origin + unit * np.random.default_rng(0).normal(size=100))
    assert needs_float64(weight.value for weight in layer.weights) == needs
