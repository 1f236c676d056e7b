"""The settings that A3C and PPO share."""

import dataclasses
from typing import Any, Self

from a3c_ps.config.fields import Checked, setting
from a3c_ps.config.games import EnvFacts, GameSettings
from a3c_ps.config.schedules import schedule_points
from a3c_ps.config.transfer import TransferSettings
from a3c_ps.errors import UsageError

VECTOR_DEFAULTS: dict[str, Any] = {
    "shared_torso": False,
    "lstm_size": 64,
    "clip_rewards": False,
    "reward_scale": 0.1,
    "learning_rate": 2e-3,
    "learning_rate_schedule": "0:1,1:0.1",
    "max_steps": 500_000,
}
# The network of `--preset=progressive_reference`.
PROGRESSIVE_NETWORK: dict[str, Any] = {
    "laterals": "single",
    "lateral_scale": 1.0,
    "adapter_width": 1.0,
    "copy_heads": False,
    "head_size": 256,
    "initializer": "fan_in",
    "input_norm": "scale",
}
PROGRESSIVE_TORSO: dict[str, Any] = {"network": "nips", "conv_padding": "valid"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CountSettings(Checked):
    """The pseudo-count bonus (`a3c` and `ppo`)."""

    pseudo_counts: bool = setting(False, "Reward frames that have rarely been seen.")
    count_bonus: float = setting(0.05, "The bonus is this over sqrt(count + offset).", minimum=0)
    count_offset: float = setting(0.01, "That offset.", above=0)
    count_size: int = setting(
        42, "The side of the frames that are counted.", minimum=1, maximum=256, fixed=True
    )
    count_levels: int = setting(256, "Their grey levels.", minimum=2, maximum=256, fixed=True)
    count_sync_steps: int = setting(
        4096, "A worker's steps between exchanges with the shared table.", minimum=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(CountSettings, TransferSettings, GameSettings):
    """Actor-critic (`a3c` and `ppo`)."""

    envs_per_worker: int = setting(16, "Games that each worker plays.", minimum=1, maximum=4096)
    t_max: int = setting(10, "Steps of each game in a rollout.", minimum=1, maximum=100_000)
    discount: float = setting(0.99, "The discount per step, gamma.", minimum=0, maximum=1)
    gae_lambda: float = setting(0.95, "GAE's lambda; 1: n-step returns.", minimum=0, maximum=1)
    standardize_advantages: bool = setting(
        False, "Give the advantages of a rollout, or of a replayed episode, mean 0 and spread 1."
    )
    entropy_cost: float = setting(
        0.01,
        "The entropy bonus, before its schedule.",
        minimum=0,
        live=True,
        schedule="entropy_schedule",
    )
    entropy_schedule: str = setting(
        "constant",
        "Factors over the run, as for the learning rate.",
        syntax=schedule_points,
        live=True,
    )
    value_cost: float = setting(0.5, "The weight of the squared value error.", minimum=0)
    probability_epsilon: float = setting(0.0, "Added to probabilities in the loss.", minimum=0)
    clip_elements: float = setting(
        0.0, "Clip each element of a gradient to this; 0: off.", minimum=0
    )
    eval_greedy: bool = setting(False, "Evaluate the likeliest action, not a sampled one.")
    eval_epsilon: float = setting(
        0.0, "The chance of a random action in evaluation.", minimum=0, maximum=1
    )
    eval_stuck_steps: int = setting(
        0, "In evaluation, send action 1 (FIRE) after so many equal actions; 0: never.", minimum=0
    )

    def acting(self, greedy: bool) -> Self:
        return dataclasses.replace(self, eval_greedy=greedy, eval_epsilon=0.0)

    def check_environment(self, facts: EnvFacts) -> None:
        if self.pseudo_counts and not facts.is_image:
            raise UsageError(
                f"--pseudo_counts needs images, and {self.env} has none. Use --nopseudo_counts."
            )
