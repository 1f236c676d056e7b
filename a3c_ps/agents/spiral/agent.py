"""What SPIRAL shares, and the loops of its three roles."""

import functools

import numpy as np

from a3c_ps.agents.base import Agent, Export, Job, Pilot, Row, Trial
from a3c_ps.agents.spiral.critic_learner import CriticLearner
from a3c_ps.agents.spiral.evaluation import HELD_OUT, TRAINING, evaluate
from a3c_ps.agents.spiral.pilot import CanvasPilot, export
from a3c_ps.agents.spiral.policy_learner import Judge, PolicyLearner
from a3c_ps.agents.spiral.studio import Paintings, Studio
from a3c_ps.cluster.layout import CONSTANTS, POLICY, Group, Layout, Tensors, prefixed, weights_of
from a3c_ps.cluster.wire import from_bytes, to_bytes
from a3c_ps.config.canvas import DatasetFacts
from a3c_ps.config.spiral import SpiralSettings
from a3c_ps.envs.base import Episode
from a3c_ps.errors import UsageError
from a3c_ps.networks.critic import Critic
from a3c_ps.networks.painter import Painter
from a3c_ps.painting.datasets import load_dataset
from a3c_ps.rl.gradients import clip_by_norm

CRITIC = "critic"
TRAJECTORIES = "trajectories"
CANVASES = "canvases"
_MESSAGES_AT_ONCE = 256


class Spiral(Agent[SpiralSettings]):
    @functools.cached_property
    def painter(self) -> Painter:
        return Painter(self.settings)

    @functools.cached_property
    def critic(self) -> Critic:
        return Critic(self.settings)

    def layout(self) -> Layout:
        settings = self.settings
        groups = {POLICY: Group(self.painter.weights.shapes(trainable=True), settings)}
        queues = {TRAJECTORIES: self._capacity(settings.policy_batch_size)}
        if settings.loss == "gan":
            shapes = self.critic.weights.shapes(trainable=True)
            groups[CRITIC] = Group(shapes, settings.critic_optimizer(), counted=False)
            queues[CANVASES] = self._capacity(settings.disc_batch_size * settings.buffer_batch_num)
        images = {}
        if settings.dataset_facts:
            facts = DatasetFacts._make(settings.dataset_facts)
            shape = facts.side, facts.side, facts.channels
            images = {TRAINING: (facts.training, *shape), HELD_OUT: (facts.held_out, *shape)}
        return Layout(groups, queues=queues, images=images)

    def first_tensors(self, random: np.random.Generator) -> Tensors:
        settings = self.settings
        tensors = prefixed(weights_of(POLICY), Painter(settings, random).weights.read())
        if settings.loss == "gan":
            tensors |= prefixed(weights_of(CRITIC), Critic(settings, random).weights.read())
        if settings.dataset_facts:
            dataset = load_dataset(settings)
            if list(dataset.facts) != settings.dataset_facts:
                raise UsageError("--dataset has changed since this run began. Use --reset.")
            tensors |= prefixed(CONSTANTS, {TRAINING: dataset.training, HELD_OUT: dataset.held_out})
        return tensors

    def work(self, job: Job) -> None:
        roles = [self._learn_policy, self._learn_critic][: len(self.settings.essential_workers())]
        (roles[job.index] if job.index < len(roles) else self._act)(job)

    def evaluate(self, trial: Trial) -> Row:
        return evaluate(self.settings, self.painter, trial)

    def pilot(self, tensors: Tensors, game: str = "") -> Pilot:
        return CanvasPilot(self.settings, self.painter, tensors)

    def export(self, tensors: Tensors, game: str = "") -> Export:
        return export(self.settings, self.painter, tensors)

    def summary(self) -> str:
        parts = ", ".join(f"{each.name} ({each.size})" for each in self.settings.components())
        text = (
            f"policy: {self.settings.network}, choosing {parts}\n\n{self.painter.weights.table()}\n"
        )
        if self.settings.loss == "gan":
            text += f"\ncritic\n\n{self.critic.weights.table()}\n"
        return text

    def graph(self) -> bytes:
        return self.painter.step.graph()

    def _capacity(self, batch_size: int) -> int:
        """In messages, each of which holds one actor's canvases."""
        settings = self.settings
        actors = (settings.workers or 0) - len(settings.essential_workers())
        return max(actors, -(-settings.queue_batches * batch_size // settings.envs_per_worker))

    def _act(self, job: Job) -> None:
        settings, trajectories = self.settings, job.queue(TRAJECTORIES)
        images = job.constants().get(TRAINING)
        studio = Studio(settings, self.painter, images, settings.envs_per_worker)
        unsent = None
        while job.keep_going():
            if trajectories.is_full():  # To paint now would only make the paintings older.
                job.idle()
                continue
            if unsent is None:
                self.painter.weights.load(job.pull(POLICY))
                batch = studio.paint(job.random, version=job.updates)
                scores = batch.rewards.sum(axis=1).tolist()
                episodes = [Episode(score, settings.episode_length) for score in scores]
                job.record_steps(batch.rewards.size, episodes)
                unsent = to_bytes(*batch)
                if settings.loss == "gan":  # A critic that is behind just misses these.
                    job.queue(CANVASES).put(to_bytes(batch.canvases[:, -1], batch.targets))
            if trajectories.put(unsent):
                unsent = None
        studio.close()

    def _learn_policy(self, job: Job) -> None:
        settings, painter, size = self.settings, self.painter, self.settings.policy_batch_size
        learner, waiting = PolicyLearner(settings, painter), list[list[np.ndarray]]()
        judge = Judge(settings, self.critic, painter.pictures) if settings.loss == "gan" else None
        painter.weights.load(job.pull(POLICY))
        while job.keep_going():
            if (missing := size - sum(len(arrays[0]) for arrays in waiting)) > 0:
                messages = job.queue(TRAJECTORIES).take(-(-missing // settings.envs_per_worker))
                waiting += map(from_bytes, messages)
                if not messages:
                    job.idle()
                continue
            joined = [np.concatenate(arrays) for arrays in zip(*waiting, strict=True)]
            batch, waiting = Paintings(*(a[:size] for a in joined)), [[a[size:] for a in joined]]
            now, rewards = job.scheduled(), batch.rewards
            del now["disc_learning_rate"]  # The critic's learner reports it.
            if judge:
                self.critic.weights.load(job.pull(CRITIC))
                rewards = judge.rewards(batch)
                job.record_terms({"critic_reward": rewards.sum(axis=1).mean()})
            gradient, terms = learner.gradient(batch, rewards, now["entropy_cost"])
            gradient, terms["gradient_norm"] = clip_by_norm(gradient, settings.clip_norm)
            job.record_terms(terms | now | {"policy_lag": job.updates - batch.versions.mean()})
            painter.weights.load(job.push(POLICY, gradient[None], now["learning_rate"]))

    def _learn_critic(self, job: Job) -> None:
        learner = CriticLearner(self.settings, self.critic, self.painter.pictures)
        self.critic.weights.load(job.pull(CRITIC))
        while job.keep_going():
            for message in job.queue(CANVASES).take(_MESSAGES_AT_ONCE):
                learner.add(*from_bytes(message))
            if not learner.is_ready:
                job.idle()
                continue
            gradient, terms = learner.gradient(job.random)
            rate = job.scheduled()["disc_learning_rate"]
            job.record_terms(terms | {"disc_learning_rate": rate})
            self.critic.weights.load(job.push(CRITIC, gradient[None], rate))
