"""The settings of progressive networks and fine-tuning, and a run's record of frozen columns."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from a3c_ps.config import syntax
from a3c_ps.config.aliases import Alias, AliasTable, RemovedFlag, renamed_flags, renamed_switches
from a3c_ps.config.fields import Checked, part, setting, stored_names
from a3c_ps.config.settings import AgentSettings
from a3c_ps.envs.config import EnvSettings
from a3c_ps.errors import UsageError
from a3c_ps.networks.config import ColumnSettings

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

    def network_settings(self) -> "ProgressiveSettings":
        known = stored_names(ProgressiveSettings)
        return ProgressiveSettings(**{k: v for k, v in self.settings.items() if k in known})


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransferSettings(Checked):
    """Learning from earlier runs (`a3c` and `ppo`)."""

    columns: str = setting(
        "",
        "Finished runs to freeze as columns beside the new one, such as runs/a,runs/b.",
        syntax=syntax.paths,
        fixed=True,
    )
    init_from: str = setting(
        "", "A finished run, or a checkpoint's file, to start from.", fixed=True, common=True
    )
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
    )
    lateral_scale: float = setting(0.1, "The first value of each lateral's scale.", fixed=True)
    copy_heads: bool = setting(
        True, "Start as the last column that learnt this task, with or without noise.", fixed=True
    )
    adapter_width: float = setting(
        0.25, "An adapter's hidden width over one column's.", above=0, maximum=16, fixed=True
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

    def frozen_columns(self) -> list[FrozenColumn]:
        return [FrozenColumn(**each) for each in self.frozen]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProgressiveSettings(AgentSettings):
    """The parts of an agent's settings that say what its column is, and which others it reads."""

    environment: EnvSettings = part(EnvSettings)
    networks: ColumnSettings = part(ColumnSettings)
    transfer: TransferSettings = part(TransferSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        networks, transfer = self.networks, self.transfer
        architecture = networks.architecture()
        depth = len(architecture.layers) + len(architecture.dense) + networks.has_custom_torso
        if transfer.columns and depth < (2 if transfer.laterals == "single" else 1):
            raise UsageError(
                f"--network={networks.network} has too few hidden layers for --columns to connect."
            )
        keeps_statistics = transfer.init_from and transfer.source_statistics is not False
        if keeps_statistics and networks.has_running_inputs:
            raise UsageError(
                "--running_inputs has no effect with --init_from, whose weights keep their input "
                "statistics. Give --nosource_statistics too, or leave it out."
            )

    def has_lateral(self, layer: str) -> bool:
        last_dense = f"dense_{len(self.networks.architecture().dense) - 1}"
        return self.transfer.laterals == "all" or layer.removeprefix("value_") == last_dense


def task_key(settings: Mapping[str, Any], *ignored_variants: str) -> tuple[object, ...]:
    """Returns what two runs' settings agree in if they show their networks the same things."""
    variants = set(syntax.variants(settings["variant"])) - set(ignored_variants)
    return settings["env"], variants, settings["wrappers"]


def column_prefix(place: int) -> str:
    """Returns the prefix of the names of a frozen column's weights."""
    return f"column_{place}/"
