"""What all agents with one shared actor-critic have in common."""

import functools
from typing import TypeVar

import numpy as np
import tensorflow as tf

from a3c_ps.agents.base import Job
from a3c_ps.agents.exploration import COUNTS, counts_shape
from a3c_ps.agents.game_agent import GameAgent
from a3c_ps.agents.player import Graph, Player
from a3c_ps.agents.random_play import first_constants
from a3c_ps.agents.transfer import fitting, inherit
from a3c_ps.cluster.layout import (
    CONSTANTS,
    POLICY,
    Group,
    Layout,
    Tensors,
    prefixed,
    under,
    weights_of,
)
from a3c_ps.config.actor_critic import ActorCriticSettings
from a3c_ps.envs.base import EnvBatch, EnvSpec
from a3c_ps.envs.factory import make_batch, spec_of
from a3c_ps.errors import UsageError
from a3c_ps.networks.copied_heads import copied_heads
from a3c_ps.networks.policy import Policy
from a3c_ps.rl.action_spaces import Choices

PolicySettings = TypeVar("PolicySettings", bound=ActorCriticSettings, covariant=True)


class PolicyPlayer(Player):
    def __init__(self, settings: ActorCriticSettings, policy: Policy) -> None:
        self._settings, self._policy = settings, policy

    def start(self, tensors: Tensors, count: int) -> None:
        self._policy.weights.write(under(weights_of(POLICY), tensors) | under(CONSTANTS, tensors))
        self._state = self._policy.initial_state(count)
        self._last, self._streak = np.full((2, count), -1)

    def act(self, observations: np.ndarray, random: np.random.Generator) -> np.ndarray:
        settings, space = self._settings, self._policy.model.spec.actions
        outputs, _, self._state = self._policy(observations, self._state)
        actions = space.mode(outputs) if settings.eval_greedy else space.sample(outputs, random)
        if settings.eval_epsilon:
            explore = random.random((len(actions), 1)) < settings.eval_epsilon
            actions = np.where(explore, space.uniform(len(actions), random), actions)
        if settings.eval_stuck_steps and isinstance(space, Choices) and space.sizes[0] > 1:
            # A greedy player can idle for ever in a game that waits for FIRE.
            self._streak = np.where(actions[:, 0] == self._last, self._streak + 1, 1)
            self._last = actions[:, 0].copy()
            actions[self._streak >= settings.eval_stuck_steps, 0] = 1
        return actions

    def graph(self) -> Graph:
        model = self._policy.model

        def step(*inputs: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            outputs, values, state = model.call(*inputs)
            if isinstance(model.spec.actions, Choices):
                return {"logits": outputs, "values": values}, state
            means, log_spreads = tf.split(outputs, 2, axis=1)
            return {"means": means, "log_spreads": log_spreads, "values": values}, state

        return Graph(step, self._policy.weights.variables, model.state_size)


class PolicyAgent(GameAgent[PolicySettings]):
    """A subclass supplies `work`."""

    @functools.cached_property
    def spec(self) -> EnvSpec:
        return spec_of(self.settings)

    @functools.cached_property
    def policy(self) -> Policy:
        """This task's local copy."""
        return Policy(self.settings, self.spec)

    def group(self) -> Group:
        return Group(self.policy.weights.shapes(trainable=True), self.settings)

    def layout(self) -> Layout:
        tables = {COUNTS: counts_shape(self.settings)} if self.settings.pseudo_counts else {}
        return Layout({POLICY: self.group()}, self.policy.weights.shapes(trainable=False), tables)

    def first_tensors(self, random: np.random.Generator) -> Tensors:
        weights = Policy(self.settings, self.spec, random).weights
        weights.write(first_constants(self.settings, weights, random))
        values, trainable = weights.read(), weights.shapes(trainable=True)
        frozen, inherited = inherit(self.settings, self.spec)
        if frozen != self.settings.frozen:
            raise UsageError("A source has changed since this run began. Start over with --reset.")
        values |= fitting(inherited, values, self.settings)
        values |= copied_heads(self.settings, values)
        constants = {name: value for name, value in values.items() if name not in trainable}
        learnt = {name: values[name] for name in trainable}
        return prefixed(weights_of(POLICY), learnt) | prefixed(CONSTANTS, constants)

    def player(self, game: str = "") -> PolicyPlayer:
        return PolicyPlayer(self.settings, self.policy)

    def summary(self) -> str:
        heading = f"{self.settings.network}: {self.spec}"
        for place, column in enumerate(self.settings.frozen_columns()):
            heading += f"\ncolumn {place}: {column.describe()}"
        return f"{heading}\n\n{self.policy.weights.table()}\n"

    def graph(self) -> bytes:
        return self.policy.forward.graph()

    def start_worker(self, job: Job) -> tuple[EnvBatch, Policy]:
        """A worker's games, and its local copy of the policy, in step with the shared one."""
        envs = make_batch(self.settings, self.settings.envs_per_worker, job.threads)
        self.policy.weights.write(job.constants())
        self.policy.weights.load(job.pull(POLICY))
        return envs, self.policy
