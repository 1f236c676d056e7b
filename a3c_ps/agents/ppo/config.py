"""PPO's settings."""

import dataclasses
import math
from typing import ClassVar

from a3c_ps.agents.ppo.presets import PRESETS
from a3c_ps.config.aliases import COMMON_ALIASES, AliasTable, RemovedFlag
from a3c_ps.config.fields import setting
from a3c_ps.config.limits import MAX_SAMPLES, Buffer
from a3c_ps.config.schedules import schedule_points
from a3c_ps.errors import UsageError
from a3c_ps.interface.actor_critic_settings import TUNED_WORKERS, ActorCriticSettings
from a3c_ps.progressive.config import PROGRESSIVE_ALIASES

_ROLLOUT, _EPISODE, _WINDOW = ({"sampling": (name,)} for name in ("rollout", "episode", "window"))
_TRUST = {"trust_region": (True,)}
PPO_ALIASES: AliasTable = {
    **COMMON_ALIASES,
    **PROGRESSIVE_ALIASES,
    "task": RemovedFlag(
        "use `a3c-ps play`, `a3c-ps eval`, or `a3c-ps eval --record=DIR`", ("train",)
    ),
    "load": RemovedFlag("--logdir resumes a run, and --init_from starts from another's weights"),
    "episode": RemovedFlag("use --eval_episodes, or `a3c-ps eval --episodes`"),
    "output": RemovedFlag("use `a3c-ps eval --record=DIR`"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOSettings(ActorCriticSettings):
    """PPO."""

    implementation = "a3c_ps.agents.ppo.agent:PPO"
    aliases = PPO_ALIASES
    presets: ClassVar = PRESETS

    sampling: str = setting(
        "rollout",
        "Learn from the fresh rollout, each environment's last episode, or a prioritised window.",
        choices=("rollout", "episode", "window"),
    )
    batch_size: int = setting(128, "Samples per update.", minimum=1, common=True)
    update_epochs: int = setting(
        2, "rollout: epochs over each rollout.", minimum=1, needs=_ROLLOUT, common=True
    )
    max_update_epochs: int = setting(
        0,
        "Once --adapt_rollouts can shrink them no more, it raises the epochs with the workers, as "
        "far as this. auto: on vectors, twice the default --update_epochs while it has that.",
        minimum=0,
        maximum=1000,
        needs={"adapt_rollouts": (True,)},
    )
    min_gae_lambda: float = setting(
        1.0,
        "rollout: where rewards are frequent, GAE's lambda falls as far as this; 1: never. "
        "auto: 0.8 on images, while --gae_lambda has its default.",
        minimum=0,
        maximum=1,
        needs=_ROLLOUT,
    )
    updates_per_push: int = setting(
        0,
        "A worker's updates between pushes; 0: as suits the number of workers. With 1 the ps "
        "applies each gradient. With any other, each worker has an optimizer of its own.",
        minimum=0,
    )
    replay_ratio: int = setting(
        5, "episode: samples drawn per step.", minimum=1, maximum=MAX_SAMPLES, needs=_EPISODE
    )
    queue_size: int = setting(
        10_240,
        "episode, window: the most samples that wait.",
        minimum=1,
        needs={"sampling": ("episode", "window")},
    )
    window_size: int = setting(
        500,
        "window: steps kept of each environment.",
        minimum=1,
        maximum=MAX_SAMPLES,
        needs=_WINDOW,
    )
    window_draws: int = setting(
        2, "window: draws per step.", minimum=1, maximum=MAX_SAMPLES, needs=_WINDOW
    )
    window_floor: float = setting(
        0.01, "window: the priority of a step before any reward.", above=0, needs=_WINDOW
    )
    window_decay: float = setting(
        0.99,
        "window: how a reward's priority fades per step back.",
        minimum=0,
        maximum=1,
        needs=_WINDOW,
    )
    clip_range: float = setting(
        0.2, "PPO's epsilon, before its schedule.", minimum=0, live=True, schedule="clip_schedule"
    )
    clip_schedule: str = setting(
        "constant",
        "Factors over the run, as for the learning rate.",
        syntax=schedule_points,
        live=True,
    )
    clip_policy: bool = setting(True, "Clip the probability ratio.")
    clip_value: bool = setting(False, "Clip the change of the value.")
    clip_average_norm: float = setting(
        0.0, "Clip each tensor's gradient to this norm per element; 0: off.", minimum=0
    )
    entropy_epsilon: float = setting(0.0, "Added to probabilities in the entropy.", minimum=0)
    trust_region: bool = setting(False, "Hold each step near a moving average of the policy.")
    trust_delta: float = setting(1.0, "The trust region's size.", minimum=0, needs=_TRUST)
    magnet_cost: float = setting(
        0.0,
        "The weight of the KL divergence from that average, which damps self-play's circles. "
        "Evaluations and exports then use the average.",
        minimum=0,
    )
    average_decay: float = setting(0.99, "That average's decay per update.", minimum=0, maximum=1)
    steps_without_reward: int = setting(
        0,
        "After so many steps with no reward, a worker adds random offsets to its logits; 0: never.",
        minimum=0,
    )
    exploration_offset_std: float = setting(
        2.0,
        "The standard deviation of those offsets.",
        minimum=0,
        needs={"steps_without_reward": (True,)},
    )
    exploration_offset_steps: int = setting(
        200,
        "How long an environment keeps its offsets, on average.",
        minimum=1,
        needs={"steps_without_reward": (True,)},
    )
    weigh_offsets: bool = setting(
        True,
        "Make up for the offsets by importance weights, and keep them out of the clipped ratio.",
        needs={"steps_without_reward": (True,)},
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sampling != "rollout" and self.networks.lstm:
            raise UsageError(
                f"--lstm needs --sampling=rollout: {self.sampling} draws single steps."
            )
        if self.sampling != "rollout" and self.adapt_rollouts:
            raise UsageError(
                f"--adapt_rollouts needs --sampling=rollout: {self.sampling} keeps steps of each "
                "environment. Give --noadapt_rollouts."
            )
        if self.sampling != "rollout" and self.queue_size < self.batch_size:
            raise UsageError(
                f"--queue_size={self.queue_size} must be at least --batch_size={self.batch_size}."
            )

    def keeps_average(self) -> bool:
        return self.trust_region or self.magnet_cost > 0

    def acts_on_average(self) -> bool:
        return self.magnet_cost > 0  # The newest policy circles around it.

    def epochs(self, workers: float) -> int:
        """Returns the epochs over a rollout, when so many workers are live."""
        if not self.adapt_rollouts:
            return self.update_epochs
        round_steps = workers * math.prod(self.rollout_shape(workers))
        growth = round_steps / (TUNED_WORKERS * self.t_max * self.envs_per_worker)
        wanted = min(round(self.update_epochs * growth), self.max_update_epochs)
        return max(self.update_epochs, wanted)

    def pushes(self, updates: int, workers: int) -> list[range]:
        """Divides a rollout's updates among its pushes.

        What hurts is the updates that others make unseen, so more workers push more often.
        """
        size = self.updates_per_push or math.ceil(updates * TUNED_WORKERS / workers)
        return [range(first, min(first + size, updates)) for first in range(0, updates, size)]

    def unfit_for_games(self) -> list[str]:
        own = {
            "sampling": self.sampling != "rollout",
            "steps_without_reward": self.steps_without_reward,
        }
        return super().unfit_for_games() + [flag for flag, is_used in own.items() if is_used]

    def why_no_updates(self) -> str:
        if self.sampling == "episode":
            return "--sampling=episode learns only from ended episodes: use --sampling=rollout."
        return "A worker's first rollout may be too long: lower --t_max or --envs_per_worker."

    def buffers(self) -> list[Buffer]:
        rollout = ("envs_per_worker", "t_max")
        buffers = [*super().buffers(), Buffer("A rollout", rollout)]
        batch: tuple[str, ...] = ("batch_size",)
        if self.sampling == "window":
            buffers.append(Buffer("The window", ("envs_per_worker", "window_size")))
            buffers.append(Buffer("A step's draw", ("window_draws",)))
        elif self.sampling == "episode":
            buffers.append(Buffer("A step's draw", ("replay_ratio",)))
        elif self.batch_size > self.envs_per_worker * self.t_max:
            batch = rollout
        return [*buffers, Buffer("A batch", batch, "activations")]
