"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each layer's gradient statistics.

The costly half runs in the workers: each turns its gradients into steps, with statistics of its
own. The ps only applies momentum to those steps. So an update costs a ps less than Adam's, a matrix
may be cut across shards, and a restarted worker estimates its statistics again in a few updates.
"""

import math

import numpy as np

from a3c_ps.config.settings import OptimizerSettings
from a3c_ps.ps.layout import Shapes

_WARM_UP = 10  # Updates over which steps grow to full size, while the statistics are rough.
# What decays below these is set to 0, before it becomes a subnormal number, which is slow.
_NEGLIGIBLE_SHARE = 1e-12
_NEGLIGIBLE_SQUARE = 1e-30


class Soap:
    """Turns one worker's flat gradients into flat steps, whose elements are of size 1 or less."""

    def __init__(self, shapes: Shapes, settings: OptimizerSettings) -> None:
        self._settings = settings
        self._matrices = [_Matrix(shape, settings) for shape in matrix_shapes(shapes)]
        self._count = 0

    def step(self, gradient: np.ndarray) -> np.ndarray:
        """Takes and returns [P]. A gradient whose square is not finite gives NaN."""
        with np.errstate(over="ignore", invalid="ignore"):
            if not np.isfinite(np.dot(gradient, gradient)):
                return np.full_like(gradient, np.nan)
        self._count += 1
        count, period = self._count, self._settings.soap_refresh
        refresh = count % period == 0 or (count < period and count.bit_count() == 1)
        # The root corrects the bias of the mean squares, which start at 0.
        size = min(1, count / _WARM_UP) * math.sqrt(1 - self._settings.soap_decay**count)
        step, start = np.empty_like(gradient), 0
        for matrix in self._matrices:
            part = slice(start, start + matrix.squares.size)
            step[part] = matrix.step(gradient[part].reshape(matrix.squares.shape), refresh).ravel()
            start = part.stop
        step *= size
        return step


def matrix_shapes(shapes: Shapes) -> list[tuple[int, int]]:
    """Cuts a flat vector of weights into matrices, as [inputs, outputs].

    A kernel's leading axes are its inputs, and the bias that follows it is one more row. Any other
    tensor is one column.
    """
    matrices: list[tuple[int, int]] = []
    bias_shape = None
    for shape in shapes.values():
        if len(shape) > 1:
            matrices.append((math.prod(shape[:-1]), shape[-1]))
        elif shape == bias_shape:
            matrices[-1] = (matrices[-1][0] + 1, shape[0])
        else:
            matrices.append((math.prod(shape), 1))
        bias_shape = shape[-1:] if len(shape) > 1 else None
    return matrices


class _Matrix:
    """One layer's statistics. For its gradient G, the step is Q_L (G' / sqrt(V)) Q_Rᵀ.

    Here G' = Q_Lᵀ G Q_R, V is the running mean of G'², and Q_L and Q_R are the eigenvectors of the
    running means of G Gᵀ and Gᵀ G.
    """

    def __init__(self, shape: tuple[int, int], settings: OptimizerSettings) -> None:
        self._decay, self._epsilon = settings.soap_decay, settings.optimizer_epsilon
        self.squares = np.zeros(shape, np.float32)
        self._left, self._right = (
            _Basis(side) if 1 < side <= settings.soap_max_side else None for side in shape
        )

    def step(self, gradient: np.ndarray, refresh: bool) -> np.ndarray:
        left, right = self._left, self._right
        rotated = left.vectors.T @ gradient if left else gradient
        rotated = rotated @ right.vectors if right else rotated
        self.squares *= self._decay
        self.squares += (1 - self._decay) * np.square(rotated)
        step = rotated / (np.sqrt(self.squares) + self._epsilon)
        step = left.vectors @ step if left else step
        step = step @ right.vectors.T if right else step
        if left:
            left.add(gradient @ gradient.T, self._decay)
        if right:
            right.add(gradient.T @ gradient, self._decay)
        if refresh:  # The mean squares are carried over to the new bases.
            self.squares[self.squares < _NEGLIGIBLE_SQUARE] = 0
            if left:
                self.squares = left.refresh().T @ self.squares
            if right:
                self.squares = self.squares @ right.refresh()
        return step


class _Basis:
    """A running sum of Gram matrices, with an estimate of its eigenvectors as columns."""

    def __init__(self, side: int) -> None:
        self._sum = np.zeros((side, side), np.float32)
        self.vectors = np.eye(side, dtype=np.float32)

    def add(self, gram: np.ndarray, decay: float) -> None:
        self._sum *= decay
        self._sum += gram

    def refresh(self) -> np.ndarray:
        """Makes one step of QR iteration. Returns the squared cosines from old vectors to new."""
        old = self.vectors
        self._sum[np.abs(self._sum) < _NEGLIGIBLE_SHARE * np.abs(self._sum).max()] = 0
        product = self._sum @ old
        eigenvalues = np.einsum("ij,ij->j", old, product)
        self.vectors = np.linalg.qr(product[:, np.argsort(-eigenvalues, kind="stable")]).Q
        self.vectors[np.abs(self.vectors) < _NEGLIGIBLE_SHARE] = 0
        return np.square(old.T @ self.vectors)
