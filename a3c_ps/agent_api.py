"""All that an outside agent imports from a3c_ps. These names are public, and stay as they are.

An agent's settings are read before TensorFlow is loaded. So the names that its loop needs, which
load TensorFlow, are imported when they are first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from a3c_ps.agents.config import ActorCriticSettings, GymSettings
from a3c_ps.config.fields import setting
from a3c_ps.config.settings import AgentSettings, EnvKind, Measure, Preset
from a3c_ps.envs.config import EnvFacts
from a3c_ps.errors import UsageError

if TYPE_CHECKING:
    from a3c_ps.agents.actor_critic import Actor, ActorCriticAgent, Rollout
    from a3c_ps.agents.gym_agent import GymAgent
    from a3c_ps.agents.interface import (
        Agent,
        EnvAdapter,
        EvaluationRequest,
        Export,
        InferenceGraph,
        InferencePolicy,
        WorkerContext,
    )
    from a3c_ps.envs.base import EnvBatch, Episode, EpisodeTracker
    from a3c_ps.envs.factory import make_batch, spec_of
    from a3c_ps.ps.layout import POLICY, Group, Layout, Tensors, weights_of
    from a3c_ps.rl.gradients import clip_gradients
    from a3c_ps.rl.returns import generalized_advantages, score_summary, standardize

__all__ = [
    "POLICY",
    "Actor",
    "ActorCriticAgent",
    "ActorCriticSettings",
    "Agent",
    "AgentSettings",
    "EnvAdapter",
    "EnvBatch",
    "EnvFacts",
    "EnvKind",
    "Episode",
    "EpisodeTracker",
    "EvaluationRequest",
    "Export",
    "Group",
    "GymAgent",
    "GymSettings",
    "InferenceGraph",
    "InferencePolicy",
    "Layout",
    "Measure",
    "Preset",
    "Rollout",
    "Tensors",
    "UsageError",
    "WorkerContext",
    "clip_gradients",
    "generalized_advantages",
    "make_batch",
    "score_summary",
    "setting",
    "spec_of",
    "standardize",
    "weights_of",
]  # fmt: skip
_MODULES = (
    *("ps.layout", "envs.base", "envs.factory", "rl.returns", "rl.gradients"),
    *("agents.interface", "agents.gym_agent", "agents.actor_critic"),
)


def __getattr__(name: str) -> Any:
    for module in _MODULES if name in __all__ else ():
        if name in (names := vars(importlib.import_module(f"a3c_ps.{module}"))):
            return names[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
