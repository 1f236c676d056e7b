"""usage: a3c-ps report --logdir=D [MORE ...] [--output=FILE] [--csv]

Writes one self-contained HTML page on one or more runs. Name runs, or folders that hold runs. Runs
that differ only in their seeds form a group, which is drawn as a band.
"""

import dataclasses
from collections.abc import Sequence

from a3c_ps.cli import flags
from a3c_ps.cli.reading import write_file
from a3c_ps.config.fields import TRUTH, Checked, setting
from a3c_ps.config.syntax import expand_path
from a3c_ps.errors import Exit, UsageError


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReportOptions(Checked):
    """The report."""

    logdir: str = setting("", "Runs, or folders of runs, with commas between them.")
    output: str = setting("", "The file. Unset: report.html; for --csv, stdout.")
    csv: bool = setting(False, "Give the same numbers as CSV.")


def usage(arguments: Sequence[str]) -> str:
    return flags.help_text(__doc__, ReportOptions)


def run(arguments: Sequence[str]) -> int:
    given = flags.parse(
        [new for old in arguments for new in _spelt_out(old)], ReportOptions, takes_words=True
    )
    options = given.build(ReportOptions)
    paths = [*filter(None, [options.logdir]), *given.words]
    if not paths:
        raise UsageError("--logdir is needed: a run, or a folder of runs.")

    from a3c_ps.reports.groups import find_runs, group_runs

    groups = group_runs(find_runs(paths))
    if options.csv:
        from a3c_ps.reports.table import as_csv

        text, name = as_csv(groups), "report.csv"
        if not options.output:
            print(text, end="")
            return Exit.FINISHED
    else:
        from a3c_ps.reports.page import as_html

        text, name = as_html(groups), "report.html"
    path = expand_path(options.output or name)
    path = path / name if path.is_dir() else path
    write_file(path, text.encode(errors="replace"))
    print(path)
    return Exit.FINISHED


def _spelt_out(argument: str) -> list[str]:
    """Allows --csv=FILE, and --logdir more than once."""
    name, _, value = argument.partition("=")
    if name == "--csv" and value and value.lower() not in TRUTH:
        return ["--csv=true", f"--output={value}"]
    if name == "--logdir" and not value.startswith("-"):
        return [value] if value else []
    return [argument]
