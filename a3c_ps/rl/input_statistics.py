"""The mean and the scale by which a network standardises each input.

Pixels are bytes, so their sums are exact and no reading can be wild. Any other feature may have any
origin, any unit and stray values. It is measured on a sample, by order statistics that follow every
shift and scaling of the feature.
"""

import numpy as np

from a3c_ps.envs.spec import EnvSpec, Part

MEAN, SCALE = "input/mean", "input/scale"  # The names of the input layer's weights.

# A sample's first rows hold values at which each feature changed. So a feature that is too rare for
# the other rows still has a unit.
CHANGE_ROWS = 8
_SAMPLE_VALUES = 2**19  # A sample of many features has fewer rows.
_LEAST_ROWS, _MOST_ROWS = 128, 4096
_RARE = 0.05  # Values in up to this share of the steps can be outliers.
_FENCE = 10  # An outlier is so many times as far from the median as the values that are not rare.
# A pixel is slow if less than this share of its variance is new at each step. One that keeps its
# value for N steps, and then draws another, has 1 / N.
_SLOW_SHARE = 0.1


def sample_shape(spec: EnvSpec) -> tuple[int, int]:
    """Returns a sample's rows and columns. A grid has one column for each channel."""
    columns = sum(part.shape[-1] for part in parts_of(spec) if part.kind != "image")
    return min(max(_SAMPLE_VALUES // max(columns, 1), _LEAST_ROWS), _MOST_ROWS), columns


def pixel_count(spec: EnvSpec) -> int:
    return sum(part.size for part in parts_of(spec) if part.kind == "image")


def draw_sample(
    frames: np.ndarray, spec: EnvSpec, share: float, random: np.random.Generator
) -> np.ndarray:
    """Returns a sample with about `share` of its rows from [N, ...] frames, and NaN elsewhere.

    One of its `CHANGE_ROWS` also gets the first change of each feature that has any.
    """
    sample = np.full(sample_shape(spec), np.nan)
    rows = random.permutation(len(sample))[: random.binomial(len(sample), share)]
    if share < 1:
        rows = rows[rows >= CHANGE_ROWS]
    change_row, start = random.integers(CHANGE_ROWS), 0
    for part, values in _split(frames, spec).items():
        if part.kind == "image":
            continue
        values = values.reshape(-1, part.shape[-1])
        own = sample[:, start : start + values.shape[1]]
        start += values.shape[1]
        picks = random.choice(len(values), min(len(values), len(rows)), replace=False)
        own[rows] = values[np.resize(picks, len(rows))]
        first_change = (values != values[0]).argmax(axis=0)
        (changed,) = first_change.nonzero()
        own[change_row, changed] = values[first_change[changed], changed]
    return sample


def pixel_moments(frames: np.ndarray, earlier: np.ndarray, spec: EnvSpec) -> np.ndarray:
    """Returns each pixel's count, sum, sum of squares and sum of squared changes, as [4, pixels].

    The changes are from each of the `earlier` frames to its own of the [N, ...] `frames`.
    """
    pixels = _pixels(frames, spec)
    total = pixels.sum(axis=0, dtype=np.float64)
    changes = np.subtract(pixels, _pixels(earlier, spec), dtype=np.int16)
    squares = (np.einsum("np,np->p", each, each, dtype=np.float64) for each in (pixels, changes))
    return np.stack([np.full_like(total, len(frames)), total, *squares])


def _pixels(frames: np.ndarray, spec: EnvSpec) -> np.ndarray:
    images = [each for part, each in _split(frames, spec).items() if part.kind == "image"]
    return np.hstack([np.zeros((len(frames), 0), np.uint8), *images])


def unpacked(frames: np.ndarray, spec: EnvSpec) -> np.ndarray:
    """Returns the [N, inputs] values in [N, ...] frames."""
    return np.hstack(list(_split(frames, spec).values()))


def input_statistics(
    sample: np.ndarray,
    moments: np.ndarray,
    spec: EnvSpec,
    running: bool,
    sparse_size: float,
    slow_gain: float,
) -> np.ndarray:
    """Returns each input's mean and scale, as [2, ...], from a sample and from `pixel_moments`.

    An input that has never varied has no known unit. `running` statistics hide it until it does
    vary, and fixed ones leave its size as it is.
    """
    features, pairs = mean_and_spread(sample, sparse_size), []
    for part in parts_of(spec):
        if part.kind == "image":
            own, moments = np.split(moments, [part.size], axis=1)
            mean, spread = _of_image(own, slow_gain)
        else:
            own, features = np.split(features, [part.shape[-1]], axis=1)
            mean, spread = np.tile(own, part.size // part.shape[-1])
        varies = spread > np.finfo(spec.float_type).tiny
        pairs.append([mean, np.where(varies, 1 / np.where(varies, spread, 1), not running)])
    return np.hstack(pairs).reshape(2, *spec.unpacked.shape[1:])


@np.errstate(over="ignore")  # What overflows is an outlier.
def mean_and_spread(sample: np.ndarray, sparse_size: float) -> np.ndarray:
    """Returns the mean and the standard deviation of each column without its outliers, as [2, C].

    A feature that is mostly constant has a small standard deviation, which would make its rare
    values huge, and many such features would drown the rest. So unless `sparse_size` is 0, the
    spread is at least what brings those values to that size, times the share of constant steps.
    """
    columns = np.ascontiguousarray(sample.T)
    drawn = slice(CHANGE_ROWS, None)
    medians = np.quantile(columns[:, drawn], 0.5, axis=1, method="lower", keepdims=True)
    distances = np.abs(columns - medians)
    # At most half of the values that differ from the median can be outliers.
    rank = np.minimum(np.count_nonzero(distances, axis=1) // 2, int(_RARE * len(sample)))
    usual = np.take_along_axis(np.sort(distances), -1 - rank[:, None], axis=1)
    is_kept = distances / _FENCE <= usual
    units = np.where(usual > 0, usual, 1)  # In these, squares neither overflow nor vanish.
    values = np.where(is_kept, columns - medians, 0) / units
    mean = values[:, drawn].mean(axis=1, where=is_kept[:, drawn])
    std = values[:, drawn].std(axis=1, where=is_kept[:, drawn])
    size = np.sqrt(np.square(values).sum(axis=1) / np.count_nonzero(values, axis=1).clip(1))
    least = (distances[:, drawn] == 0).mean(axis=1) * size / (sparse_size or np.inf)
    spread = np.maximum(std, least)
    return np.stack([medians[:, 0] + mean * units[:, 0], spread * units[:, 0]])


def _of_image(moments: np.ndarray, slow_gain: float) -> np.ndarray:
    """All pixels share one spread, since most never change.

    It is taken after centring, so that the few things that move come out large. Slow pixels, such
    as a score's, are dimmed as far as `slow_gain`: they tell one stretch of play from all others,
    so a network can use them to learn its luck by heart.
    """
    mean, squares, changes = moments[1:] / moments[0]
    variance = np.maximum(squares - np.square(mean), 0)
    shares = np.divide(changes, 2 * variance, out=np.zeros_like(mean), where=variance > 0)
    gains = np.clip(np.square(shares / _SLOW_SHARE), slow_gain, 1)
    gains[variance == 0] = gains.max()  # Their pace is not known yet.
    return np.stack([mean, 2 * np.sqrt(np.mean(variance * np.square(gains))) / gains])


def parts_of(spec: EnvSpec) -> tuple[Part, ...]:
    kind = "image" if spec.is_image else "vector"
    return spec.inputs or (Part("observations", kind, spec.shape[1:], spec.dtype),)


def _split(frames: np.ndarray, spec: EnvSpec) -> dict[Part, np.ndarray]:
    """Returns each part's [N, size] values."""
    arrays = spec.split(frames) if spec.parts else dict.fromkeys(parts_of(spec), frames)
    return {part: arrays[part].reshape(len(frames), -1) for part in parts_of(spec)}
