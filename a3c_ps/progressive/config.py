"""The settings of progressive networks and fine-tuning, and a run's record of frozen columns."""

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from a3c_ps.config import syntax
from a3c_ps.config.fields import (
    Alias,
    AliasTable,
    RemovedFlag,
    fields_of,
    legacy_values,
    renamed_flags,
    renamed_switches,
    setting,
)
from a3c_ps.errors import UsageError
from a3c_ps.networks.config import ColumnSettings, TorsoSize

if TYPE_CHECKING:
    import numpy as np

    from a3c_ps.envs.base import EnvSpec
    from a3c_ps.networks.actor_critic import ActorCritic

# The network of `--preset=progressive_reference`.
PROGRESSIVE_NETWORK: dict[str, Any] = {
    "laterals": "single",
    "normalize_laterals": False,
    "lateral_scale": 1.0,
    "adapter_width": 1.0,
    "copy_heads": False,
    "head_size": 256,
    "initializer": "fan_in",
    "input_norm": "scale",
}
PROGRESSIVE_TORSO: dict[str, Any] = {"network": "nips", "conv_padding": "valid"}
PROGRESSIVE_ALIASES: AliasTable = {
    **renamed_flags(
        game="env", old_train_dir="columns", train_dir="logdir", gpu="gpus", jobs="workers"
    ),
    **renamed_flags(t_train="max_steps", frame_seq="frame_stack", learn_rate="learning_rate"),
    **renamed_flags(eps="probability_epsilon", scalar="lateral_scale", entropy_beta="entropy_cost"),
    **renamed_flags(gamma="discount"),
    **renamed_switches(use_lstm="lstm"),
    "opt": Alias("optimizer", {"rms": {"optimizer": "rmsprop"}}),
    "train_step": RemovedFlag("the same --logdir resumes a run with its step count", ("0",)),
}


@dataclasses.dataclass(frozen=True)
class FrozenColumn:
    """All that rebuilds an earlier run's network, and plays its task, without its folder."""

    run_id: str
    steps: int
    random: bool  # It has that run's shape and input statistics, but untrained weights.
    settings: dict[str, Any]  # That run's, without its own `frozen`.
    head: dict[str, Any]  # A `Head`.
    constants: list[str]  # Its weights that never learnt, such as the input statistics.
    parents: list[int]  # The places of the columns that it reads, in the list that holds it.

    def describe(self) -> str:
        task = " ".join(filter(None, [self.settings["env"], self.settings["variant"]]))
        weights = "untrained" if self.random else f"after {self.steps:,} steps"
        return f"{self.settings['agent']} on {task}, {weights}"

    def network_settings(self) -> "TransferSettings":
        known = {*fields_of(TransferSettings), "copied_column"}
        values = legacy_values(TransferSettings) | self.settings
        return TransferSettings(**{k: v for k, v in values.items() if k in known})


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransferSettings(ColumnSettings):
    """Learning from earlier runs (`a3c` and `ppo`)."""

    columns: str = setting(
        "",
        "Finished runs to freeze as columns beside the new one, such as runs/a,runs/b.",
        syntax=syntax.paths,
        fixed=True,
    )
    init_from: str = setting("", "A finished run whose weights to start from.", fixed=True)
    source_statistics: bool | None = setting(
        None,
        "Earlier runs see this task through their own input statistics, not this task's. "
        "Unset: true, but for columns from other tasks.",
        fixed=True,
    )
    random_columns: bool = setting(
        False, "Give the frozen columns untrained weights, as a control.", fixed=True
    )
    laterals: str = setting(
        "all",
        "all: an adapter at every layer but the first. single: one, into the last dense layer.",
        choices=("all", "single"),
        fixed=True,
    )
    normalize_laterals: bool = setting(
        True,
        "Laterals add nothing at first, and read each column's features at a fixed size.",
        fixed=True,
        legacy=False,
    )
    lateral_scale: float = setting(1.0, "The first value of each lateral's scale.", fixed=True)
    copy_heads: bool = setting(
        True, "Start as the last column that learnt this task, with or without noise.", fixed=True
    )
    adapter_width: float = setting(
        1.0, "An adapter's hidden width over one column's.", above=0, maximum=16, fixed=True
    )
    # No flag: `FrozenColumn`s as JSON, filled in from `columns` and `init_from` as a run begins.
    frozen: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    # No flag: the place of the frozen column whose policy and value are added to the heads' own.
    copied_column: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.random_columns and not self.columns:
            raise UsageError("--random_columns needs --columns, for their number and shape.")
        if self.columns and self.init_from and self.random_columns:
            raise UsageError("--random_columns cannot go with --init_from. Leave one out.")
        architecture = self.architecture()
        depth = len(architecture.layers) + len(architecture.dense) + self.has_custom_torso
        least_depth = 2 if self.laterals == "single" else 1
        if self.columns and depth < least_depth:
            raise UsageError(
                f"--network={self.network} has too few hidden layers for --columns to connect."
            )

    @property
    def has_running_inputs(self) -> bool:
        """Weights from an earlier run keep the statistics that they were trained with."""
        keeps_statistics = self.init_from and self.source_statistics is not False
        return super().has_running_inputs and not keeps_statistics

    def build_model(self, spec: "EnvSpec", random: "np.random.Generator | None") -> "ActorCritic":
        if not self.frozen:
            return super().build_model(spec, random)
        from a3c_ps.networks.layers import Initializers
        from a3c_ps.progressive.columns import ProgressiveNetwork

        return ProgressiveNetwork(self, spec, Initializers(self.initializer, random))

    def torso_size(self, spec: "EnvSpec") -> TorsoSize:
        """Returns the torso's size, with the adapters' weights added."""
        torso = super().torso_size(spec)
        columns = len(self.frozen) or len(set(syntax.paths(self.columns)))
        adapted = 0
        if columns:
            layers = torso.kernels[1:]
            if self.laterals == "single":
                layers = [(torso.last_dense[0], math.prod(torso.last_dense))]
            adapted = sum(columns * inputs**2 + weights for inputs, weights in layers)
        return torso._replace(weights=torso.weights + int(self.adapter_width * adapted))

    def frozen_columns(self) -> list[FrozenColumn]:
        return [FrozenColumn(**each) for each in self.frozen]

    def has_lateral(self, layer: str) -> bool:
        last_dense = f"dense_{len(self.architecture().dense) - 1}"
        return self.laterals == "all" or layer.removeprefix("value_") == last_dense


def task_key(settings: Mapping[str, Any], *ignored_variants: str) -> tuple[object, ...]:
    """Returns what two runs' settings agree in if they show their networks the same things."""
    variants = set(syntax.variants(settings["variant"])) - set(ignored_variants)
    return settings["env"], variants, settings.get("wrappers", "")


def column_prefix(place: int) -> str:
    """Returns the prefix of the names of a frozen column's weights."""
    return f"column_{place}/"
