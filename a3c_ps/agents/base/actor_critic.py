"""What A3C and PPO share: one actor-critic network on the ps."""

import dataclasses
import functools
from typing import Any, Protocol, TypeVar

import numpy as np

from a3c_ps.agents.base.gym import GymAgent
from a3c_ps.envs.base import EnvBatch
from a3c_ps.envs.factory import make_batch, spec_of
from a3c_ps.envs.spec import EnvSpec
from a3c_ps.errors import UsageError
from a3c_ps.inference.actor_critic import ActorCriticPolicy
from a3c_ps.interface.actor_critic_settings import ActorCriticSettings
from a3c_ps.interface.worker import WorkerContext
from a3c_ps.learning.actor import Rollout
from a3c_ps.learning.cloning import clone
from a3c_ps.learning.inputs import input_tables
from a3c_ps.learning.pseudo_counts import COUNTS, counts_shape
from a3c_ps.learning.random_play import measured_tensors
from a3c_ps.learning.rewards import reward_tables
from a3c_ps.learning.step_size import STEP_SIZE
from a3c_ps.networks.actor_critic import Policy
from a3c_ps.progressive.columns import build_policy, silent_heads
from a3c_ps.progressive.sources import fitting_tensors, inherit
from a3c_ps.ps.layout import (
    CONSTANTS,
    POLICY,
    Group,
    Layout,
    Sums,
    Tensors,
    prefixed,
    under,
    weights_of,
)
from a3c_ps.rundir.migrations.checkpoints import migrated_tables

SettingsT = TypeVar("SettingsT", bound=ActorCriticSettings, covariant=True)


class Trainer(Protocol):
    """Learns from one rollout after another, and keeps the local policy up to date."""

    def learn(self, rollout: Rollout) -> None: ...


class ActorCriticAgent(GymAgent[SettingsT]):
    """An agent that keeps one actor-critic network on the ps. A subclass supplies `work`."""

    @functools.cached_property
    def spec(self) -> EnvSpec:
        return spec_of(self.settings.environment)

    @functools.cached_property
    def policy(self) -> Policy:
        """This task's local copy."""
        return build_policy(self.settings, self.spec)

    def group(self) -> Group:
        return Group(self.policy.weights.shapes(trainable=True), self.settings.optimization)

    def layout(self) -> Layout:
        tables = (
            {COUNTS: counts_shape(self.settings.counts, self.spec)}
            if self.settings.counts.pseudo_counts
            else {}
        )
        return Layout({POLICY: self.group()}, self.policy.weights.shapes(trainable=False), tables)

    def sums(self) -> dict[str, Sums]:
        tables = input_tables(self.settings, self.spec) | reward_tables(self.settings)
        return tables | {STEP_SIZE: Sums((1,))}

    def whole_layout(self) -> Layout:
        layout = super().whole_layout()
        doubles = [name for name in self.policy.weights.doubles() if name in layout.constants]
        upgrade = functools.partial(migrated_tables, specs={"": self.spec})
        return dataclasses.replace(layout, doubles=doubles, upgrade=upgrade)

    def first_tensors(self, random: np.random.Generator) -> Tensors:
        policy = build_policy(self.settings, self.spec, random)
        weights, shown = policy.weights, self.settings.imitation.read(self.settings.environment)
        measured = measured_tensors(self.settings, weights, random, shown=shown)
        weights.write(under(CONSTANTS, measured))
        values = weights.read()
        trainable = weights.shapes(trainable=True)
        recorded, inherited = inherit(self.settings, self.spec)
        if _identities(recorded["frozen"]) != _identities(self.settings.transfer.frozen):
            raise UsageError(
                "A source has changed since this run began. Put the earlier one back, or choose "
                "another --logdir."
            )
        if self.settings.transfer.copied_column is not None:
            values |= silent_heads(values)
        values |= fitting_tensors(inherited, values, self.settings)
        if shown:
            weights.write(values)
            clone(policy, shown, random)
            values = weights.read()
        constants = {name: value for name, value in values.items() if name not in trainable}
        learnt = {name: values[name] for name in trainable}
        return measured | prefixed(weights_of(POLICY), learnt) | prefixed(CONSTANTS, constants)

    def inference_policy(self) -> ActorCriticPolicy:
        return ActorCriticPolicy(self.settings, self.policy)

    def summary(self) -> str:
        heading = f"{self.settings.networks.network}: {self.spec}"
        for place, column in enumerate(self.settings.transfer.frozen_columns()):
            heading += f"\ncolumn {place}: {column.describe()}"
        return f"{heading}\n\n{self.policy.weights.table()}\n"

    def graph(self) -> bytes:
        return self.policy.forward.graph()

    def start_worker(self, worker: WorkerContext, adapts: bool = False) -> tuple[EnvBatch, Policy]:
        """Returns a worker's environments, and its local policy with the ps's weights loaded.

        `adapts` says that the caller will use `Actor.adapt`, so it may start with fewer. Its
        rollouts may then also hold steps of no `importance`.
        """
        _, count = self.settings.rollout_shape(worker.live_workers if adapts else 1)
        envs = make_batch(self.settings.environment, count, worker.threads, may_idle=adapts)
        return envs, self.load_policy(worker)

    def load_policy(self, worker: WorkerContext) -> Policy:
        self.policy.weights.write(worker.constants())
        self.policy.weights.load(worker.pull(POLICY))
        return self.policy

    def trainer(self, worker: WorkerContext) -> Trainer:
        """Returns what learns from the local policy's rollouts. A game needs it."""
        raise UsageError(f"--agent={self.settings.run.agent} does not train several agents.")


def _identities(frozen: list[dict[str, Any]]) -> list[tuple[str, int]]:
    return [(column["run_id"], column["steps"]) for column in frozen]
