"""Runs an agent's real loop on a store in the test's own process, with no chief."""

from pathlib import Path

import numpy as np

from a3c_ps.cli import flags
from a3c_ps.config.fields import flags_of
from a3c_ps.config.registry import settings_class
from a3c_ps.config.resolve import NoEffectError, resolve
from a3c_ps.config.schedules import Timeline
from a3c_ps.entries import Entries
from a3c_ps.envs.factory import make_batch
from a3c_ps.interface.agent import create_agent
from a3c_ps.learning.actor import Actor
from a3c_ps.ps.backends import LocalBackend
from a3c_ps.ps.control import Control, Phase
from a3c_ps.ps.store import Store
from a3c_ps.rundir import status
from a3c_ps.rundir.archive import Checkpoint, Progress
from a3c_ps.rundir.checkpoints import Checkpoints
from a3c_ps.rundir.folder import RunConfig, RunFolder

FAST = {
    "t_max": 2,
    "discount": 0.5,
    "learning_rate": 0.005,
}  # Enough for the toys that pay at once.


def settings_for(env, **given):
    settings, _ = resolve({"env": env, **given})
    return settings.with_input_files(Path("nowhere"))


def resolved(line):
    """Returns the settings for a command line."""
    words = line.split()
    agent = next((word[8:] for word in words if word.startswith("--agent=")), "a3c")
    return resolve(flags.parse(words, settings_class(agent)).values)[0]


def started(settings, count=1, make=make_batch, seed=0):
    """Returns a batch of environments, and their first observations."""
    envs = make(settings, count)
    return envs, envs.reset(np.random.default_rng(seed))


class Solo:
    """A `WorkerContext` for a worker that is alone. It keeps what it is told."""

    index, threads, live_workers = 0, 1, 1

    def __init__(self, env, steps=0, **given):
        quick = flags_of({"input_norm_steps": 100}, settings_class(given.get("agent", "a3c")))
        try:
            self.settings = settings_for(env, **quick | given)
        except NoEffectError:  # The inputs are not standardised.
            self.settings = settings_for(env, **given)
        self.agent = create_agent(self.settings)
        self.random = np.random.default_rng(self.settings.seed)
        control = Control(LocalBackend(), "worker-0")
        self.store = Store(control, self.agent.whole_layout())
        self.first = self.agent.first_tensors(self.random)
        control.mark(Phase.LOADING, 1)
        self.store.write(self.first)
        for name, entries in self.agent.first_entries().items():
            self.log(name).load(Entries(len(entries), entries, 0))
        control.mark(Phase.READY, 1)
        self.limit, self.steps, self.updates = steps, 0, 0
        self.episodes, self.metrics, self.gradients = [], [], []

    def train(self):
        self.agent.work(self)
        return self

    def score(self, episodes=200):
        return np.mean([episode.score for episode in self.episodes[-episodes:]])

    def scheduled(self):
        return self.settings.scheduled(self.steps / (self.limit or 1))

    def keep_going(self):
        return self.steps < self.limit

    def constants(self):
        return self.store.constants()

    def pull(self, group):
        return self.store.groups[group].pull()

    def pull_average(self, group):
        return self.store.groups[group].pull_average()

    def add(self, table, increments):
        return self.store.tables[table].add(increments)

    def table(self, name):
        return self.store.tables[name]

    def ensemble(self, name):
        return self.store.ensembles[name]

    def mailbox(self, name):
        return self.store.mailboxes[name]

    def queue(self, name):
        return self.store.queues[name]

    def log(self, name):
        return self.store.logs[name]

    def idle(self):
        self.limit = 0  # Nobody else is there to wait for.

    def record_updates(self, count):
        self.updates += count

    def actor(self):
        envs, policy = self.agent.start_worker(self)
        return Actor(self.settings, envs, policy, self), policy

    def push(self, group, gradients, learning_rate):
        self.updates += 1
        self.gradients = [*self.gradients[-3:], np.asarray(gradients)]
        return self.store.groups[group].push(gradients, learning_rate, 0, "")[0]

    def push_change(self, group, change, updates):
        self.updates += updates
        self.gradients = [*self.gradients[-3:], -np.asarray(change)]
        return self.store.groups[group].push_change(change, updates, 0, "")[0]

    def record_steps(self, count, episodes=()):
        self.steps += count
        self.episodes += episodes

    def record_metrics(self, metrics):
        self.metrics.append(metrics)


def saved(solo, path, state=status.FINISHED):
    """Leaves a run folder for what `solo` has learnt."""
    folder = RunFolder(path)
    path.mkdir()
    folder.make_directories()
    folder.write_config(RunConfig(solo.settings))
    Checkpoints(folder).save(checkpoint_of(solo), solo.settings.chief)
    status.write_status(folder, state)
    return str(path)


def checkpoint_of(solo):
    return Checkpoint(Progress(Timeline(0), solo.steps, solo.updates), solo.store.read())
