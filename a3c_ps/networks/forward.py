"""Calls a network on NumPy batches of any size."""

import numpy as np

from a3c_ps.compiled import Compiled
from a3c_ps.errors import DivergedError


def forward(network: Compiled, *batches: np.ndarray) -> np.ndarray:
    """Calls a network that gives one row per input."""
    count = len(batches[0])
    if (padded := _padded(count)) > count:
        batches = tuple(batch[np.arange(padded) % count] for batch in batches)
    return finite(network(*batches).numpy()[:count])


def _padded(count: int) -> int:
    """Kernels are built for each size of batch, and kept. This leaves 16 sizes per doubling."""
    unit = 1 << max(0, count.bit_length() - 5)
    return max(2, -(-count // unit) * unit)  # oneDNN is 15 times as slow on one row as on two.


def finite(rows: np.ndarray) -> np.ndarray:
    if not np.isfinite(rows).all():
        raise DivergedError("The network's output is not finite: try a lower --learning_rate")
    return rows
