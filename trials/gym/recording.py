"""Records a policy's episodes as a GIF or a video."""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium

from trials.common.errors import InputError, printable, shown
from trials.common.files import write_atomically
from trials.common.plugins import require_extra
from trials.gym.making import make
from trials.gym.spec import EnvironmentSpec
from trials.gym.sub_envs import SubEnv

_USUAL_RATE = 30
_FASTEST_GIF = 25
"""Browsers slow down a GIF with many more frames a second, so some are left out."""


def record(
    spec: EnvironmentSpec, act: Callable[[Any, Any], Any], path: Path, seeds: range
) -> list[float]:
    """Plays an episode for each seed, and returns what they scored."""
    if (suffix := path.suffix.lower()) not in (".gif", ".mp4"):
        raise InputError(f"The file to write is {shown(str(path))}. End it with .gif or .mp4.")
    require_extra("Recording", "video", "imageio", *["imageio_ffmpeg"] * (suffix == ".mp4"))
    import imageio.v2 as imageio

    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # Or pygame would look for a screen.
    with _rendering(spec) as copy, TemporaryDirectory() as scratch:
        rate, returns = copy.env.metadata.get("render_fps") or _USUAL_RATE, list[float]()
        every, options = 1, dict[str, Any](fps=rate, macro_block_size=2)
        if suffix == ".gif":
            every = math.ceil(rate / _FASTEST_GIF)
            options = {"duration": 1_000 * every / rate, "loop": 0}
        with imageio.get_writer(made := Path(scratch, path.name), **options) as writer:
            for frame in islice(_frames(copy, act, seeds, returns), 0, None, every):
                writer.append_data(frame)
        write_atomically(path, made.read_bytes())
    return returns


def _frames(
    copy: SubEnv, act: Callable[[Any, Any], Any], seeds: range, returns: list[float]
) -> Iterator[Any]:
    for seed in seeds:
        step = copy.reset(seed)
        returns.append(0.0)
        while not step.ended:
            yield copy.env.render()
            step = copy.step(act(step.observation, step.mask))
            returns[-1] += step.reward
        yield copy.env.render()


@contextmanager
def _rendering(spec: EnvironmentSpec) -> Iterator[SubEnv]:
    """Makes the environment, and checks that it draws. A user's own is found in this folder."""
    arguments = spec.arguments | {"render_mode": "rgb_array"}
    sys.path.append(here := str(Path.cwd()))
    try:
        env = make(spec.model_copy(update={"arguments": arguments}))
        (copy := SubEnv(env, spec.mask, spec.mask_counts)).reset(0)
        if getattr(env.render(), "ndim", 0) != 3:
            raise NotImplementedError("its `render` gives no picture")
    except Exception as error:
        raise InputError(f"{spec.env} cannot be recorded: {_explained(error, spec)}") from None
    finally:
        sys.path.remove(here)
    with closing(env):
        yield copy


def _explained(error: Exception, spec: EnvironmentSpec) -> str:
    said = printable(str(error))[:300].rstrip(".") or type(error).__name__
    if isinstance(error, gymnasium.error.DependencyNotInstalled):
        return f"{said}."  # Gymnasium names the package.
    if isinstance(error, ModuleNotFoundError):
        own = spec.env.partition(":")[0]
        where = f"Run this in the folder that holds {own}.py, or install it"
        return f"{said}. {where if f'{own!r}' in said else 'Install that package'}."
    return f"{said}. It must take render_mode='rgb_array', and then return a picture from `render`."
