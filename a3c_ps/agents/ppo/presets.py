"""PPO's defaults for each kind of environment, and the published programs' settings."""

from typing import Any

from a3c_ps.config.defaults import Auto, Preset, Values, by_optimizer
from a3c_ps.interface.actor_critic_settings import (
    DEFAULTS,
    VECTOR_DEFAULTS,
    has_tuned_rollouts,
)
from a3c_ps.interface.gym_settings import PUBLISHED
from a3c_ps.networks.config import GLIMPSE
from a3c_ps.progressive.config import PROGRESSIVE_NETWORK, PROGRESSIVE_TORSO

_VECTOR_EPOCHS = 6


def _is_fresh(values: Values) -> bool:
    """Tells whether batches come from the newest rollout. Else the KL would measure their age."""
    return bool(values["sampling"] == "rollout")


def _target_kl(target: float) -> Auto:
    return Auto(lambda values: target if _is_fresh(values) else 0.0)


_DEFAULT: dict[str, Any] = DEFAULTS | {
    "updates_per_push": Auto(lambda values: 0 if _is_fresh(values) else 1),
    "adapt_rollouts": Auto(lambda values: has_tuned_rollouts(values) and _is_fresh(values)),
    "standardize_advantages": True,
}
_PIXELS: dict[str, Any] = {
    "t_max": 32,
    "steps_without_reward": Auto(lambda values: 0 if values.facts.is_game else 10_000),
    "adam_beta2": 0.99,
}
_DEFAULT_PIXELS = _PIXELS | {
    "network": GLIMPSE,
    "min_gae_lambda": Auto(
        lambda values: (
            0.8
            if _is_fresh(values) and values["gae_lambda"] == values.default("gae_lambda")
            else 1.0
        )
    ),
    # Beside convolutions a push costs little, and with whole rollouts in one, Pong took longer.
    "updates_per_push": 1,
    "layer_norm": True,
    "frame_differences": True,
    "min_envs_per_worker": 4,
    "min_t_max": 32,
    "value_cost": 2.0,
    "entropy_cost": 0.01,
    "optimizer": "soap",
    "optimizer_epsilon": 1e-8,
    "learning_rate": by_optimizer(soap=2e-3, others=7e-4),
    "soap_momentum": 0.5,
    "soap_decay": 0.99,
    "target_kl": _target_kl(0.08),
}
_DEFAULT_ATARI = {"normalize_rewards": Auto(lambda values: values["reward_scale"] == 1)}
_DEFAULT_VECTOR = VECTOR_DEFAULTS | {
    "t_max": 128,
    "min_t_max": 64,
    "update_epochs": _VECTOR_EPOCHS,
    "batch_size": 256,
    "max_update_epochs": Auto(
        lambda values: 2 * _VECTOR_EPOCHS if values["update_epochs"] == _VECTOR_EPOCHS else 0
    ),
    "slow_step_seconds": 0.005,
    "learning_rate": by_optimizer(soap=3e-3, others=1e-3),
    "entropy_cost": 0.003,
    "target_kl": _target_kl(0.05),
}
_SELF_PLAY: dict[str, Any] = {"magnet_cost": 0.2, "average_decay": 0.995, "entropy_cost": 0.02}
_VECTOR_SELF_PLAY: dict[str, Any] = {
    # Each move calls two networks, the policy and a rival, so games come in larger batches.
    "envs_per_worker": 32,
    "t_max": 32,
    "min_t_max": 32,
    # A game's one result is a noisy target, which more and smaller updates would learn by heart.
    "update_epochs": 2,
    "batch_size": 512,
    "gae_lambda": 0.7,
    "dense_activation": "relu",
    # Broad play at first meets every position, and sharp play at last makes few blunders.
    "entropy_schedule": Auto(
        lambda values: "0:10,0.5:1,1:0.5" if values["max_steps"] else "constant"
    ),
}
_VECTOR_TEAMS: dict[str, Any] = {
    # The others' actions add noise to every return, so targets are short, and lean on the critic.
    "gae_lambda": 0.7,
    # Agents that settle before the critic can judge their choices keep a poor convention.
    "entropy_schedule": Auto(
        lambda values: (
            "0:20,0.4:1"
            if values["max_steps"] and not values.facts.has_continuous_actions
            else "constant"
        )
    ),
    "update_epochs": 3,
    "batch_size": 512,
    "dense_sizes": "128,128",
    "dense_activation": "relu",
}
_PROGRESSIVE: dict[str, Any] = {
    **PUBLISHED,
    **PROGRESSIVE_NETWORK,
    "updates_per_push": 1,
    "standardize_advantages": True,
    "learning_rate_schedule": "0:1,1:0.1",
    "eval_greedy": False,
}
_PROGRESSIVE_PIXELS = {
    **_PIXELS,
    **PROGRESSIVE_TORSO,
    "learning_rate": 7e-4,
    "optimizer_epsilon": 1e-7,
}
_PROGRESSIVE_VECTOR: dict[str, Any] = {
    "shared_torso": False,
    "lstm_size": 64,
    "clip_rewards": False,
    "reward_scale": 0.1,
    "learning_rate": 2e-3,
    "max_steps": 500_000,
    "t_max": 64,
    "update_epochs": 6,
    "batch_size": 256,
    "discount": 0.98,
    "entropy_cost": 0.0,
}
_EPOCH = 6000 * 128 // 5  # In steps: 6000 updates of 128 samples, at 5 samples per step.
_REFERENCE: dict[str, Any] = PUBLISHED | {
    "updates_per_push": 1,
    "clip_value": True,
    "envs_per_worker": 25,
    "t_max": 5,
    "sampling": "episode",
    "standardize_advantages": True,
    "trust_region": True,
    "clip_range": 0.1,
    "clip_schedule": "linear",
    "probability_epsilon": 1e-8,
    "entropy_epsilon": 1e-6,
    "entropy_schedule": "0:1,0.08:1,0.08:0.5",
    "learning_rate_schedule": "0:1,0.02:1,0.02:0.3,0.12:0.3,0.12:0.1",
    "optimizer_epsilon": 1e-3,
    "clip_norm": 0.0,
    "clip_average_norm": 0.1,
    "life_loss": False,
    "initializer": "glorot",
    "input_norm": "scale",
    "max_steps": 1000 * _EPOCH,
    "eval_every_steps": 6 * _EPOCH,
    "eval_episodes": 2,
    "eval_greedy": True,
    "eval_epsilon": 0.001,
}
_REFERENCE_PIXELS: dict[str, Any] = {
    "network": "nature",
    "conv_padding": "same",
    "dense_activation": "prelu",
    "pseudo_counts": True,
    "count_sync_steps": 15_360,
}
_REFERENCE_ATARI: dict[str, Any] = {"max_episode_steps": 60_000, "eval_stuck_steps": 30}

PRESETS = {
    "default": Preset(
        always=_DEFAULT,
        vector=_DEFAULT_VECTOR,
        pixels=_DEFAULT_PIXELS,
        atari=_DEFAULT_ATARI,
        self_play=_SELF_PLAY,
        vector_self_play=_VECTOR_SELF_PLAY,
        vector_teams=_VECTOR_TEAMS,
    ),
    "reference": Preset(always=_REFERENCE, pixels=_REFERENCE_PIXELS, atari=_REFERENCE_ATARI),
    # The original trains with A3C, so only its network carries over.
    "progressive_reference": Preset(
        env="Breakout-v0",
        always=_PROGRESSIVE,
        vector=_PROGRESSIVE_VECTOR,
        pixels=_PROGRESSIVE_PIXELS,
    ),
}
