"""What an agent that plays games needs to say: how to act from saved weights."""

import abc
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from a3c_ps.cluster.layout import Tensors


class Graph(NamedTuple):
    """A player's network, for export."""

    # From observations and a [N, state_size] state, to named outputs and the next state. The first
    # output is what actions are chosen from.
    function: Callable[[tf.Tensor, tf.Tensor], tuple[dict[str, tf.Tensor], tf.Tensor]]
    variables: Sequence[tf.Variable]
    state_size: int = 0


class Player(abc.ABC):
    """Acts from saved weights."""

    @abc.abstractmethod
    def start(self, tensors: Tensors, count: int) -> None:
        """Takes a checkpoint's tensors, and begins `count` games."""

    @abc.abstractmethod
    def act(self, observations: np.ndarray, random: np.random.Generator) -> np.ndarray: ...

    @abc.abstractmethod
    def graph(self) -> Graph:
        """With the weights that `start` took."""

    def measures(self) -> dict[str, float]:
        """More numbers for an evaluation's row, once its games have been played."""
        return {}
