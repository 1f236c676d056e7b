"""Takes a gradient from the activations of the acting passes, with no second forward pass.

A `Tap` is given each costly layer's output, in the order in which they run, and returns the tensor
to go on with. The weights must not change between acting and the gradient.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

Tap = Callable[[tf.Tensor], tf.Tensor]


class Record:
    """A tap that notes what passes."""

    def __init__(self) -> None:
        self.outputs: list[tf.Tensor] = []

    def __call__(self, output: tf.Tensor) -> tf.Tensor:
        self.outputs.append(output)
        return output


class Recall(Record):
    """A tap that puts recorded outputs in their place, so that the layers never run."""

    def __init__(self, recorded: Sequence[tf.Tensor]) -> None:
        """With none, it changes nothing."""
        super().__init__()
        self._recorded = recorded

    def __call__(self, output: tf.Tensor) -> tf.Tensor:
        if not self._recorded:
            return output
        self.outputs.append(output)
        return self._recorded[len(self.outputs) - 1]

    def gradients(self, loss: tf.Tensor, weights: Sequence[tf.Variable]) -> list[tf.Tensor | None]:
        """The graph is cut at each recorded output, so the chain rule is carried across by hand."""
        sources = [*weights, *self._recorded]
        sums: list[tf.Tensor | None] = tf.gradients(loss, sources)
        for output in reversed(self.outputs):
            sources.pop()
            if (slope := sums.pop()) is not None:
                more = tf.gradients(output, sources, slope)
                sums = [_add(*pair) for pair in zip(sums, more, strict=True)]
        return sums


def _add(first: tf.Tensor | None, second: tf.Tensor | None) -> tf.Tensor | None:
    return second if first is None else first if second is None else first + second
