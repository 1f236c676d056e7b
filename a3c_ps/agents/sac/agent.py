"""SAC's worker, which learns in one thread while it plays in another, and its saved policy."""

import concurrent.futures
import contextlib
import dataclasses
import functools

import numpy as np
import tensorflow as tf

from a3c_ps.agents.base.gym import GymAgent
from a3c_ps.agents.sac.batches import Sampler
from a3c_ps.agents.sac.cloning import are_better, clone_actor
from a3c_ps.agents.sac.config import SACSettings
from a3c_ps.agents.sac.learner import Learner
from a3c_ps.agents.sac.networks import Networks
from a3c_ps.envs.factory import make_batch, spec_of
from a3c_ps.envs.spec import EnvSpec, Trajectory
from a3c_ps.errors import UsageError
from a3c_ps.interface.policy import InferenceGraph, InferencePolicy
from a3c_ps.interface.worker import WorkerContext
from a3c_ps.learning.demonstrations import DEMONSTRATIONS, NO_LIMIT, as_entries
from a3c_ps.learning.inputs import RunningInputs, input_tables
from a3c_ps.learning.random_play import measured_tensors
from a3c_ps.learning.replay import row_type
from a3c_ps.learning.replay_actor import REPLAY, ReplayActor, SharedReplay
from a3c_ps.learning.rewards import RewardScale, reward_tables
from a3c_ps.learning.step_size import StepSize
from a3c_ps.ps.layout import (
    CONSTANTS,
    POLICY,
    TABLES,
    Group,
    Layout,
    Sums,
    Tensors,
    averages_of,
    prefixed,
    under,
    weights_of,
)

_FULL_RATE_WORKERS = 4


