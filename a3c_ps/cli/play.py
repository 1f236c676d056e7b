"""usage: a3c-ps play --logdir=D [--episodes=N] [--output=FOLDER] [flags]

Shows a run's agent in a window, until you close it or press Escape. With no display, or with
--output, writes a video of each game instead.
"""

import dataclasses
import itertools
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from a3c_ps.cli import flags
from a3c_ps.cli.reading import make_folder, start_agent
from a3c_ps.config.fields import Checked, setting
from a3c_ps.config.reading import PolicyOptions, ProtocolOptions
from a3c_ps.errors import Exit, UsageError, describe

if TYPE_CHECKING:
    import numpy as np

    from a3c_ps.agents.base import Pilot
    from a3c_ps.envs.gym_batch import Env

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlayOptions(Checked):
    """Playing."""

    episodes: int | None = setting(None, "Games to play. Unset: 1 video, or no end.", minimum=1)
    output: str = setting("", "The videos' folder. Unset: play/ in the run folder.")


_OPTIONS = (PolicyOptions, PlayOptions, ProtocolOptions)


def usage(arguments: Sequence[str]) -> str:
    return flags.help_text(__doc__, *_OPTIONS)


def run(arguments: Sequence[str]) -> int:
    given = flags.parse(arguments, *_OPTIONS)
    options = given.build(PlayOptions)

    from a3c_ps.runs.video import Video
    from a3c_ps.runtime.saved import open_saved

    saved = open_saved(given.build(PolicyOptions), given.of(ProtocolOptions))
    name, random = saved.games[saved.game].env, saved.random(saved.game)
    pilot = start_agent(saved, "play").pilot(saved.checkpoint.tensors, saved.game)
    try:
        env = pilot.make_env(render=True)
        env.reset(seed=int(random.integers(2**31 - 1)))
        _screen(env)
    except Exception as error:  # Many environments cannot draw, each in its own way.
        raise UsageError(
            f"{name} does not draw with render_mode='rgb_array' ({describe(error)}). "
            "`a3c-ps eval` plays it unseen."
        ) from None
    rate = env.metadata.get("render_fps") or 30
    if not options.output and _has_display():
        from a3c_ps.cli.window import open_window

        if show := open_window(f"a3c-ps: {name}", rate):
            for _ in itertools.islice(itertools.count(), options.episodes):
                if (score := _play(pilot, env, random, show)) is None:
                    break
                print(f"Score {score:g}", flush=True)
            return Exit.FINISHED
    folder = make_folder(options.output or saved.folder.path / "play", "--output")
    paths = (
        folder / f"step-{saved.checkpoint.progress.steps}-{n}.webm" for n in itertools.count(1)
    )
    for _ in range(options.episodes or 1):
        video = Video(next(path for path in paths if not path.exists()), rate)
        try:
            score = _play(pilot, env, random, video.add)
        finally:
            video.close()
        if not video.path.exists():
            raise UsageError(f"--output: {video.path} could not be written.")
        if video.is_full:
            log.info("The video holds only the game's first 5 minutes.")
        print(f"Score {score:g}: {video.path}", flush=True)
    return Exit.FINISHED


def _has_display() -> bool:
    return sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def _screen(env: "Env") -> "np.ndarray":
    import numpy as np

    return np.asarray(env.render(), np.uint8)[:, :, :3]


def _play(
    pilot: "Pilot", env: "Env", random: "np.random.Generator", show: Callable[..., bool | None]
) -> float | None:
    """One game's score; None if `show` returns false before it ends."""
    (observation, _), score, over = env.reset(), 0.0, False
    pilot.reset()
    while show(_screen(env)) is not False:
        if over:
            return score
        observation, reward, terminated, truncated, _ = env.step(pilot.act(observation, random))
        score, over = score + float(reward), terminated or truncated
    return None
