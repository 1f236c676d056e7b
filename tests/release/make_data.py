"""Makes the data of test_release.py with a release's code, and records what that code gives.

    git worktree add ../release COMMIT
    PYTHONPATH=../release .venv/bin/python tests/release/make_data.py ../release

The stored data come from commit f8cb49b. Never make them anew to get a test to pass: users have
folders like these. For a later release, write to a second folder with --output. The lists of flags
are read from the release's internal modules, so that part has to follow their layout.
"""

import argparse
import ast
import contextlib
import gc
import inspect
import json
import shlex
import shutil
import socket
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import release_probes as probes

import a3c_ps

CATCH = "release_envs:ReleasedCatch-v0"
SMALL = {"workers": 1, "seed": 3, "max_steps": 400, "eval_episodes": 1}
GAME = SMALL | {"input_norm_steps": 64, "dense_sizes": 8, "envs_per_worker": 4, "t_max": 5}
PIXELS = GAME | {"env": CATCH, "width": 14, "height": 14, "frame_stack": 2}
PPO = {"agent": "ppo", "batch_size": 20, "passes": 1}
DQN = {"agent": "dqn", "warm_up": 16, "batch_size": 8, "replay_size": 500, "held_states": 8}
DQN |= {"steps_per_update": 10, "target_update": 4, "n_steps": 2}
RUNS = {
    # Whole ratios of the screen's sides, so that shrinking it rounds alike on every processor.
    "a3c_lstm": GAME
    | {"env": "BreakoutNoFrameskip-v4", "width": 10, "height": 14, "lstm": True, "lstm_size": 8}
    | {"max_episode_steps": 90, "keep_videos": 0, "envs_per_worker": 2},
    "ppo_trust_counts": PIXELS
    | PPO
    | {"trust_region": True, "pseudo_counts": True, "count_size": 7, "count_levels": 4}
    | {"count_sync_steps": 20},
    "ppo_continuous": GAME
    | PPO
    | {"env": "Pendulum-v1", "max_episode_steps": 20, "keep_videos": 0},
    "source": PIXELS | {"optimizer": "rmsprop"},
    "progressive": PIXELS | {"columns": "runs/source", "variant": "hflip"},
    "dqn_shared": PIXELS | DQN,
    "dqn_ensemble": GAME
    | DQN
    | {"env": "CartPole-v1", "mode": "ensemble", "workers": 2, "share_episodes": True}
    | {"max_steps": 800, "max_episode_steps": 40, "keep_videos": 0},
    "dqn_two_games": GAME
    | DQN
    | {"env": "CartPole-v1", "workers": 2, "worker_settings": {"1": {"env": "Acrobot-v1"}}}
    | {"max_steps": 800, "max_episode_steps": 20, "keep_videos": 0},
    "spiral_gan": SMALL
    | {"agent": "spiral", "env": "mnist", "dataset": "strokes.npz", "loss": "gan", "workers": 3}
    | {"screen_size": 8, "location_size": 4, "episode_length": 2, "lstm_size": 8}
    | {"disc_dim": 2, "disc_layers": 2, "disc_batch_size": 4, "disc_replay_ratio": 1}
    | {"envs_per_worker": 4, "policy_batch_size": 4},
    "evolution": SMALL
    | {"agent": "evolution:EvolutionSettings", "population": 4, "max_episode_steps": 40}
    | {"keep_videos": 0},
}
EXPORTED = "a3c_lstm"
EVALUATIONS = {
    "spiral_gan": ["--nogreedy"],  # So young a painter's likeliest choice is to draw nothing.
    "progressive": ["", "--column=0"],
    "source": ["--checkpoint=best --greedy"],
}
CANVASES = [f"a3c_ps.painting:{name}" for name in ("mnist", "simple_mnist", "simple")]

# What docs/own-agent.md names, and the members that examples/evolution uses. The examples' imports
# are added to these.
OWN_AGENT = {
    "a3c_ps.config.games:GameSettings": "implementation presets check_environment __post_init__ "
    "essential_workers min_workers acting has_replay replay_bytes measure",
    "a3c_ps.config.games:EnvFacts": "is_image one_choice",
    "a3c_ps.config.settings:Settings": "setup",
    "a3c_ps.config.actor_critic:ActorCriticSettings": "",
    "a3c_ps.config.registry:AGENTS": "",
    "a3c_ps.agents.base:Agent": "evaluate pilot export",
    "a3c_ps.agents.base:Job": "index threads random scheduled keep_going idle pull push "
    "record_steps record_updates",
    "a3c_ps.agents.game_agent:GameAgent": "layout first_tensors work player summary",
    "a3c_ps.agents.player:Player": "start act graph",
    "a3c_ps.agents.policy_agent:PolicyAgent": "work",
    "a3c_ps.agents.setup:Setup": "",
    "a3c_ps.envs.base:Step": "observations terminal clipped_rewards",
    "a3c_ps.envs.base:EnvBatch": "reset step close",
    "a3c_ps.envs.base:Episode": "score",
    "a3c_ps.envs.base:Scoreboard": "add",
    "a3c_ps.networks.torsos:": "",
    "a3c_ps.networks.inputs:": "",
    "a3c_ps.rl.gradients:": "",
}

