"""The networks' settings, and the built-in torsos as plain data.

Shapes and sizes can thus be checked without TensorFlow.
"""

import dataclasses
import math
import re
from typing import TYPE_CHECKING, NamedTuple

from a3c_ps.config import syntax
from a3c_ps.config.defaults import Auto, EnvKind, Values
from a3c_ps.config.fields import Checked, setting
from a3c_ps.config.limits import MAX_SAMPLES, MAX_UNITS

if TYPE_CHECKING:
    from a3c_ps.envs.spec import ActionSpace

HEIGHT, WIDTH = 0, 1  # An image's axes.
_RANDOM_PLAY_STEPS = 3200
_STANDARDIZE = {"input_norm": ("standardize",)}


@dataclasses.dataclass(frozen=True)
class Conv:
    """A convolution, followed by a ReLU."""

    filters: int
    size: int
    stride: int = 1
    width: int | None = None  # Of the kernel, if it is not square.

    def side(self, axis: int) -> int:
        return self.width if self.width and axis == WIDTH else self.size


@dataclasses.dataclass(frozen=True)
class Pool:
    """A square max pooling, whose stride is its size."""

    size: int = 2


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A torso: convolutions and poolings, followed by dense layers."""

    frame_size: int  # The width and height that it implies.
    layers: tuple[Conv | Pool, ...] = ()
    padding: str = "valid"
    dense: tuple[int, ...] = ()
    dense_activation: str = "relu"
    frame_width: int | None = None  # If it differs from the height.
    has_glimpse: bool = False  # Beside the convolutions, where the observation is one picture.

    def output_side(self, side: int, axis: int = HEIGHT) -> int:
        """Returns what the layers leave of an image's side: below 1 if the image is too small."""
        for layer in self.layers:
            if isinstance(layer, Pool):
                side //= layer.size
            elif self.padding == "same":
                side = math.ceil(side / layer.stride)
            else:
                side = (side - layer.side(axis)) // layer.stride + 1
        return side

    def seen_side(self, side: int, axis: int = HEIGHT) -> int:
        """Returns how much of an image's side reaches the output. Strides can miss the far edge."""
        sides = [
            dataclasses.replace(self, layers=self.layers[:i]).output_side(side, axis)
            for i in range(len(self.layers) + 1)
        ]
        seen = sides[-1]
        for layer, before in zip(reversed(self.layers), reversed(sides[:-1]), strict=True):
            if isinstance(layer, Pool):
                seen *= layer.size
            elif self.padding == "same":
                seen = before
            else:
                seen = (seen - 1) * layer.stride + layer.side(axis)
        return seen