class SAC(GymAgent[SACSettings]):
    """Each worker learns from all workers' steps, and makes the updates that its own earn."""

    @functools.cached_property
    def spec(self) -> EnvSpec:
        return spec_of(self.settings.environment)

    @functools.cached_property
    def networks(self) -> Networks:
        """The local copy that acts."""
        return Networks(self.settings, self.spec)

    @functools.cached_property
    def _shown(self) -> list[Trajectory]:
        return self.settings.imitation.read(self.settings.environment)

    def layout(self) -> Layout:
        settings, weights = self.settings, self.networks.weights
        adding = dataclasses.replace(settings.optimization, optimizer="sgd")  # It needs no slots.
        group = Group(weights.shapes(trainable=True), adding, average_decay=settings.average_decay)
        logs = {REPLAY: settings.replay_size * row_type(self.spec).itemsize}
        logs |= {DEMONSTRATIONS: NO_LIMIT} if settings.imitation.demonstrations else {}
        constants = weights.shapes(trainable=False)
        return Layout({POLICY: group}, constants, doubles=weights.doubles(), logs=logs)

    def sums(self) -> dict[str, Sums]:
        return input_tables(self.settings, self.spec) | reward_tables(self.settings)

    def first_tensors(self, random: np.random.Generator) -> Tensors:
        if self.settings.init_from:
            return self._inherited_tensors()
        networks = Networks(self.settings, self.spec, random)
        weights = networks.weights
        measured = measured_tensors(self.settings, weights, random, shown=self._shown)
        if self._shown and self.settings.cloning_cost:
            weights.write(under(CONSTANTS, measured))
            clone_actor(networks, self.spec, self._shown, random)
        values = weights.read()
        learnt = {name: values[name] for name in weights.shapes(trainable=True)}
        return measured | prefixed(weights_of(POLICY), learnt)

    def _inherited_tensors(self) -> Tensors:
        """The statistics come too, as the weights are fitted to them, and then run on."""
        tensors = self.settings.source_tensors()
        try:
            self.layout().check(tensors)
        except UsageError as error:
            raise UsageError(f"--init_from cannot use {self.settings.init_from}. {error}") from None
        kept = (CONSTANTS, TABLES, weights_of(POLICY))
        return {name: value for name, value in tensors.items() if name.startswith(kept)}

    def first_entries(self) -> dict[str, list[bytes]]:
        return {DEMONSTRATIONS: as_entries(self._shown, self.spec)} if self._shown else {}

    def work(self, worker: WorkerContext) -> None:
        settings, spec, acting = self.settings, self.spec, self.networks
        inputs = RunningInputs(settings, spec, worker)
        scale = RewardScale(settings, worker, settings.discount)
        step_size, learner = StepSize(worker, _FULL_RATE_WORKERS), Learner(settings, spec)
        with contextlib.ExitStack() as stack:
            sampler = stack.enter_context(
                contextlib.closing(Sampler(settings, spec, worker, scale))
            )
            thread = stack.enter_context(concurrent.futures.ThreadPoolExecutor(1))
            envs = make_batch(
                settings.environment, settings.envs_per_worker, worker.threads, may_idle=True
            )
            stack.callback(envs.close)
            actor = ReplayActor(settings, envs, worker, inputs, scale, ends_returns=False)
            shared = SharedReplay(sampler.replay, worker.log(REPLAY))

            def choose(observations: np.ndarray, _: np.ndarray) -> np.ndarray:
                if sampler.is_warm or settings.init_from:
                    return acting.act(observations, worker.random)
                return spec.random_actions(observations, worker.random)

            constants, weights, loaded_at = worker.constants(), worker.pull(POLICY), worker.updates
            owed = 0.0  # The updates that this worker's steps have earned.
            while worker.keep_going():
                if constants := constants | inputs.new_weights():
                    acting.weights.write(constants)
                    learner.write(constants)
                acting.weights.load(weights)
                learner.load(weights, worker.updates - loaded_at)
                constants, loaded_at, workers = {}, worker.updates, worker.live_workers
                scheduled, most = worker.scheduled(), settings.updates_per_push(workers)
                rate = scheduled["learning_rate"] * step_size.factor(0)
                is_behind = are_better(sampler.shown_returns, actor.returns)
                if updates := min(int(owed), most):
                    cloning_cost = is_behind * settings.cloning_cost_after(loaded_at)
                    learning = thread.submit(
                        learner.learn, *sampler.draw(updates), rate, cloning_cost
                    )
                    owed -= updates
                if owed < most:
                    # A clone's falls would widen the input statistics, and so blur it further.
                    length = settings.round_length(workers, envs.count)
                    rows = actor.play(length, choose, measures_inputs=not is_behind)
                    shared.add(rows)
                    owed += sampler.is_warm * rows["acted"].sum() / settings.steps_per_update
                if updates:
                    change, metrics = learning.result()
                    worker.record_metrics(metrics | {"learning_rate": rate})
                    weights = worker.push_change(POLICY, change, updates)
                worker.record_metrics({"replay_size": sampler.replay.size})

    def inference_policy(self) -> "SACPolicy":
        return SACPolicy(self.networks, self.settings.eval_greedy)

    def summary(self) -> str:
        return f"{self.settings.networks.network}: {self.spec}\n\n{self.networks.weights.table()}\n"

    def graph(self) -> bytes:
        return self.networks.forward.graph()


class SACPolicy(InferencePolicy):
    """Acts on the moving average of the weights, which is steadier than the newest."""

    def __init__(self, networks: Networks, greedy: bool) -> None:
        self._networks, self._greedy = networks, greedy

    def load(self, tensors: Tensors) -> None:
        weights = under(weights_of(POLICY), tensors) | under(averages_of(POLICY), tensors)
        self._networks.weights.write(weights | under(CONSTANTS, tensors))

    def act(self, observations: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return self._networks.act(observations, None if self._greedy else random)

    def graph(self) -> InferenceGraph:
        def step(
            observations: tf.Tensor, state: tf.Tensor
        ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            return self._networks.described(observations), state

        return InferenceGraph(step, self._networks.weights.variables, squashes=True)