# For flags whose default will not do.
SAMPLES = {"logdir": "{logdir}", "dataset": "strokes.npz", "colours": "000000"}
SAMPLES |= {"essential_resources": "cpu=1,memory=2Gi", "essential_node_selector": "pool=steady"}
SAMPLES |= {"essential_tolerations": ""}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("release", type=Path, help="The release's checkout.")
    parser.add_argument("--output", type=Path, default=probes.DATA)
    arguments = parser.parse_args()
    release, output = arguments.release.resolve(), arguments.output.resolve()
    if not Path(a3c_ps.__file__).resolve().is_relative_to(release):
        parser.error(f"a3c_ps comes from {a3c_ps.__file__}. Set PYTHONPATH={release}.")
    sys.dont_write_bytecode = True
    gc.set_threshold(50_000)  # Tracing makes much garbage.
    with tempfile.TemporaryDirectory() as temporary:
        data, scratch = Path(temporary, "data"), Path(temporary, "scratch")
        data.mkdir()
        scratch.mkdir()
        shutil.copy(probes.DATA / "release_envs.py", data)
        shutil.copytree(
            release / "examples/evolution",
            data / "examples/evolution",
            ignore=shutil.ignore_patterns("__pycache__"),
        )
        sys.path[:0] = [str(data), str(data / "examples")]
        with contextlib.chdir(data):  # The runs then store relative paths.
            write_dataset()
            write_json("flags.json", flags(probes.dead_end(scratch / "dead_end")))
            with mock.patch("socket.gethostname", return_value="localhost"):
                for name, given in RUNS.items():
                    print(a3c_ps.train(a3c_ps.Settings(**given), f"runs/{name}"), flush=True)
            for path in Path("runs").glob("*/checkpoints/best.npz"):
                if path.parts[1] != "source":  # Each is a copy of the newest, so one will do.
                    path.unlink()
            probes.export(f"runs/{EXPORTED}", "export")
            write_json("runs.json", {name: record(name, scratch) for name in RUNS})
            write_json("interface.json", interface(release))
        check_anonymous(data, [temporary, release, sys.prefix, probes.DATA.parent])
        if (output / "runs.json").exists():
            shutil.rmtree(output)
        shutil.copytree(data, output, dirs_exist_ok=True)


def write_json(name, value):
    Path(name).write_text(json.dumps(value, indent=1) + "\n")


def write_dataset():
    """Twenty pictures of one bar each."""
    images, random = np.zeros((20, 8, 8), np.uint8), np.random.RandomState(0)
    for number, image in enumerate(images):
        (image.T if number % 2 else image)[random.randint(1, 7), 1 : random.randint(4, 8)] = 255
    np.savez_compressed("strokes.npz", images=images)


def record(name, scratch):
    run = Path("runs", name)
    _, progress = probes.newest_checkpoint(run)
    assert progress["updates"] > 0, f"{name} has not learnt."
    answers = behaviour(name, run, scratch / f"{name}-export")
    check_margins(name, answers, scratch)
    return {
        "flags": RUNS[name],
        "settings": probes.read_json(run / "config.json")["settings"],
        "steps": progress["steps"],
        "updates": progress["updates"],
        "status": probes.status(run),
        "report": probes.printed("report", f"--logdir={run}", "--csv").splitlines()[0].split(","),
        **answers,
    }


def behaviour(name, run, export):
    choices = EVALUATIONS.get(name, [""])
    evaluations = {flag: probes.evaluation(run, *flag.split()) for flag in choices}
    if any("games" in each for each in evaluations.values()):  # It has no one policy.
        return {"evaluations": evaluations}
    return {
        "evaluations": evaluations,
        "actions": probes.actions(run),
        "outputs": probes.outputs(probes.export(run, export)),
    }


def check_margins(name, answers, scratch):
    """No recorded choice may be so close that another processor's rounding would turn it.

    Noise on every weight, of about a hundred times float32's rounding, stands in for that.
    """
    run, random = shutil.copytree(Path("runs", name), scratch / name), np.random.RandomState(0)
    for path in (run / "checkpoints").iterdir():
        with np.load(path) as archive:
            tensors = dict(archive)
        for key, tensor in tensors.items():
            if key.startswith(("weights/", "constants/column_")):
                tensor *= 1 + 1e-5 * random.standard_normal(tensor.shape)
        np.savez(path, **tensors)
    probes.assert_holds(behaviour(name, run, scratch / f"{name}-shaken"), answers, name)


