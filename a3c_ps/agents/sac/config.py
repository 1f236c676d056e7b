"""SAC's settings and their defaults."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from a3c_ps.config.aliases import COMMON_ALIASES
from a3c_ps.config.defaults import EnvKind, Facts, Preset, Values, by_optimizer
from a3c_ps.config.fields import flags_of, part, setting
from a3c_ps.config.limits import MAX_SAMPLES, Buffer
from a3c_ps.envs.config import EnvFacts, EnvSettings
from a3c_ps.errors import UsageError
from a3c_ps.interface.gym_settings import GymSettings, MixedDemonstrationSettings
from a3c_ps.networks.config import COMPACT

_UNPUSHED_UPDATES, _MOST_UPDATES_PER_PUSH = 16, 8  # The first is of all workers together.
_DEFAULT: dict[str, Any] = {
    "max_steps": 200_000,
    "dense_sizes": "128,128",
    "dense_activation": "relu",
    "layer_norm": True,
    "optimizer": "soap",
    "optimizer_epsilon": 1e-8,
    # Momentum adds to the delay of other workers' pushes. At 0.9, two learn far later than one.
    "soap_momentum": 0.5,
    "soap_decay": 0.99,
    "soap_refresh": 40,
    "learning_rate": by_optimizer(soap=3e-3, others=1e-3),
    "learning_rate_schedule": "0:1,1:0.3",
    "rewind_schedules": True,
    "clip_norm": 0.0,
    "normalize_rewards": True,
}
_PIXELS = {"network": COMPACT, "replay_size": 100_000, "batch_size": 128}
_CLONING_HALF_LIFE = 1500  # The critics need so many updates however long the run is.
_OF_THE_NETWORK = ("network", "dense_sizes", "dense_activation", "conv_padding", "layer_norm")


def _warm_up(values: Values) -> int:
    """After too few steps, the first way of earning a reward is often the one that stays."""
    share = (values["max_steps"] or math.inf) / 20
    return int(min(max(share, 1000), 5000, values["replay_size"] // 2))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACSettings(GymSettings):
    """SAC."""

    implementation = "a3c_ps.agents.sac.agent:SAC"
    has_replay = takes_parts = True
    aliases = COMMON_ALIASES
    presets: ClassVar = {"default": Preset(env="Pendulum-v1", always=_DEFAULT, pixels=_PIXELS)}

    environment: EnvSettings = part(EnvSettings)
    imitation: MixedDemonstrationSettings = part(MixedDemonstrationSettings)

    # More would make each episode span more updates, so that a bad start is played on for longer.
    envs_per_worker: int = setting(
        1, "Environments that each worker steps.", minimum=1, maximum=4096
    )
    steps_per_update: float = setting(
        4.0, "Steps of all environments for each update.", minimum=0.01, maximum=10**6, common=True
    )
    batch_size: int = setting(256, "Samples per update.", minimum=2, maximum=MAX_SAMPLES)
    replay_size: int = setting(1_000_000, "Steps that the replay holds.", minimum=100, common=True)
    recency: float = setting(
        3.0,
        "How much a batch favours new steps. 1: not at all; 3: half are of the newest eighth.",
        minimum=1,
        maximum=10,
    )
    warm_up: int = setting(
        1000,
        "Steps of random actions before the first update. auto: a twentieth of --max_steps, from "
        "1,000 to 5,000.",
        auto=_warm_up,
        minimum=0,
    )
    discount: float = setting(
        0.99,
        "The discount per step, gamma. With hindsight, the default suits the time limit.",
        minimum=0,
        below=1,
        common=True,
    )
    # With more, the costs of old actions can teach an agent to end its episodes early.
    n_steps: int = setting(1, "Rewards in a target, before it bootstraps.", minimum=1, maximum=100)
    target_rate: float = setting(
        0.05, "How far each update moves the target critics, tau.", above=0, maximum=1
    )
    actor_every: int = setting(2, "The critics' updates for each of the actor's.", minimum=1)
    atoms: int = setting(
        51, "Points in a critic's distribution of values.", minimum=3, maximum=1000, fixed=True
    )
    initial_temperature: float = setting(
        0.003,
        "The entropy's first weight, in the unit of values. With hindsight: 0.05.",
        above=0,
        fixed=True,
    )
    target_entropy: float = setting(
        -0.5, "The entropy that the temperature holds, for each number in an action.", below=0.69
    )
    average_decay: float = setting(
        0.99,
        "Evaluations and exports use a moving average of the weights, with this decay per update.",
        minimum=0,
        below=1,
    )
    hindsight: str = setting(
        "auto",
        "auto: also learn each episode with goals that it has reached, where observations have "
        "achieved_goal and desired_goal.",
        choices=("auto", "off"),
    )
    hindsight_share: float = setting(
        0.8,
        "The share of samples with such a goal.",
        above=0,
        maximum=1,
        needs={"hindsight": ("auto",)},
    )
    cloning_cost: float = setting(
        300.0,
        "The first weight of the actor's squared distance from the demonstrations' actions. It "
        f"halves every {_CLONING_HALF_LIFE:,} updates, and counts only while they score better.",
        minimum=0,
        needs={"demonstrations": (True,)},
    )
    init_from: str = setting(
        "", "A finished SAC run, or a checkpoint's file, to start from.", fixed=True, common=True
    )
    eval_greedy: bool = setting(True, "Evaluate the likeliest action, not a sampled one.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if 2 * self.warm_up > self.replay_size:
            raise UsageError(
                f"--warm_up={self.warm_up} must be at most half of "
                f"--replay_size={self.replay_size}."
            )

    @classmethod
    def inherited(cls, given: Mapping[str, Any], kind: EnvKind) -> dict[str, Any]:
        from a3c_ps.rundir.earlier import settings_of

        theirs = settings_of(given["init_from"]) if given.get("init_from") else None
        if not isinstance(theirs, SACSettings) or theirs.networks.has_custom_torso:
            return {}
        return {name: getattr(theirs, name) for name in (*_OF_THE_NETWORK, "atoms")}

    @classmethod
    def facts(cls, env: str, given: Mapping[str, Any]) -> Facts:
        from a3c_ps.envs.goals import check_goals

        facts = super().facts(env, given)
        own = flags_of({**facts.found, **given, "env": env}, EnvSettings)
        if given.get("hindsight") == "off" or (goals := check_goals(EnvSettings(**own))).obstacle:
            return facts
        # A goal is near, and a longer horizon would only add errors.
        discount = round(min(max(1 - 2.5 / (goals.time_limit or 100), 0.95), 0.99), 3)
        # Until values tell actions apart, only the entropy keeps the actor from its bounds.
        found = {"discount": discount, "initial_temperature": 0.05}
        return dataclasses.replace(facts, found={**facts.found, **found})

    def with_input_files(self, logdir: Path) -> Self:
        self.imitation.read(self.environment)
        if self.init_from:
            from a3c_ps.rundir.earlier import check_apart

            check_apart(logdir, "--init_from", self.init_from)
            self.source_tensors()
        return self

    def source_tensors(self) -> dict[str, Any]:
        """Returns the tensors in the checkpoint that --init_from names."""
        from a3c_ps.rundir.earlier import read_finished

        try:
            config, checkpoint = read_finished(self.init_from)
            if not isinstance(theirs := config.settings, SACSettings):
                raise UsageError(f"its agent is {theirs.run.agent}, and not sac.")
            for name in (*_OF_THE_NETWORK, "input_norm", "frame_differences"):
                if (there := getattr(theirs, name)) != (here := getattr(self, name)):
                    raise UsageError(f"--{name} is {there} there and {here} here.")
        except UsageError as error:
            raise UsageError(f"--init_from cannot use {self.init_from}: {error}") from None
        return checkpoint.tensors

    def check_environment(self, facts: EnvFacts) -> None:
        from a3c_ps.envs.protocol import has_bounded_reals, has_continuous_actions

        if not self.environment.normalize_rewards:
            raise UsageError("--agent=sac needs --normalize_rewards, to fit values to its atoms.")
        env = self.environment.env
        if not has_continuous_actions(self.environment):
            others = "ppo, a3c or dqn" if facts.one_choice else "ppo or a3c"
            raise UsageError(
                f"--agent=sac needs continuous actions, and {env} has {facts.actions}. "
                f"Use --agent={others}."
            )
        if not has_bounded_reals(self.environment):
            raise UsageError(
                f"--agent=sac needs two bounds for each action, which {env} lacks. Give its Box "
                "finite bounds, or use --agent=ppo."
            )

    def advice(self, environment: EnvSettings) -> str:
        from a3c_ps.envs.goals import check_goals

        if self.hindsight == "off" or not (goals := check_goals(environment)).has_goals:
            return ""
        return f". No hindsight, as {goals.obstacle}" if goals.obstacle else ". Hindsight is on"

    def acting(self, greedy: bool) -> Self:
        return dataclasses.replace(self, eval_greedy=greedy)

    def cloning_cost_after(self, updates: int) -> float:
        return self.cloning_cost * math.pow(0.5, updates / _CLONING_HALF_LIFE)

    def updates_per_push(self, workers: int) -> int:
        return min(max(1, _UNPUSHED_UPDATES // workers), _MOST_UPDATES_PER_PUSH)

    def round_length(self, workers: int, envs: int) -> int:
        """Returns the steps of each environment that earn one push."""
        return math.ceil(self.updates_per_push(workers) * self.steps_per_update / envs)

    def replay_bytes(self, facts: EnvFacts) -> int:
        return min(self.replay_size, 2 * self.run.max_steps or self.replay_size) * facts.slot_bytes

    def stored_replay_bytes(self) -> int:
        return self.replay_sizes([0])[0]

    def env_count(self) -> int:
        return self.envs_per_worker * self.run.workers

    def steps_before_learning(self) -> int:
        return 2 * self.warm_up + int(self.steps_per_update * self.run.workers)

    def why_no_updates(self) -> str:
        return "Lower --warm_up or --steps_per_update."

    def warnings(self, steps: int) -> list[str]:
        is_short = steps < self.run.max_steps <= self.warm_up
        own = f"--warm_up takes {self.warm_up:,} steps, so the run ends before it learns."
        return super().warnings(steps) + [own] * is_short

    def buffers(self) -> list[Buffer]:
        return [*super().buffers(), Buffer("A batch", ("batch_size",), "activations")]
