"""Rewrites the files that come from the code: docs/flags.md and the manifests in k8s/."""

import subprocess
import sys
from pathlib import Path

from a3c_ps.cli.flags import explanation
from a3c_ps.config import limits
from a3c_ps.config.fields import Alias, Field, fields_of
from a3c_ps.config.options import FolderOptions, HostOptions, LaunchOptions, TaskOptions
from a3c_ps.config.resolve import builtin_agents
from a3c_ps.config.settings import EnvKind
from a3c_ps.deploy.config import KubernetesOptions

AGENTS = builtin_agents()
ROOT = Path(__file__).parent.parent
MARKER = "<!-- The rest of this page is written by scripts/generate.py. -->"
LIMITS = """\
Past a limit, a command exits 2 and names the setting, its value and the limit; an edit of
`live.flags` is ignored with a warning. Weights and bytes are low estimates, made before anything is
built. `launch` and a one-process `train` also refuse a run whose estimates add up to more than the
host's memory. A flag with two maxima has one for each agent."""
MANIFESTS = {
    "k8s/jobs.yaml": "--image=a3c-ps:cpu --name=pong --env=PongNoFrameskip-v4",
    "k8s/jobs-gpu.yaml": "--image=a3c-ps:gpu --name=pong-gpu --env=PongNoFrameskip-v4"
    " --network=nature --workers=2 --worker_gpus=1 --worker_resources=cpu=4,memory=6Gi",
    "k8s/tfjob.yaml": "--image=a3c-ps:cpu --name=pong --env=PongNoFrameskip-v4 --kind=tfjob",
}


def manifest(flags: str) -> str:
    command = [sys.executable, "-m", "a3c_ps", "k8s", *flags.split()]
    return f"# a3c-ps k8s {flags}\n" + subprocess.check_output(command, text=True)


def shown(value: object) -> str:
    if value is None or value == "":
        return ""
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def flag_table(fields: list[Field]) -> list[str]:
    lines, group = [], None
    for field in fields:
        if field.group != group:
            group = field.group
            lines += ["", f"## {group}", "", "| Flag | Default | Meaning |", "|---|---|---|"]
        meaning = explanation(field).replace("<", "&lt;") + " **Fixed.**" * field.rule.fixed
        meaning += " **Live.**" * field.rule.live
        lines.append(f"| `--{field.name}` | {shown(field.default)} | {meaning} |")
    return lines


def limit_table(fields: list[Field]) -> list[str]:
    """Lists the named limits, and then the settings that count something, by their maximum."""
    named = [each for each in vars(limits).values() if isinstance(each, limits.Limit)]
    rows = [(f"{each.most:,} {each.unit}", each.scope) for each in named]
    flags = {
        limits.MAX_FRAMES: ["`--frame_skip`"],
        limits.MAX_UNITS: ["each of `--dense_sizes`"],
    }
    for field in fields:
        most = int(field.rule.maximum or 0)
        if most > 3 and field.name != "percentile":
            flags.setdefault(most, []).append(f"`--{field.name}`")
    rows += [(f"{most:,}", ", ".join(dict.fromkeys(flags[most]))) for most in sorted(flags)]
    lines = ["", "## Limits", "", LIMITS, "", "| At most | For |", "|---|---|"]
    return lines + [f"| {most} | {scope} |" for most, scope in rows]


def preset_table(agent: str, preset: str) -> list[str]:
    cls = AGENTS[agent]
    columns = {kind.value: cls.preset_values(preset, kind) for kind in EnvKind}
    if len({repr(values) for values in columns.values()}) == 1:
        columns = {"value": columns["atari"]}
    lines = ["", f"### `--agent={agent} --preset={preset}`", ""]
    lines += [f"Without `--env`, it plays `{cls.preset_env(preset)}`.", ""]
    lines += [f"| Flag | {' | '.join(columns)} |", "|---" * (len(columns) + 1) + "|"]
    for name in fields_of(cls):
        if any(name in values for values in columns.values()):
            cells = " | ".join(shown(values.get(name)) for values in columns.values())
            lines.append(f"| `--{name}` | {cells} |")
    return lines


def alias_table(agent: str) -> list[str]:
    lines = ["", f"### Old names of `{agent}`", "", "| The original's flag | Here |", "|---|---|"]
    for name, entry in AGENTS[agent].aliases.items():
        here = f"`--{entry.flag}`" if isinstance(entry, Alias) else f"No meaning: {entry.advice}"
        lines.append(f"| `--{name}` | {here} |")
    return lines


def flags_page() -> str:
    introduction = (ROOT / "docs/flags.md").read_text().split(MARKER)[0]
    hosts = (HostOptions, LaunchOptions, TaskOptions, KubernetesOptions)
    classes = (FolderOptions, *AGENTS.values(), *hosts)
    fields = {(f.group, f.name): f for cls in classes for f in fields_of(cls).values()}
    lines = flag_table(list(fields.values())) + limit_table(list(fields.values()))
    lines += [
        "",
        "## Presets",
        "",
        "By kind of environment. An empty cell keeps the default above.",
    ]
    for agent, cls in AGENTS.items():
        for preset in cls.presets:
            lines += preset_table(agent, preset)
    lines += ["", "## The original programs' names"]
    for agent in AGENTS:
        lines += alias_table(agent)
    return introduction + "\n".join([MARKER, *lines]) + "\n"


def generated() -> dict[str, str]:
    return {"docs/flags.md": flags_page()} | {p: manifest(f) for p, f in MANIFESTS.items()}


if __name__ == "__main__":
    for path, text in generated().items():
        (ROOT / path).write_text(text)