def flags(logdir):
    """By command and agent, lists of flags that the release takes together."""
    from a3c_ps.cli import eval as evaluate
    from a3c_ps.cli import export, paint, play, report
    from a3c_ps.config import options, reading
    from a3c_ps.config.kubernetes import KubernetesOptions
    from a3c_ps.config.registry import AGENTS

    readers = {
        "eval": evaluate._OPTIONS,
        "play": play._OPTIONS,
        "paint": [reading.PolicyOptions, paint.PaintOptions],
        "export": [reading.PolicyOptions, export.ExportOptions],
        "report": [report.ReportOptions],
        "status": [reading.RunOptions, reading.JsonOptions],
        "stop": [reading.RunOptions],
    }
    trainers = {
        "launch": options.LaunchOptions,
        "train": options.TaskOptions,
        "k8s": KubernetesOptions,
    }
    lines = {name: flag_lines(classes, {}) for name, classes in readers.items()}
    refused = ("--seed", "--nogreedy")  # An export does not sample.
    lines["export"] = [[f for f in lines["export"][0] if not f.startswith(refused)]]
    for name, own in trainers.items():
        for agent, cls in AGENTS.items():
            start = f"{name} --agent={agent}" + " --dataset=strokes.npz" * (agent == "spiral")
            classes = [options.FolderOptions, cls, options.HostOptions, own]
            lines[start] = flag_lines(classes, cls.aliases)
    for start, own in lines.items():
        for line in own:
            assert not (said := probes.refusal(start.split(), line, logdir)), said
    return {
        "lines": {start: [shlex.join(line) for line in own] for start, own in lines.items()},
        "presets": {agent: list(cls.presets) for agent, cls in AGENTS.items()},
    }


def flag_lines(classes, aliases):
    """Every flag with each of its choices, every switch turned off, and then each old name."""
    from a3c_ps.config.aliases import Alias
    from a3c_ps.config.fields import fields_of

    fields = {name: field for cls in classes for name, field in fields_of(cls).items()}
    # The command's start names the agent. --task_index needs a cluster, and has its own test.
    values = {n: samples(f) for n, f in fields.items() if n not in ("agent", "task_index")}
    lines = [
        [f"--{name}={own[i]}" for name, own in values.items() if i < len(own)]
        for i in range(max(map(len, values.values())))
    ]
    lines.append([f"--no{name}" for name, field in fields.items() if field.kind is bool])
    # Two old names of one flag may not come together.
    taken, old_lines = [], []
    for old, alias in aliases.items():
        if not isinstance(alias, Alias):
            own, means = alias.harmless, {old}
        elif alias.flag in values:
            own = list(alias.values) or values[alias.flag][:1]
            means = {old, alias.flag}.union(*alias.values.values())
        else:
            continue
        for value in own:
            place = next((i for i, used in enumerate(taken) if not used & means), len(taken))
            if place == len(taken):
                taken.append(set())
                old_lines.append([])
            taken[place] |= means
            old_lines[place].append(f"--{old}={value}")
    return [line for line in lines + old_lines if line]


def samples(field):
    """Values that a flag takes."""
    from a3c_ps.config.architectures import ARCHITECTURES, network_name
    from a3c_ps.config.syntax import VARIANTS, variants

    if field.name in SAMPLES:
        return [SAMPLES[field.name]]
    named = {network_name: ARCHITECTURES, variants: VARIANTS}.get(field.rule.syntax, ())
    if choices := [*field.rule.choices, *named]:
        return choices
    if field.default is not None:
        return [str(field.default).lower() if field.kind is bool else str(field.default)]
    return [{bool: "true", float: "0.5"}.get(field.kind, str(int(field.rule.minimum or 1)))]


def interface(release):
    public = []
    for name in a3c_ps.__all__:
        thing = getattr(a3c_ps, name)
        members = [*vars(thing), *inspect.get_annotations(thing)] if inspect.isclass(thing) else []
        public += [f"a3c_ps:{name}"]
        public += [f"a3c_ps:{name}.{m}" for m in dict.fromkeys(members) if not m.startswith("_")]
    own_agent = set(imported_by(release / "examples"))
    for owner, members in OWN_AGENT.items():
        own_agent |= {owner, *(f"{owner}.{member}" for member in members.split())}
    return {
        "all": a3c_ps.__all__,
        "public": {name: probes.parameters(probes.find(name)) for name in public},
        "own_agent": {name: probes.parameters(probes.find(name)) for name in sorted(own_agent)},
        "canvases": {env_id: probes.canvas(env_id) for env_id in CANVASES},
    }


def imported_by(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("a3c_ps"):
                yield from (f"{node.module}:{alias.name}" for alias in node.names)


def check_anonymous(data, folders):
    """Nothing may tell of the machine that made the data."""
    host = socket.gethostname()
    secrets = [*map(str, folders), f"{Path.home()}/", f'"{host}"']
    secrets += [host] * (len(host) > 5)  # A shorter one turns up in weights by chance.
    for path in filter(Path.is_file, data.rglob("*")):
        content = path.read_bytes()
        if path.suffix == ".npz":
            with np.load(path) as archive:
                content += str(archive.get("progress")).encode()
        assert not (found := [s for s in secrets if s.encode() in content]), f"{path}: {found}"


if __name__ == "__main__":
    main()
