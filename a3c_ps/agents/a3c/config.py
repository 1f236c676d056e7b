"""A3C's settings and presets."""

import dataclasses
from typing import Any, ClassVar

from a3c_ps.config.aliases import COMMON_ALIASES, AliasTable, renamed_flags
from a3c_ps.config.defaults import Preset, by_optimizer
from a3c_ps.config.fields import setting
from a3c_ps.config.limits import MAX_SAMPLES, Buffer
from a3c_ps.interface.actor_critic_settings import (
    DEFAULTS,
    VECTOR_DEFAULTS,
    ActorCriticSettings,
)
from a3c_ps.interface.gym_settings import PUBLISHED
from a3c_ps.progressive.config import PROGRESSIVE_ALIASES, PROGRESSIVE_NETWORK, PROGRESSIVE_TORSO

A3C_ALIASES: AliasTable = {
    **COMMON_ALIASES,
    **renamed_flags(model_dir="logdir", max_global_steps="max_steps", parallelism="workers"),
    **PROGRESSIVE_ALIASES,
}

_SELF_PLAY = {"entropy_cost": 0.1}  # So large that play settles near an equilibrium.
_DEFAULT_PIXELS: dict[str, Any] = {
    "t_max": 20,
    "min_envs_per_worker": 4,
    "min_t_max": 20,
    "gae_lambda": 0.9,
    "entropy_cost": 0.005,
    "entropy_schedule": "0:1,1:0.1",
    # Momentum adds to the delay that gradients have already.
    "adam_beta1": 0.5,
    "adam_beta2": 0.99,
    "optimizer_epsilon": 1e-7,
}
_DEFAULT_VECTOR = VECTOR_DEFAULTS | {
    "t_max": 8,
    "min_t_max": 8,
    "entropy_cost": 0.001,
    "learning_rate": by_optimizer(soap=5e-3, others=2e-3),
    "soap_momentum": 0.5,
    "soap_decay": 0.99,
    "target_kl": 0.005,
}
_REFERENCE: dict[str, Any] = PUBLISHED | {
    "eval_greedy": False,
    "envs_per_worker": 1,
    "t_max": 5,
    "cut_rollouts": True,
    "gae_lambda": 1.0,
    "loss_reduction": "sum",
    "value_cost": 1.0,
    "probability_epsilon": 1e-8,
    "separate_optimizers": True,
    "optimizer": "rmsprop",
    "learning_rate": 2.5e-4,
    "optimizer_epsilon": 1e-6,
    "clip_norm": 5.0,
    "initializer": "glorot",
    "input_norm": "scale",
    "max_steps": 0,
    "eval_episodes": 1,
    "keep_checkpoints": 10,
    "checkpoint_every": 300.0,
}
_REFERENCE_PIXELS: dict[str, Any] = {
    "network": "nips",
    "resize": "nearest",
    "stack_padding": "repeat",
}
_REFERENCE_ATARI: dict[str, Any] = {
    "crop": "34:194",
    "max_episode_steps": 0,
    "noop_max": 0,
    "fire_reset": False,
    "max_pool": False,
}
_PROGRESSIVE: dict[str, Any] = {
    **PUBLISHED,
    **PROGRESSIVE_NETWORK,
    "eval_greedy": False,
    "envs_per_worker": 1,
    "t_max": 8,
    "cut_rollouts": True,
    "discount": 0.95,
    "gae_lambda": 1.0,
    "loss_reduction": "sum",
    "probability_epsilon": 1e-8,
    "optimizer": "rmsprop",
    "learning_rate": 5e-4,
    "rmsprop_decay": 0.9,
    "optimizer_epsilon": 1e-10,
    "clip_norm": 0.0,
    "clip_elements": 40.0,
    "life_loss": False,
    "max_steps": 10_000_000,
    "eval_every_steps": 80,  # 10 updates.
    "eval_episodes": 10,
    "eval_max_steps": 1000,
    "keep_checkpoints": 3,
}
_PROGRESSIVE_ATARI = {"frame_skip": "4", "noop_max": 0, "fire_reset": False, "max_pool": False}


@dataclasses.dataclass(frozen=True, kw_only=True)
class A3CSettings(ActorCriticSettings):
    """A3C."""

    implementation = "a3c_ps.agents.a3c.agent:A3C"
    aliases = A3C_ALIASES
    presets: ClassVar = {
        "default": Preset(
            always=DEFAULTS,
            vector=_DEFAULT_VECTOR,
            pixels=_DEFAULT_PIXELS,
            self_play=_SELF_PLAY,
            atari={"stack_padding": "zero"},
        ),
        "reference": Preset(
            env="Breakout-v0", always=_REFERENCE, pixels=_REFERENCE_PIXELS, atari=_REFERENCE_ATARI
        ),
        "progressive_reference": Preset(
            env="Breakout-v0",
            always=_PROGRESSIVE,
            pixels=PROGRESSIVE_TORSO,
            atari=_PROGRESSIVE_ATARI,
        ),
    }

    cut_rollouts: bool = setting(False, "End a rollout early when an episode or a life ends.")
    rollouts_per_update: int = setting(
        1, "Rollouts whose gradients make one push.", minimum=1, maximum=MAX_SAMPLES
    )
    loss_reduction: str = setting(
        "mean", "How the losses of an update's steps combine.", choices=("mean", "sum")
    )
    reuse_activations: bool = setting(
        True, "Keep the acting passes' activations for the gradient: faster, but takes memory."
    )
    separate_optimizers: bool = setting(
        False, "Clip and apply the policy and value gradients apart, each with its own slots."
    )
    vtrace: bool = setting(False, "Learn on fresh weights, and correct for the older actions.")
    vtrace_rho: float = setting(
        1.0, "V-trace's cap on the ratios in errors.", above=0, needs={"vtrace": (True,)}
    )
    vtrace_c: float = setting(
        1.0, "V-trace's cap on the ratios in traces.", above=0, needs={"vtrace": (True,)}
    )

    def unfit_for_games(self) -> list[str]:
        return super().unfit_for_games() + ["cut_rollouts"] * self.cut_rollouts

    def buffers(self) -> list[Buffer]:
        length = () if self.cut_rollouts else ("t_max",)  # It may never come near --t_max.
        return [
            *super().buffers(),
            Buffer("A rollout", ("envs_per_worker", *length), "activations"),
        ]
