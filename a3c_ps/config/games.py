"""The settings of the agents that play gymnasium's and Atari's games."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

from a3c_ps.config import syntax
from a3c_ps.config.architectures import ARCHITECTURES, CUSTOM, Architecture, network_name
from a3c_ps.config.fields import Checked, setting
from a3c_ps.config.limits import MAX_FRAMES, MAX_SAMPLES
from a3c_ps.config.settings import EnvChoice, EnvKind, Settings

EVAL_EPISODES = 10  # When `eval` is given no number.


class EnvFacts(NamedTuple):
    """What settings may want to know of an environment."""

    is_image: bool
    frame_bytes: int
    actions: str  # In words.
    one_choice: bool  # An action is one of several.


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvSettings(EnvChoice):
    """The environment."""

    env_kwargs: str = setting(
        "",
        'Arguments for the environment, as JSON or a Python literal: {"size": 8}.',
        syntax=syntax.keywords,
        fixed=True,
    )
    frame_skip: str | None = setting(
        None,
        "Frames per step: a count, or a range such as 2-4. Unset: as the id implies.",
        syntax=syntax.skip_range,
        fixed=True,
    )
    frame_stack: int | None = setting(
        None,
        "Frames per observation. Unset: 4 images or 1 vector.",
        minimum=1,
        maximum=MAX_FRAMES,
        fixed=True,
    )
    stack_padding: str = setting(
        "zero",
        "What fills the stack when a game starts: zeros or the first frame.",
        choices=("zero", "repeat"),
        fixed=True,
    )
    width: int | None = setting(
        None, "Image width. Unset: as the network implies.", minimum=1, maximum=1024, fixed=True
    )
    height: int | None = setting(
        None, "Image height. Unset: as the network implies.", minimum=1, maximum=1024, fixed=True
    )
    colour: bool | None = setting(
        None, "Keep an image's channels, not make it grey. Unset: true, but for Atari.", fixed=True
    )
    crop: str = setting(
        "",
        "The part of the screen to keep: TOP:BOTTOM or TOP:BOTTOM,LEFT:RIGHT.",
        syntax=syntax.crop_box,
        fixed=True,
    )
    resize: str = setting("area", "How images shrink.", choices=("area", "nearest"), fixed=True)
    variant: str = setting(
        "",
        f"Change the picture, for transfer experiments: any of {', '.join(syntax.VARIANTS)}.",
        syntax=syntax.variants,
        fixed=True,
    )
    variant_noise: float = setting(
        8.0, "noise: the fixed pattern's spread, in grey levels.", minimum=0, fixed=True
    )
    variant_zoom: float = setting(
        0.75, "zoom: the picture's size on the screen.", minimum=0.125, maximum=1, fixed=True
    )
    actions: str = setting(
        "", "Allow only these actions, such as 0,1,2,3.", syntax=syntax.whole_numbers, fixed=True
    )
    max_episode_steps: int | None = setting(
        None, "A game's time limit; 0: none. Unset: the environment's own.", minimum=0, fixed=True
    )
    sticky_actions: float | None = setting(
        None,
        "Atari: the chance that a frame repeats the last action. Unset: as the id implies.",
        minimum=0,
        below=1,
        fixed=True,
    )
    noop_max: int | None = setting(
        None,
        "Atari: the most idle frames before a game. Unset: 30.",
        minimum=0,
        maximum=MAX_FRAMES,
        fixed=True,
    )
    fire_reset: bool | None = setting(
        None, "Atari: press FIRE to start a game. Unset: true.", fixed=True
    )
    max_pool: bool | None = setting(
        None, "Atari: merge a step's last two frames against flicker. Unset: true.", fixed=True
    )
    full_action_space: bool | None = setting(
        None, "Atari: offer all 18 actions. Unset: false.", fixed=True
    )
    life_loss: bool = setting(True, "A lost life cuts the return. The game goes on.")
    clip_rewards: bool = setting(True, "Learn from rewards clipped to [-1, 1]. Scores stay raw.")
    reward_scale: float = setting(1.0, "Multiplies the rewards learnt from.", above=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkSettings(Checked):
    """The network."""

    network: str = setting(
        "small",
        f"The torso: one of {', '.join(ARCHITECTURES)}, or MODULE:FUNCTION.",
        syntax=network_name,
        any_case=True,
        fixed=True,
    )
    dense_sizes: str | None = setting(
        None,
        "The torso's dense layers, such as 64,64. Unset: the network's own.",
        syntax=syntax.layer_sizes,
        fixed=True,
    )
    dense_activation: str | None = setting(
        None,
        "Their activation. Unset: the network's own.",
        choices=("relu", "prelu", "tanh"),
        fixed=True,
    )
    conv_padding: str | None = setting(
        None,
        "The convolutions' padding. Unset: the network's own.",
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
        "standardize: by statistics of random play. scale: divide pixels by --input_scale.",
        choices=("standardize", "scale"),
        fixed=True,
    )
    input_scale: float = setting(255.0, "That divisor.", above=0, fixed=True)
    input_norm_steps: int = setting(
        3200,
        "Random steps behind the input statistics.",
        minimum=2,
        maximum=MAX_SAMPLES,
        fixed=True,
    )
    input_clip: float = setting(
        10.0, "Clip standardized inputs to this size; 0: no clipping.", minimum=0, fixed=True
    )
    frame_differences: bool = setting(
        False, "Show older frames as differences from the next newer one.", fixed=True
    )

    @property
    def has_custom_torso(self) -> bool:
        return self.network not in ARCHITECTURES

    def architecture(self) -> Architecture:
        own = ARCHITECTURES.get(self.network, CUSTOM)
        return dataclasses.replace(
            own,
            padding=self.conv_padding or own.padding,
            dense=syntax.layer_sizes(self.dense_sizes) if self.dense_sizes else own.dense,
            dense_activation=self.dense_activation or own.dense_activation,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class GameSettings(NetworkSettings, EnvSettings, Settings):
    """Evaluation games."""

    setup = "a3c_ps.agents.game_setup:GameSetup"
    has_replay: ClassVar[bool] = False  # See `replay_bytes`.

    eval_steps: int = setting(
        0, "Play each evaluation for so many steps, in place of --eval_episodes; 0: off.", minimum=0
    )
    eval_max_steps: int = setting(27_000, "Steps at which an evaluation game is cut.", minimum=1)
    random_play_seconds: float = setting(
        60.0,
        "The most time for random play, beyond its first 100 steps; 0: no limit.",
        minimum=0,
        legacy=0.0,
    )

    @classmethod
    def preset_values(cls, preset: str, kind: EnvKind) -> dict[str, Any]:
        network = {"network": "mlp"} if kind is EnvKind.VECTOR else {}
        return network | super().preset_values(preset, kind)

    def check_environment(self, facts: EnvFacts) -> None:
        """Raises UsageError if the settings do not suit the environment."""

    def warnings(self, steps: int) -> list[str]:
        sides = [
            (flag, own, getattr(own, flag))
            for own in self.games().values()
            for flag in ("width", "height")
        ]
        return [
            f"--network={own.network} sees only the first {seen} pixels of --{flag}={side}."
            for flag, own, side in sides
            if side and (seen := own.architecture().seen_side(side)) < side
        ]

    def replay_bytes(self, facts: EnvFacts) -> int:
        """The memory that one worker fills as it plays."""
        return 0
