"""Fits a policy to one gymnasium environment that someone else steps: in Python, or an export."""

import re
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from a3c_ps.agents.config import GymSettings
from a3c_ps.agents.interface import EnvAdapter, Export, InferenceGraph
from a3c_ps.config.fields import values_of
from a3c_ps.envs.actions import ActionAdapter
from a3c_ps.envs.base import MASK, EnvSpec, Path
from a3c_ps.envs.config import EnvSettings
from a3c_ps.envs.factory import describe_protocol, make_env, opened_env, spec_of
from a3c_ps.envs.gym_batch import Env
from a3c_ps.envs.observations import Frames
from a3c_ps.envs.preprocessing import FrameStack, FrameVariant
from a3c_ps.errors import UsageError
from a3c_ps.networks.parts import join
from a3c_ps.rl.distributions import Categorical

Outputs = dict[str, tf.Tensor]


class GymAdapter(EnvAdapter):
    """Preprocesses one environment's observations as a `GymBatch` does."""

    def __init__(self, settings: GymSettings) -> None:
        self._settings = settings
        with opened_env(settings) as env:
            self._translate = ActionAdapter(env.action_space, settings)
            self._frames = Frames(env.observation_space, self._translate, settings)
        spec = self._frames.spec
        self._stack = FrameStack(1, spec, settings)
        self._is_first = True
        self._vary = FrameVariant(settings, spec.shape[1:]) if settings.variant else np.copy
        self._needs_info = settings.action_mask in ("info", "method")
        self._watched: _LastStep | None = None

    def make_env(self, render: bool = False) -> Env:
        limits = (self._settings.max_episode_steps, self._settings.eval_max_steps)
        env = make_env(self._settings, render)
        if self._needs_info:
            env = self._watched = _LastStep(env)
        return gymnasium.wrappers.TimeLimit(env, min(filter(None, limits)))

    def reset(self) -> None:
        self._is_first = True

    def to_batch(self, observation: Any, info: Mapping[str, Any] | None) -> np.ndarray:
        if info is None and self._watched and self._watched.observation is observation:
            info = self._watched.info
        lacks_mask = info is None or (self._settings.action_mask == "method" and MASK not in info)
        if self._needs_info and lacks_mask:
            raise UsageError(
                f"{self._settings.env} masks its actions, so `act` needs the mask: "
                f'act(observation, info), or act(observation, {{"{MASK}": mask}}).'
            )
        frame = self._frames(observation, info or {})
        if self._is_first:
            self._stack.start(0, frame)
        else:
            self._stack.push([frame])
        self._is_first = False
        return self._vary(self._stack.frames)

    def to_action(self, actions: np.ndarray) -> Any:
        return self._translate(actions[0])


class _LastStep(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps the newest observation with its info, for a caller who passes on only the first."""

    observation: Any = None
    info: Mapping[str, Any] | None = None

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self.observation, self.info = result = self.env.reset(**options)
        return result

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self.observation, self.info = result[0], result[4]
        return result


def export_graph(graph: InferenceGraph, settings: GymSettings) -> Export:
    """Gives a policy's graph an input for each part, and its greedy actions as further outputs."""
    spec = spec_of(settings)
    with opened_env(settings) as env:
        adapter = ActionAdapter(env.action_space, settings)

    def step(*inputs: tf.Tensor) -> tuple[Outputs, tf.Tensor]:
        *parts, state = inputs
        outputs, state = graph.function(join(parts, spec) if spec.parts else parts[0], state)
        return outputs | _greedy_actions(outputs, adapter), state

    protocol = {
        "summary": describe_protocol(settings, spec),
        "environment": values_of(settings, EnvSettings),
    }
    return Export(step, _inputs(spec), graph.variables, graph.state_size, protocol)


def _inputs(spec: EnvSpec) -> list[tf.TensorSpec]:
    if not spec.parts:
        return [tf.TensorSpec((None, *spec.shape), spec.dtype, "observations")]
    inputs, stack = [], spec.shape[0]
    for part in spec.inputs:
        # The prefix keeps a part's name from being a keyword, a number or "state".
        name = _name("observations", (part.name,)) if len(spec.inputs) > 1 else "observations"
        inputs.append(tf.TensorSpec((None, stack, *part.shape), part.dtype, name))
    if spec.mask_size:
        inputs.append(tf.TensorSpec((None, spec.mask_size), tf.bool, MASK))
    return inputs


def _greedy_actions(outputs: Outputs, adapter: ActionAdapter) -> Outputs:
    """Turns logits, Q values or means into actions as the environment takes them, by part."""
    first, actions = next(iter(outputs.values())), {}
    if adapter.discrete:
        choices = Categorical(adapter.choices, first).mode()
        if adapter.table is not None:
            choices = tf.gather(adapter.table.astype(np.int64), choices[:, 0])
        columns = tf.split(choices, [part.width for part in adapter.discrete], axis=1)
        for part, own in zip(adapter.discrete, columns, strict=True):
            shape = (-1, *(part.space.shape or ()))
            actions[_name("actions", part.path)] = tf.reshape(own, shape) + np.int64(part.start)
    means, start = outputs.get("means", first), 0
    for box in adapter.continuous:
        own = tf.reshape(means[:, start : start + box.width], (-1, *box.space.shape))
        values = box.centre + box.radius * tf.cast(own, box.space.dtype)
        actions[_name("actions", box.path)] = tf.clip_by_value(
            values, box.space.low, box.space.high
        )
        start += box.width
    return actions


def _name(prefix: str, path: Path) -> str:
    return re.sub(r"\W", "_", "_".join([prefix, *map(str, path)]), flags=re.ASCII).lower()
