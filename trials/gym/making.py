"""Makes an environment by its id, loading the user's own module where the id names one."""

import importlib
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, chdir, contextmanager, nullcontext
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium
from gymnasium.vector import VectorEnv

from trials.common.errors import InputError, shown, suggestion
from trials.gym.old_api import modernised
from trials.gym.problem import GymProblem
from trials.gym.sources import SourceSnapshot, hash_of, packed_sources
from trials.gym.spec import Recipe, Wrapping

# Each is Gymnasium's own, and touches no file. Those that keep statistics across episodes are left
# out, since an exported policy would lack them, and so are those that change the rewards.
WRAPPERS = (
    "AddRenderObservation",
    "AtariPreprocessing",
    "DiscretizeAction",
    "FilterObservation",
    "FlattenObservation",
    "FrameStackObservation",
    "GrayscaleObservation",
    "MaxAndSkipObservation",
    "RepeatAction",
    "ReshapeObservation",
    "ResizeObservation",
    "TimeAwareObservation",
)

REPEATING = {"AtariPreprocessing", "MaxAndSkipObservation", "RepeatAction"}
_LARGEST_ARGUMENT = 2_048


def wrapping(written: str | dict[str, Any], field: str) -> Wrapping:
    """Reads a wrapper's name, or a mapping from its name to its arguments."""
    entries = {written: None} if isinstance(written, str) else written
    name, arguments = next(iter(entries.items()), ("", None))
    if len(entries) != 1 or not isinstance(arguments, dict | None):
        raise InputError(
            f"{field} is {shown(written)}. Write a wrapper's name, or its name and arguments, as "
            "in {FrameStackObservation: {stack_size: 4}}."
        )
    if name not in WRAPPERS:
        begun = [each for each in WRAPPERS if name and each.lower().startswith(name.lower())]
        advice = f"Did you mean {begun[0]!r}?" if begun else suggestion(name[:100], WRAPPERS)
        if name.startswith("Normalize"):
            advice = "Remove it: observations and returns are scaled already."
        raise InputError(f"{field} names {shown(name)}, which a study may not use. {advice}")
    for key, value in (arguments or {}).items():
        if any(abs(number) > _LARGEST_ARGUMENT for number in _numbers(value)):
            raise InputError(
                f"{field}.{name}.{key[:100]} is {shown(value)}. Use at most {_LARGEST_ARGUMENT:,}."
            )
    return Wrapping(name=name, arguments=arguments or {})


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, list):
        for each in value:
            yield from _numbers(each)
    elif isinstance(value, int | float):
        yield value


_OURS = Path(__file__).parents[1]
_LIBRARIES = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")}


def place_of(error: BaseException) -> str | None:
    """Names the deepest line that is the user's, or else an installed environment's."""
    frames = [
        (Path(frame.filename), frame.lineno)
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<") and not Path(frame.filename).is_relative_to(_OURS)
    ]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((Path(error.filename), error.lineno))
    own = [each for each in frames if not any(map(each[0].is_relative_to, _LIBRARIES))]
    installed = [
        (path, line)
        for path, line in frames
        if path.parent.name not in ("importlib", "wrappers") and path.name != "registration.py"
    ]
    return next((f"{path.name}, line {line}" for path, line in reversed(own or installed)), None)


@contextmanager
def blamed() -> Iterator[None]:
    """Adds that line to an error as a note, which a trial's cause then shows."""
    try:
        yield
    except Exception as error:
        place = place_of(error)
        error.add_note(f"from the environment{f', at {place}' if place else ''}")
        raise


Env: TypeAlias = gymnasium.Env[Any, Any]

_loaded: dict[tuple[Path, str], set[str]] = {}
"""For the one module in use, with its code's hash, the names that importing it may add."""


def load_module(module: Path, packed: bytes | None = None) -> None:
    """Imports the user's module from a `packed` copy of its source, by default as it is now.

    A reused worker may know another study's modules of the same names, and forgets them.
    """
    packed = packed or packed_sources(module)
    # A node of a cluster may have the package, with its data files, installed elsewhere.
    installed = None if module.exists() else PathFinder.find_spec(module.stem)
    if installed and installed.submodule_search_locations:
        module = Path(next(iter(installed.submodule_search_locations)))
    if (key := (module, hash_of(packed))) in _loaded:
        return
    stale = {module.stem}.union(*_loaded.values())
    for known in [each for each in sys.modules if each.partition(".")[0] in stale]:
        del sys.modules[known]
    _loaded.clear()
    sources = SourceSnapshot(packed, module.parent)
    added = sources.top_names() - sys.modules.keys()
    sys.meta_path[:] = [sources, *(f for f in sys.meta_path if not isinstance(f, SourceSnapshot))]
    importlib.invalidate_caches()
    sys.path.insert(0, str(module.parent))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Overriding environment")
            _loaded[module, ""] = added  # Even a failed import may leave some behind.
            importlib.import_module(module.stem)
    finally:
        # It may import its neighbours later, but from now on they must not hide a library.
        sys.path.append(sys.path.pop(sys.path.index(str(module.parent))))
        sources.hides_libraries = False
    _loaded[key] = added


def load_code(task: GymProblem) -> None:
    if task.module:
        load_module(task.module, task.sources.read_bytes() if task.sources else None)


def in_folder(folder: Path | None) -> AbstractContextManager[None]:
    """Enters the study's folder, if it has one. A node of a cluster may lack it."""
    return chdir(folder) if folder and folder.is_dir() else nullcontext()


def make(recipe: Recipe) -> Env:
    with warnings.catch_warnings(action="ignore"):  # Or every copy would repeat each warning.
        arguments = recipe.arguments | {"disable_env_checker": True}
        env = gymnasium.make(recipe.env, max_episode_steps=recipe.max_episode_steps, **arguments)
        return wrapped(env, recipe.wrappers)


def wrapped(env: Env, wrappers: Sequence[Wrapping]) -> Env:
    env = modernised(env)
    for index, (name, arguments) in enumerate((each.name, each.arguments) for each in wrappers):
        if name not in WRAPPERS:  # An exported policy's file may have come from anywhere.
            raise InputError(f"it names the wrapper {shown(name)}. Upgrade rainbow-hpo.")
        given = {key: tuple(v) if isinstance(v, list) else v for key, v in arguments.items()}
        try:
            env = getattr(gymnasium.wrappers, name)(env, **given)
        except Exception as error:
            why = str(error).rstrip(".")[:300] or f"it cannot take {shown(env.observation_space)}"
            raise InputError(
                f"task.wrappers[{index}], {name}, does not fit it: {why}. Check that wrapper's "
                "arguments and its place in the list."
            ) from None
    return env


def make_vector(recipe: Recipe, count: int, arguments: dict[str, Any]) -> VectorEnv[Any, Any, Any]:
    with warnings.catch_warnings(action="ignore"):
        return gymnasium.make_vec(recipe.env, count, "vector_entry_point", **arguments)
