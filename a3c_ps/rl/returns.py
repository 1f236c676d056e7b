"""Advantages and value targets. Arrays are time-major: [T, B]."""

from typing import NamedTuple

import numpy as np


class Estimates(NamedTuple):
    advantages: np.ndarray
    targets: np.ndarray


def generalized_advantages(
    rewards: np.ndarray,
    discounts: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    ends: np.ndarray,
    gae_lambda: float,
) -> Estimates:
    """GAE (Schulman et al. 2016). With `gae_lambda` 1 these are n-step returns.

    Args:
        rewards: the reward that followed each action.
        discounts: gamma, or 0 where the return ends for real.
        values: the value of the state that each action was chosen in.
        next_values: the value of the state that it led to; at a time limit, of the final state.
        ends: true where the next row belongs to another episode. With a discount above 0 this is
            a time limit: the return bootstraps there and takes nothing from later rows.
        gae_lambda: how far advantages look ahead.
    """
    shapes = {array.shape for array in (rewards, discounts, values, next_values, ends)}
    if len(shapes) != 1 or rewards.ndim != 2:
        raise ValueError(f"Expected five [T, B] arrays, got shapes {sorted(shapes)}")
    advantages = rewards + discounts * next_values - values
    carried = np.where(ends, 0, discounts * gae_lambda)
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += carried[t] * advantages[t + 1]
    return Estimates(advantages, advantages + values)


def standardize(advantages: np.ndarray) -> np.ndarray:
    return (advantages - advantages.mean()) / (advantages.std() + 1e-8)
