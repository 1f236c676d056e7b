"""The settings of the agents that play gymnasium's environments.

The command line reads this module, so its methods import the environments only when called.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from a3c_ps.config import syntax
from a3c_ps.config.defaults import EnvKind, Facts
from a3c_ps.config.fields import Checked, flags_of, part, setting, stored_values
from a3c_ps.config.limits import Buffer, Size
from a3c_ps.config.resolve import values_for
from a3c_ps.config.settings import AgentSettings
from a3c_ps.envs.config import EnvFacts, EnvSettings
from a3c_ps.errors import UsageError
from a3c_ps.networks.config import HEIGHT, WIDTH, NetworkSettings

if TYPE_CHECKING:
    from a3c_ps.envs.spec import Trajectory

EVAL_EPISODES = 10  # The least that `eval` plays when it is given no number.
# For presets that follow a published program. Those had no running statistics.
PUBLISHED: dict[str, Any] = {
    "clip_rewards": True,
    "normalize_rewards": False,
    "running_inputs": False,
    "slow_pixel_gain": 1.0,
    "stack_padding": "zero",
}
# What the environment decides anew when `eval --env` names another.
_OF_THE_ENV = (
    "frame_skip",
    "sticky_actions",
    "max_episode_steps",
    "env_processes",
    "eval_process",
    "vector_env",
)


class Float32EnvSettings(EnvSettings):
    """An environment whose features are rounded to float32, as a network of any make takes them."""

    keeps_float64 = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class DemonstrationSettings(Checked):
    """Demonstrations."""

    demonstrations: str = setting(
        "", "Recorded episodes to learn from: an .npz file, or a Minari dataset.", fixed=True
    )

    def read(self, environment: EnvSettings) -> "list[Trajectory]":
        from a3c_ps.envs.demonstrations import read_demonstrations

        return read_demonstrations(self.demonstrations, environment) if self.demonstrations else []


@dataclasses.dataclass(frozen=True, kw_only=True)
class MixedDemonstrationSettings(DemonstrationSettings):
    """Demonstrations."""

    demonstration_share: float = setting(
        0.5,
        "The share of each batch that comes from them.",
        above=0,
        below=1,
        needs={"demonstrations": (True,)},
    )

    def samples_in(self, batch_size: int) -> int:
        wanted = max(1, round(self.demonstration_share * batch_size))
        return min(wanted, batch_size - 1) if self.demonstrations else 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class GymSettings(AgentSettings):
    """Evaluation episodes.

    This is also the base of the settings of every agent that plays gymnasium's environments.
    """

    has_replay: ClassVar[bool] = False  # See `replay_bytes`.
    takes_parts: ClassVar[bool] = False  # The agent's networks can unpack an `EnvSpec`'s parts.
    plays_games: ClassVar[bool] = False  # It takes PettingZoo's environments.

    environment: EnvSettings = part(Float32EnvSettings)
    networks: NetworkSettings = part(NetworkSettings)

    eval_steps: int = setting(
        0, "Play each evaluation for so many steps, in place of --eval_episodes; 0: off.", minimum=0
    )
    eval_max_steps: int = setting(27_000, "Steps at which an evaluation episode is cut.", minimum=1)
    random_play_seconds: float = setting(
        60.0,
        "The most time for random play, beyond its first 100 steps; 0: no limit.",
        minimum=0,
    )

    @classmethod
    def canonical_env(cls, env: str) -> str:
        from a3c_ps.envs.factory import canonical_name

        return canonical_name(env)

    @classmethod
    def env_kind(cls, env: str, given: Mapping[str, Any]) -> EnvKind:
        from a3c_ps.interface.fitting import kind_for

        own: dict[str, Any] = flags_of(given, EnvSettings) | {"env": env, "action_mask": None}
        return kind_for(EnvSettings(**own), given.get("network"), cls.takes_parts)

    @classmethod
    def facts(cls, env: str, given: Mapping[str, Any]) -> Facts:
        from a3c_ps.interface.fitting import facts_of

        kind = cls.env_kind(env, given)
        so_far = Facts(kind, inherited=cls.inherited(given, kind))
        draft = cls(**values_for(cls, {**given, "env": env}, so_far).all())
        return facts_of(draft.environment, draft.networks, cls.takes_parts, so_far)

    @classmethod
    def inherited(cls, given: Mapping[str, Any], kind: EnvKind) -> dict[str, Any]:
        """Returns the defaults that come from any earlier run which the flags name."""
        return {}

    def validate(self) -> list[str]:
        from a3c_ps.envs.factory import spec_of
        from a3c_ps.envs.protocol import checks_in_words, describe_game, describe_protocol
        from a3c_ps.interface import fitting, sizes

        if self.environment.teams and not self.plays_games:
            raise UsageError(
                f"--agent={self.run.agent} trains one agent, and {self.environment.env} is a "
                "PettingZoo environment. Use --agent=ppo or --agent=a3c."
            )
        if self.environment.env_attributes:
            self._check_attributes()
        sentences = {}
        workers = map(self.for_worker, self.distinct_workers())
        for own in self.team_settings() or workers:
            sizes.check_observation(own.environment)
            spec = spec_of(own.environment)
            own.check_environment(spec.facts)
            fitting.check_network(own.networks, own.environment, spec, own.takes_parts)
            for size in sizes.estimate(own, own.environment, own.networks, own.buffers()):
                size.check()
            sentences[describe_protocol(own.environment, spec)] = own.environment
        said = [words + checks_in_words(env) + self.advice(env) for words, env in sentences.items()]
        return said + ([describe_game(self.environment)] if self.environment.teams else [])

    def team_settings(self) -> list[Self]:
        """For a game, returns the settings of each team's first agent."""
        return [self.changed({"player": team[0]}) for team in self.environment.team_names()]

    def check_live(self, before: Self) -> None:
        if self.environment.env_attributes != before.environment.env_attributes:
            self._check_attributes()

    def _check_attributes(self) -> None:
        from a3c_ps.envs.factory import spaces_of

        for own in (task.environment for task in self.tasks().values()):
            if spaces_of(own) != spaces_of(dataclasses.replace(own, env_attributes="")):
                raise UsageError(
                    "--env_attributes must leave the environment's spaces as they are."
                )

    def advice(self, environment: EnvSettings) -> str:
        """Returns any sentence to append to that on how an environment is played."""
        from a3c_ps.envs.protocol import has_bounded_reals

        suits_sac = not environment.teams and has_bounded_reals(environment)
        return ". If its steps are costly, --agent=sac needs far fewer" if suits_sac else ""

    def check_environment(self, facts: EnvFacts) -> None:
        """Raises UsageError if the settings do not suit the environment."""

    def with_protocol(self, protocol: Mapping[str, Any]) -> Self:
        from a3c_ps.envs.factory import spec_of
        from a3c_ps.interface.fitting import facts_of

        changes, old = dict(protocol), self.environment
        if "env" in changes:
            changes["env"] = self.canonical_env(changes["env"])
        if changes.get("env", old.env) != old.env:
            changes = (
                dict.fromkeys(_OF_THE_ENV) | {"env_kwargs": "", "env_attributes": ""} | changes
            )
        elif "env_kwargs" in changes:
            keywords = syntax.keywords(old.env_kwargs) | syntax.keywords(changes["env_kwargs"])
            changes["env_kwargs"] = syntax.table_text(keywords)
        draft, trained = dataclasses.replace(self, **changes), spec_of(old)
        kind = self.env_kind(draft.environment.env, stored_values(draft))
        found = facts_of(draft.environment, draft.networks, self.takes_parts, Facts(kind)).found
        unset = {name: value for name, value in found.items() if getattr(draft, name) is None}
        changed = dataclasses.replace(draft, **unset)
        if (spec := spec_of(changed.environment)) != trained:
            env = changed.environment.env
            raise UsageError(f"{env} needs {spec}, and the run has learnt {trained}.")
        return changed

    def warnings(self, steps: int) -> list[str]:
        warnings = []
        for own in self.tasks().values():
            for flag, axis in (("width", WIDTH), ("height", HEIGHT)):
                side = getattr(own.environment, flag)
                if side and (seen := own.networks.architecture().seen_side(side, axis)) < side:
                    warnings.append(
                        f"--network={own.networks.network} sees only the first {seen} pixels "
                        f"of --{flag}={side}."
                    )
        return warnings

    def buffers(self) -> list[Buffer]:
        """Lists what the tasks hold, apart from a network each and any replay."""
        return [Buffer("The random play", ("input_norm_steps",), of_chief=True)]

    def replay_bytes(self, facts: EnvFacts) -> int:
        """Returns the memory that one worker fills as it plays."""
        return 0

    def memory_needs(self) -> list[list[Size]]:
        from a3c_ps.interface.sizes import estimate

        needs = []
        for own in map(self.for_worker, self.distinct_workers()):
            buffers = [each for each in own.buffers() if not each.of_chief]
            needs.append(estimate(own, own.environment, own.networks, buffers))
        return [needs[index % len(needs)] for index in range(self.run.workers)]

    def replay_sizes(self, workers: Iterable[int]) -> list[int]:
        from a3c_ps.envs.factory import spec_of

        owners = map(self.for_worker, self.distinct_workers() if self.has_replay else ())
        sizes = [own.replay_bytes(spec_of(own.environment).facts) for own in owners]
        return [sizes[index % len(sizes)] for index in workers] if sizes else []
