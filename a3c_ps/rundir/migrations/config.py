"""Format 1's config.json and events, as format 2's."""

import hashlib
from collections.abc import Mapping
from typing import Any

from a3c_ps.config.fields import fields_of, stored_names
from a3c_ps.config.registry import AGENTS, settings_class
from a3c_ps.config.settings import AgentSettings

FORMAT_VERSION = 2

# Format 1's names, with the present ones. None: the setting is gone.
_RENAMED: Mapping[str, str | None] = {
    "passes": "update_epochs",
    "drought_steps": "steps_without_reward",
    "whim_spread": "exploration_offset_std",
    "whim_steps": "exploration_offset_steps",
    "act_on_frozen": "act_on_target",
    "use_locking": None,
}
# For each setting that a stored run may lack, the value that keeps the behaviour which it had.
_ADDED: Mapping[str, Any] = {
    "action_mask": "none",
    "adapt_rollouts": False,
    "advantage_learning": 0.0,
    "anchor_actions": False,
    "copied_column": None,
    "count_schedule": "constant",
    "demonstration_share": 0.5,
    "demonstrations": "",
    "dueling": False,
    "durable_replay": False,
    "env_attributes": "",
    "env_processes": 0,
    "episodic_bonus": False,
    "eval_process": False,
    "eval_threshold": 0.0,
    "extra_loss": "",
    "full_rate_workers": 0,
    "initial_std": 1.0,
    "last_eval_seconds": 0.0,
    "log_info": "",
    "magnet_cost": 0.0,
    "max_update_epochs": 0,
    "min_envs_per_worker": 1,
    "min_gae_lambda": 1.0,
    "min_t_max": 1,
    "n_steps_schedule": "constant",
    "normalize_laterals": False,
    "normalize_rewards": False,
    "observation_keys": "",
    "observation_kind": "flat",
    "percentile_rounding": "nearest",
    "priority_exponent": 0.0,
    "random_play_seconds": 0.0,
    "rewind_schedules": False,
    "running_inputs": False,
    "slow_pixel_gain": 1.0,
    "slow_step_seconds": 0.0,
    "soap_decay": 0.95,
    "soap_max_side": 1024,
    "soap_momentum": 0.8,
    "soap_refresh": 20,
    "sparse_input_size": 0.0,
    "stroke_samples": 0,
    "target_kl": 0.0,
    "updates_per_push": 1,
    "vector_env": False,
    "weigh_offsets": False,
    "wrappers": "",
}


def migrated_settings(values: Mapping[str, Any], cls: type) -> dict[str, Any]:
    """Returns a stored run's settings by their present names, with those that it lacks.

    An outside agent adds to the tables above with `old_name` and `legacy` in its declarations.
    """
    own = {name: f.rule.legacy for name, f in fields_of(cls).items() if f.rule.legacy is not None}
    added = {name: value for name, value in _ADDED.items() if name in stored_names(cls)}
    values = added | own | renamed(values, cls)
    if "worker_values" in values:
        values["worker_values"] = [renamed(row, cls) for row in values["worker_values"]]
        text = values["worker_settings"]
        values["worker_settings"] = text.replace("act_on_frozen", "act_on_target")
    if values.get("act_on_target", False) is None:
        values["act_on_target"] = values["mode"] == "ensemble"
    if values.get("frozen"):
        values["frozen"] = [_migrated_column(column) for column in values["frozen"]]
    if values.get("init_from") and values["source_statistics"] is not False:
        values["running_inputs"] = False
    return values


def renamed(values: Mapping[str, Any], cls: type) -> dict[str, Any]:
    """Returns values by flag, such as a `change` event's, under the flags' present names."""
    fields = fields_of(cls)
    names = {old: new for old, new in _RENAMED.items() if old not in fields}
    names |= {field.rule.old_name: name for name, field in fields.items() if field.rule.old_name}
    present = {names.get(name, name): value for name, value in values.items()}
    return {name: value for name, value in present.items() if name is not None}


def _migrated_column(column: Mapping[str, Any]) -> dict[str, Any]:
    agent = column["settings"]["agent"]  # An outside agent's class must not be imported here.
    cls = settings_class(agent if agent in AGENTS else "a3c")
    return {**column, "settings": migrated_settings(column["settings"], cls)}


def matches_digest(digest: str, command: Mapping[str, Any], run: AgentSettings) -> bool:
    """Tells whether a command is the one whose --reset began a run, of which there is a digest.

    A flag's new name changes the digest. So a command that asks for no other run than the stored
    one counts too: to take it for a new one would delete that run.
    """
    text = repr(sorted(command.items()))
    if not digest or digest == "flags:" + hashlib.sha256(text.encode()).hexdigest():
        return bool(digest)
    fields, asked = fields_of(type(run)), dict(command)
    if "env" in asked and asked["env"] != run.environment.env:
        asked["env"] = run.canonical_env(asked["env"])
    return all(
        name in fields and (fields[name].rule.live or value == getattr(run, name))
        for name, value in asked.items()
    )