CUSTOM = Architecture(84)  # Nothing is known of a user's own torso.
# 42x40 divides Atari's screen evenly, which is the fastest way to shrink it.
_COMPACT = Architecture(
    42, (Conv(16, 4, 2), Conv(32, 4, 2, width=3), Conv(32, 3, 2)), dense=(256,), frame_width=40
)
ARCHITECTURES = {
    "compact": _COMPACT,
    "glimpse": dataclasses.replace(_COMPACT, has_glimpse=True),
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


def grid_architecture(side: int) -> Architecture:
    """Returns the convolutions for a grid, which first halve a large one to about ten cells."""
    halvings = max(0, math.ceil(math.log2(side / 12)))
    return Architecture(side, (*[Conv(32, 4, 2)] * halvings, Conv(16, 3), Conv(16, 3)), "same")


def network_name(text: str) -> None:
    """Checks the syntax of --network."""
    if text not in ARCHITECTURES and not re.fullmatch(r"[\w.]+:[\w.]+", text):
        raise ValueError(f"one of {', '.join(ARCHITECTURES)}, or MODULE:FUNCTION")


class Head(NamedTuple):
    """A policy's last layer."""

    name: str  # "logits", or "means" for continuous actions.
    size: int
    reals: int = 0  # After logits: how many of its outputs are means.


def head_of(actions: "ActionSpace") -> Head:
    from a3c_ps.envs.spec import ContinuousActions, MixedActions

    if isinstance(actions, ContinuousActions):
        return Head("means", actions.width)
    if isinstance(actions, MixedActions):
        reals = actions.continuous.width
        return Head("logits", actions.discrete.outputs + reals, reals)
    return Head("logits", actions.outputs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkSettings(Checked):
    """The network."""

    network: str = setting(
        "small",
        f"The torso: one of {', '.join(ARCHITECTURES)}, or MODULE:FUNCTION. "
        "auto: one that suits the observations and any --width and --height.",
        auto=lambda values: "mlp" if values.facts.kind is EnvKind.VECTOR else "small",
        syntax=network_name,
        any_case=True,
        fixed=True,
        common=True,
    )
    dense_sizes: str | None = setting(
        None,
        "The torso's dense layers, such as 64,64. auto: the network's own.",
        syntax=syntax.layer_sizes,
        fixed=True,
    )
    dense_activation: str | None = setting(
        None,
        "Their activation. auto: the network's own.",
        choices=("relu", "prelu", "tanh"),
        fixed=True,
    )
    conv_padding: str | None = setting(
        None,
        "The convolutions' padding. auto: the network's own.",
        choices=("valid", "same"),
        fixed=True,
    )
    layer_norm: bool = setting(
        False, "Normalise each dense layer before its activation.", fixed=True
    )
    initializer: str = setting(
        "orthogonal",
        "The first weights.",
        choices=("orthogonal", "glorot", "fan_in", "he"),
        fixed=True,
    )
    input_norm: str = setting(
        "standardize",
        "standardize: by measured statistics. scale: divide pixels by --input_scale.",
        choices=("standardize", "scale"),
        fixed=True,
    )
    input_scale: float = setting(255.0, "That divisor.", above=0, fixed=True)
    input_norm_steps: int = setting(
        0,
        f"Random steps behind the first input statistics; 0: {_RANDOM_PLAY_STEPS:,}, but none with "
        "--running_inputs.",
        minimum=0,
        maximum=MAX_SAMPLES,
        fixed=True,
        needs=_STANDARDIZE,
    )
    running_inputs: bool = setting(
        True,
        "standardize: keep the statistics up to date with what all workers see, unless --init_from "
        "brings its own.",
        fixed=True,
        needs=_STANDARDIZE,
    )
    input_clip: float = setting(
        10.0,
        "Clip standardized inputs to this size; 0: no clipping.",
        minimum=0,
        fixed=True,
        needs=_STANDARDIZE,
    )
    sparse_input_size: float = setting(
        0.5,
        "The size at which a mostly constant feature is seen when it departs, as a rare one-hot "
        "does; 0: as many standard deviations as that is.",
        minimum=0,
        fixed=True,
        needs=_STANDARDIZE,
    )
    slow_pixel_gain: float = setting(
        0.2,
        "Dim pixels that change slowly, such as a score's, as far as this factor; 1: never. "
        "Statistics from --init_from keep their own.",
        above=0,
        maximum=1,
        fixed=True,
        needs=_STANDARDIZE,
    )
    frame_differences: bool = setting(
        False, "Show older frames as differences from the next newer one.", fixed=True
    )

    @property
    def has_custom_torso(self) -> bool:
        return self.network not in ARCHITECTURES

    @property
    def has_running_inputs(self) -> bool:
        return self.running_inputs and self.input_norm == "standardize"

    @property
    def random_play_steps(self) -> int:
        """Running statistics need no steps of their own, as they begin with the first rollout."""
        if self.input_norm != "standardize":
            return 0
        return self.input_norm_steps or (0 if self.has_running_inputs else _RANDOM_PLAY_STEPS)

    def architecture(self) -> Architecture:
        own = ARCHITECTURES.get(self.network, CUSTOM)
        return dataclasses.replace(
            own,
            padding=self.conv_padding or own.padding,
            dense=syntax.layer_sizes(self.dense_sizes) if self.dense_sizes else own.dense,
            dense_activation=self.dense_activation or own.dense_activation,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ColumnSettings(NetworkSettings):
    """The actor-critic network (`a3c` and `ppo`)."""

    lstm: bool = setting(False, "Put an LSTM after the torso.", fixed=True, common=True)
    lstm_size: int = setting(
        256, "The LSTM's units.", minimum=1, maximum=MAX_UNITS, fixed=True, needs={"lstm": (True,)}
    )
    shared_torso: bool = setting(True, "Policy and value share one torso.", fixed=True)
    head_size: int = setting(
        0,
        "A hidden layer of this size in each of the two heads; 0: none.",
        minimum=0,
        maximum=MAX_UNITS,
        fixed=True,
    )
    initial_std: float = setting(
        1.0,
        "The first standard deviation of continuous actions, whose bounds count as -1 and 1.",
        minimum=1e-6,
        maximum=100,
        fixed=True,
    )


def _compact_if_it_fits(values: Values) -> str:
    fits = values["height"] in (None, _COMPACT.frame_size)
    return "compact" if fits and values["width"] in (None, _COMPACT.frame_width) else "small"


def _glimpse_if_it_fits(values: Values) -> str:
    """One frame alone does not show what an action has moved."""
    network = _compact_if_it_fits(values)
    return "glimpse" if network == "compact" and values["frame_stack"] != 1 else network


# For presets. `compact` is cut to its own frame size, where `small` takes any.
COMPACT = Auto(_compact_if_it_fits)
GLIMPSE = Auto(_glimpse_if_it_fits)
