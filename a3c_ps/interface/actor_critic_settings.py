"""The settings that A3C and PPO share, and the defaults that their presets share."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from a3c_ps.config import syntax
from a3c_ps.config.defaults import Auto, EnvKind, Values
from a3c_ps.config.fields import Checked, part, setting
from a3c_ps.config.schedules import schedule_points
from a3c_ps.errors import UsageError
from a3c_ps.interface.extra_loss import loss_function
from a3c_ps.interface.gym_settings import DemonstrationSettings, GymSettings
from a3c_ps.networks.config import ColumnSettings
from a3c_ps.progressive.config import ProgressiveSettings

TUNED_WORKERS = 2  # The defaults were chosen with so many.
_COUNTS, _ADAPTS = {"pseudo_counts": (True,)}, {"adapt_rollouts": (True,)}


def has_tuned_rollouts(values: Values) -> bool:
    """Tells whether rollouts have the preset's size, to which their adaptation is fitted."""
    return all(values[name] == values.default(name) for name in ("t_max", "envs_per_worker"))


DEFAULTS: dict[str, Any] = {
    "envs_per_worker": 8,
    "adapt_rollouts": Auto(has_tuned_rollouts),
    "full_rate_workers": 4,
    "learning_rate_schedule": "0:1,1:0.1",
    "rewind_schedules": True,
    "count_bonus": 0.02,
    "count_schedule": "0:1,0.4:1,0.8:0",
    "episodic_bonus": True,
}
VECTOR_DEFAULTS: dict[str, Any] = {
    "shared_torso": False,
    "lstm_size": 64,
    "initial_std": 0.6,
    "min_envs_per_worker": 2,
    "optimizer": "soap",
    "optimizer_epsilon": 1e-8,
    "max_steps": 500_000,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CountSettings(Checked):
    """The pseudo-count bonus (`a3c` and `ppo`)."""

    pseudo_counts: bool = setting(False, "Reward observations that have rarely been seen.")
    count_bonus: float = setting(
        0.05,
        "The bonus is this over sqrt(count + offset), before its schedule.",
        minimum=0,
        live=True,
        schedule="count_schedule",
        needs=_COUNTS,
    )
    count_schedule: str = setting(
        "constant",
        "Factors over the run, as for the learning rate.",
        syntax=schedule_points,
        live=True,
        needs=_COUNTS,
    )
    episodic_bonus: bool = setting(
        False,
        "Pay only for an episode's first visit to an observation, and scale the bonus so that "
        "--count_bonus is its usual size, in the unit of learnt rewards.",
        needs=_COUNTS,
    )
    count_offset: float = setting(0.01, "That offset.", above=0, needs=_COUNTS)
    count_size: int = setting(
        42,
        "The side of the frames that are counted.",
        minimum=1,
        maximum=256,
        fixed=True,
        needs=_COUNTS,
    )
    count_levels: int = setting(
        256,
        "The levels of a pixel or a feature.",
        minimum=2,
        maximum=256,
        fixed=True,
        needs=_COUNTS,
    )
    count_sync_steps: int = setting(
        4096, "A worker's steps between exchanges with the shared table.", minimum=1, needs=_COUNTS
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(ProgressiveSettings, GymSettings):
    """Actor-critic (`a3c` and `ppo`)."""

    takes_parts = plays_games = True

    networks: ColumnSettings = part(ColumnSettings)
    counts: CountSettings = part(CountSettings)
    imitation: DemonstrationSettings = part(DemonstrationSettings)

    envs_per_worker: int = setting(
        16, "Environments that each worker steps.", minimum=1, maximum=4096, common=True
    )
    t_max: int = setting(
        10, "Steps of each environment in a rollout.", minimum=1, maximum=100_000, common=True
    )
    adapt_rollouts: bool = setting(
        False,
        "Shrink each worker's rollouts as more workers are live, so that a round of them "
        "holds about as many steps as with two. auto: while --t_max and --envs_per_worker have "
        "their defaults.",
    )
    min_envs_per_worker: int = setting(
        1,
        "--adapt_rollouts first lowers --envs_per_worker, as far as this.",
        minimum=1,
        maximum=4096,
        needs=_ADAPTS,
    )
    min_t_max: int = setting(
        1,
        "--adapt_rollouts then lowers --t_max, as far as this.",
        minimum=1,
        maximum=100_000,
        needs=_ADAPTS,
    )
    slow_step_seconds: float = setting(
        0.0,
        "If an environment's step takes longer, --adapt_rollouts shrinks rollouts by half again, "
        "and down to one environment; 0: never.",
        minimum=0,
        needs=_ADAPTS,
    )
    full_rate_workers: int = setting(
        0,
        "With more live workers than this, the learning rate falls with the square root of their "
        "number; 0: never.",
        minimum=0,
        maximum=10**6,
    )
    discount: float = setting(
        0.99, "The discount per step, gamma.", minimum=0, maximum=1, common=True
    )
    gae_lambda: float = setting(0.95, "GAE's lambda; 1: n-step returns.", minimum=0, maximum=1)
    standardize_advantages: bool = setting(
        False,
        "Give a rollout's or a replayed episode's advantages mean 0 and standard deviation 1.",
    )
    entropy_cost: float = setting(
        0.01,
        "The entropy bonus, before its schedule.",
        minimum=0,
        live=True,
        schedule="entropy_schedule",
        common=True,
    )
    entropy_schedule: str = setting(
        "constant",
        "Factors over the run, as for the learning rate.",
        syntax=schedule_points,
        live=True,
    )
    target_kl: float = setting(
        0.0,
        "Lower the learning rate as needed to hold the KL per rollout near this; 0: off. "
        "It follows --learning_rate_schedule.",
        minimum=0,
        live=True,
        schedule="learning_rate_schedule",
    )
    value_cost: float = setting(0.5, "The weight of the squared value error.", minimum=0)
    extra_loss: str = setting(
        "", "MODULE:FUNCTION that takes a LossInputs, and returns a term to add to the loss."
    )
    probability_epsilon: float = setting(0.0, "Added to probabilities in the loss.", minimum=0)
    clip_elements: float = setting(
        0.0, "Clip each element of a gradient to this; 0: off.", minimum=0
    )
    pool_size: int = setting(
        16,
        "The most past versions to play against.",
        minimum=1,
        maximum=256,
        fixed=True,
        needs={"opponents": ("pool",)},
    )
    eval_greedy: bool = setting(
        False,
        "Evaluate the likeliest action, not a sampled one. auto: for continuous actions.",
        auto=lambda values: values.facts.has_continuous_actions,
    )
    eval_threshold: float = setting(
        0.0,
        "Evaluations and exports never sample a choice with under this share of the likeliest "
        "one's probability. auto: 0.1 where agents compete.",
        auto=lambda values: 0.1 * values.facts.competes,
        minimum=0,
        maximum=1,
    )
    eval_epsilon: float = setting(
        0.0, "The chance of a random action in evaluation.", minimum=0, maximum=1
    )
    eval_stuck_steps: int = setting(
        0, "In evaluation, send action 1 (FIRE) after so many equal actions; 0: never.", minimum=0
    )

    @classmethod
    def inherited(cls, given: Mapping[str, Any], kind: EnvKind) -> dict[str, Any]:
        source = given.get("init_from") or next(iter(syntax.paths(given.get("columns", ""))), "")
        if not source:
            return {}
        from a3c_ps.progressive.sources import adapter_values, network_values
        from a3c_ps.rundir.earlier import settings_of

        values: dict[str, Any] = {}
        if isinstance(theirs := settings_of(source), ProgressiveSettings):
            if given.get("network", theirs.networks.network) == theirs.networks.network:
                values |= network_values(theirs, has_images=kind is not EnvKind.VECTOR)
            if given.get("init_from"):
                values |= adapter_values(theirs)
        if given.get("init_from") and given.get("source_statistics") is not False:
            values["running_inputs"] = False  # Its weights keep the statistics that they know.
        return values

    def with_input_files(self, logdir: Path) -> Self:
        """Checks the files and runs that a new run names, and records its frozen columns."""
        self.imitation.read(self.environment)
        if not (self.transfer.columns or self.transfer.init_from):
            return self
        from a3c_ps.envs.factory import spec_of
        from a3c_ps.progressive.sources import check_logdir, inherit

        check_logdir(self, logdir)
        return dataclasses.replace(self, **inherit(self, spec_of(self.environment)).settings)

    def validate(self) -> list[str]:
        if self.extra_loss:
            loss_function(self.extra_loss)
        if self.environment.teams:
            for flag in self.unfit_for_games():
                raise UsageError(f"--{flag} is not for environments with several agents.")
        if self.environment.sides and not 0 < (self.run.target_score or 1) <= 1:
            raise UsageError(
                f"--target_score={self.run.target_score} must be above 0 and at most 1: where "
                "agents compete, it is the share of wins against a random player."
            )
        return super().validate()

    def unfit_for_games(self) -> list[str]:
        """Lists the flags in use that need one policy, or each environment's steps in a row."""
        flags = ("lstm", "columns", "init_from", "demonstrations", "pseudo_counts")
        return [flag for flag in flags if getattr(self, flag)]

    def agent_class(self) -> str:
        is_whole_game = self.environment.teams and not self.environment.player
        return "a3c_ps.agents.base.teams:Teams" if is_whole_game else self.implementation

    def for_player(self, name: str, tensors: dict[str, Any]) -> tuple[Self, dict[str, Any]]:
        from a3c_ps.ps.layout import team_tensors  # Late, since it loads NumPy.

        teams = {own: i for i, team in enumerate(self.environment.team_names()) for own in team}
        if not teams:
            return super().for_player(name, tensors)
        if name not in teams:
            known = ", ".join(teams)
            raise UsageError(
                f"Name one of the run's agents, as --agent=NAME or agent=NAME: {known}."
            )
        return self.changed({"player": name}), team_tensors(teams[name], tensors)

    def rollout_shape(self, workers: float, is_slow: bool = False) -> tuple[int, int]:
        """Returns a rollout's length and its environments, when so many workers are live.

        Small rollouts cost more arithmetic per step, which beside a slow environment is free.
        """
        if not self.adapt_rollouts:
            return self.t_max, self.envs_per_worker
        share = self.envs_per_worker * TUNED_WORKERS / workers / (2 if is_slow else 1)
        least = 1 if is_slow else self.min_envs_per_worker
        envs = min(self.envs_per_worker, max(least, round(share)))
        length = self.t_max * min(1, share / least)
        return min(self.t_max, max(self.min_t_max, round(length))), envs

    def env_count(self) -> int:
        return self.rollout_shape(self.run.workers)[1] * self.run.workers

    def scheduled(self, progress: float) -> dict[str, float]:
        values = super().scheduled(progress)
        return {k: v for k, v in values.items() if k != "count_bonus" or self.counts.pseudo_counts}

    def acts_on_average(self) -> bool:
        """Tells whether evaluations and exports use the moving average of the weights."""
        return False

    def acting(self, greedy: bool) -> Self:
        return dataclasses.replace(self, eval_greedy=greedy, eval_epsilon=0.0)
