"""What all agents with one shared actor-critic have in common."""

import functools

import numpy as np

from a3c_ps.agents.base import Agent, AgentSettings, Job
from a3c_ps.cluster.layout import CONSTANTS, Group, Layout, Tensors, prefixed, under, weights_of
from a3c_ps.envs.base import EnvBatch, EnvSpec
from a3c_ps.envs.factory import make_batch, spec_of
from a3c_ps.networks.inputs import input_statistics
from a3c_ps.networks.policy import Policy
from a3c_ps.rl.sampling import sample_categorical

POLICY = "policy"
_STATISTICS_GAMES = 4


class PolicyPlayer:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._state = policy.initial_state(0)

    def start(self, tensors: Tensors, count: int) -> None:
        self._policy.weights.write(under(weights_of(POLICY), tensors) | under(CONSTANTS, tensors))
        self._state = self._policy.initial_state(count)

    def act(self, observations: np.ndarray, random: np.random.Generator) -> np.ndarray:
        logits, _, self._state = self._policy(observations, self._state)
        return sample_categorical(logits, random)


class PolicyAgent(Agent[AgentSettings]):
    """A subclass supplies `work`."""

    @property
    def gradients_per_push(self) -> int:
        return 1

    @functools.cached_property
    def spec(self) -> EnvSpec:
        return spec_of(self.settings)

    @functools.cached_property
    def policy(self) -> Policy:
        """This task's local copy."""
        return Policy(self.settings, self.spec)

    def layout(self) -> Layout:
        weights = self.policy.weights
        group = Group(weights.shapes(trainable=True), self.settings, self.gradients_per_push)
        return Layout({POLICY: group}, constants=weights.shapes(trainable=False))

    def first_tensors(self, random: np.random.Generator) -> Tensors:
        weights = Policy(self.settings, self.spec, random).weights
        if self.settings.input_norm == "standardize":
            weights.write(input_statistics(self._random_frames(random), self.spec))
        values, trainable = weights.read(), weights.shapes(trainable=True)
        constants = {name: value for name, value in values.items() if name not in trainable}
        learnt = {name: values[name] for name in trainable}
        return prefixed(weights_of(POLICY), learnt) | prefixed(CONSTANTS, constants)

    def player(self) -> PolicyPlayer:
        return PolicyPlayer(self.policy)

    def summary(self) -> str:
        spec = self.spec
        heading = (
            f"{self.settings.network}: {spec.dtype}{list(spec.shape)} to {spec.actions} actions"
        )
        return f"{heading}\n\n{self.policy.weights.table()}\n"

    def graph(self) -> bytes:
        return bytes(self.policy.forward.concrete.graph.as_graph_def().SerializeToString())

    def start_worker(self, job: Job, games: int) -> tuple[EnvBatch, Policy]:
        """A worker's games, and its local copy of the policy, in step with the shared one."""
        envs = make_batch(self.settings, games, job.threads)
        self.policy.weights.write(job.constants())
        self.policy.weights.load(job.pull(POLICY))
        return envs, self.policy

    def _random_frames(self, random: np.random.Generator) -> np.ndarray:
        envs = make_batch(self.settings, _STATISTICS_GAMES)
        envs.reset(random)
        frames = []
        for _ in range(-(-self.settings.input_norm_steps // envs.count)):
            step = envs.step(random.integers(envs.spec.actions, size=envs.count))
            frames.append(step.observations[:, -1].copy())
        envs.close()
        return np.concatenate(frames)
