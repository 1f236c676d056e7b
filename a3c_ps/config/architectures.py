"""The built-in networks as plain data, so that they can be checked without TensorFlow."""

import dataclasses
import re


@dataclasses.dataclass(frozen=True)
class Conv:
    filters: int
    size: int
    stride: int = 1


@dataclasses.dataclass(frozen=True)
class Pool:
    size: int = 2


@dataclasses.dataclass(frozen=True)
class Architecture:
    frame_size: int  # The width and height that it implies.
    layers: tuple[Conv | Pool, ...] = ()
    padding: str = "valid"
    dense: tuple[int, ...] = ()
    dense_activation: str = "relu"

    def output_side(self, side: int) -> int:
        """What the layers leave of an image's side: below 1 if the image is too small."""
        for layer in self.layers:
            if isinstance(layer, Pool):
                side //= layer.size
            elif self.padding == "same":
                side = -(-side // layer.stride)
            else:
                side = (side - layer.size) // layer.stride + 1
        return side

    def seen_side(self, side: int) -> int:
        """How much of an image's side reaches the output. Strides can leave out the far edge."""
        sides = [
            dataclasses.replace(self, layers=self.layers[:i]).output_side(side)
            for i in range(len(self.layers) + 1)
        ]
        seen = sides[-1]
        for layer, before in zip(reversed(self.layers), reversed(sides[:-1]), strict=True):
            if isinstance(layer, Pool):
                seen *= layer.size
            elif self.padding == "same":
                seen = before
            else:
                seen = (seen - 1) * layer.stride + layer.size
        return seen


def network_name(text: str) -> None:
    if text not in ARCHITECTURES and not re.fullmatch(r"[\w.]+:[\w.]+", text):
        raise ValueError(f"one of {', '.join(ARCHITECTURES)}, or MODULE:FUNCTION")


CUSTOM = Architecture(84)  # Nothing is known of a user's own torso.
ARCHITECTURES = {
    "small": Architecture(42, (Conv(16, 4, 2), Conv(32, 4, 2)), dense=(256,)),
    "nips": Architecture(84, (Conv(16, 8, 4), Conv(32, 4, 2)), "same", dense=(256,)),
    "nature": Architecture(84, (Conv(32, 8, 4), Conv(64, 4, 2), Conv(64, 3)), dense=(512,)),
    "tensorpack": Architecture(
        84,
        (Conv(32, 5), Pool(), Conv(32, 5), Pool(), Conv(64, 4), Pool(), Conv(64, 3)),
        "same",
        dense=(512,),
        dense_activation="prelu",
    ),
    "vgg": Architecture(
        128,
        (
            *(Conv(16, 7, 4), Conv(32, 3), Pool()),
            *(Conv(64, 3), Conv(64, 3), Pool()),
            *(Conv(128, 3), Pool()),
        ),
        "same",
        dense=(512,),
    ),
    "linear": Architecture(84),
    "mlp": Architecture(42, dense=(64, 64), dense_activation="tanh"),
}
