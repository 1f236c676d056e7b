"""Starts a new column as the policy of an earlier one (after Rusu et al. 2017).

A head's adapter is U·relu(V·scale·x). Since relu(y) - relu(-y) = y, two of its hidden units can
carry each output of the earlier head. They learn on from there, like all the others.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from a3c_ps.config import syntax
from a3c_ps.config.actor_critic import ActorCriticSettings
from a3c_ps.config.transfer import column_prefix


def copied_heads(
    settings: ActorCriticSettings, weights: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Replacements for some of a new network's `weights`, if a column has played its game."""
    columns, game = settings.frozen_columns(), _game(dataclasses.asdict(settings))
    places = [j for j, column in enumerate(columns) if _game(column.settings) == game]
    if not (places and settings.copy_heads and settings.lateral_scale) or settings.init_from:
        return {}
    place, copies = places[-1], dict[str, np.ndarray]()
    for head in (columns[place].head["name"], "value"):
        kernel, bias = (weights[f"{column_prefix(place)}{head}/{n}"] for n in ("kernel", "bias"))
        v_name, u_name = (f"{head}_lateral_{part}/kernel" for part in "vu")
        rows, size = kernel.shape
        if u_name not in weights or weights[u_name].shape[1] != size:
            continue
        v, u = weights[v_name].copy(), np.zeros_like(weights[u_name])
        if len(u) < 2 * size:
            continue
        v[:, : 2 * size] = 0
        v[place * rows : (place + 1) * rows, : 2 * size] = np.hstack([kernel, -kernel])
        u[: 2 * size] = np.vstack([np.eye(size), -np.eye(size)]) / abs(settings.lateral_scale)
        own = np.zeros_like(weights[f"{head}/kernel"])
        sign = np.float32(np.sign(settings.lateral_scale))
        copies |= {v_name: sign * v, u_name: u, f"{head}/kernel": own, f"{head}/bias": bias}
    return copies


def _game(settings: Mapping[str, Any]) -> tuple[object, ...]:
    """On a mirrored picture, or with other actions, a copied policy would be sure and wrong."""
    flips = {"hflip", "vflip"} & set(syntax.variants(settings["variant"]))
    return flips, *(settings[name] for name in ("env", "actions", "full_action_space"))
