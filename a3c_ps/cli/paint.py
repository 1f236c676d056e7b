"""usage: a3c-ps paint --logdir=D [--output=PATH] [flags] IMAGE

Paints a PNG or JPEG image with a SPIRAL run. Writes the painting (.png), an animation of its
strokes (.gif), and the strokes (.json and .svg). An unconditional run takes no image.
"""

import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from a3c_ps.cli import flags
from a3c_ps.cli.reading import start_agent, write_file
from a3c_ps.config.canvas import DatasetFacts
from a3c_ps.config.fields import Checked, setting
from a3c_ps.config.reading import PolicyOptions
from a3c_ps.config.spiral import SpiralSettings
from a3c_ps.config.syntax import expand_path
from a3c_ps.errors import Exit, UsageError

if TYPE_CHECKING:
    import numpy as np

log = logging.getLogger(__name__)

_SUFFIXES = (".png", ".gif", ".json", ".svg")
_SHOWN_SIDE = 280
_FRAME_MILLISECONDS, _LAST_MILLISECONDS = 400, 2000


@dataclasses.dataclass(frozen=True, kw_only=True)
class PaintOptions(Checked):
    """Painting."""

    output: str = setting(
        "", "A folder, or one of the four files. Unset: IMAGE's name with -painting, here."
    )
    invert: bool | None = setting(
        None, "Swap light and dark first. Unset: for a dark image, if the run's data were swapped."
    )


def usage(arguments: Sequence[str]) -> str:
    return flags.help_text(__doc__, PolicyOptions, PaintOptions)


def run(arguments: Sequence[str]) -> int:
    given = flags.parse(arguments, PolicyOptions, PaintOptions, takes_words=True)
    options = given.build(PaintOptions)

    from a3c_ps.painting import pictures, strokes
    from a3c_ps.painting.canvas import Canvas
    from a3c_ps.runtime.saved import open_saved

    saved = open_saved(given.build(PolicyOptions))
    settings = saved.settings
    if not isinstance(settings, SpiralSettings):
        raise UsageError(f"{saved.folder.path} is a run of {settings.agent}. Only spiral paints.")
    if len(given.words) != settings.conditional:
        wanted = "one image to paint" if settings.conditional else "no image: it paints from noise"
        raise UsageError(f"This run takes {wanted}.")
    source = expand_path(given.words[0]) if given.words else None
    paths = _outputs(options.output, source)
    target = _target(source, settings, options.invert) if source else None

    pilot = start_agent(saved, "paint").pilot(saved.checkpoint.tensors)
    canvas, random = pilot.make_env(), saved.random("")
    assert isinstance(canvas, Canvas)
    observation, _ = canvas.reset(seed=0, options={"target": target})
    pilot.reset()
    frames = [canvas.canvas]
    for _ in range(settings.episode_length):
        observation, *_ = canvas.step(pilot.act(observation, random))
        frames += [canvas.canvas] * (len(canvas.marks) >= len(frames))

    times = [_FRAME_MILLISECONDS] * (len(frames) - 1) + [_LAST_MILLISECONDS]
    side = settings.screen_size
    contents = (
        pictures.png(frames[-1]),
        pictures.gif([pictures.enlarged(frame, _SHOWN_SIDE) for frame in frames], times),
        json.dumps(strokes.as_json(canvas.marks, side), indent=2).encode() + b"\n",
        strokes.as_svg(canvas.marks, side, max(side, _SHOWN_SIDE)).encode(),
    )
    for path, content in zip(paths, contents, strict=True):
        write_file(path, content)
        print(path)
    return Exit.FINISHED


def _outputs(output: str, source: Path | None) -> list[Path]:
    path = expand_path(output or ".")
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        path /= f"{source.stem}-painting.png" if source else "painting.png"
    paths = [path.with_suffix(suffix) for suffix in _SUFFIXES]
    if source and source.resolve() in [each.resolve() for each in paths]:
        raise UsageError(f"--output={output} would overwrite {source}. Choose another.")
    return paths


def _target(source: Path, settings: SpiralSettings, invert: bool | None) -> "np.ndarray":
    from a3c_ps.painting import pictures

    target = pictures.read_picture(source, settings.screen_size)
    if invert is None:
        swapped = (
            bool(settings.dataset_facts) and DatasetFacts._make(settings.dataset_facts).inverted
        )
        invert = swapped and bool(settings.invert or pictures.edge_colour(target).mean() < 128)
        if invert:
            log.info("Swapping light and dark, as in the run's data. --noinvert would not.")
    return 255 - target if invert else target
