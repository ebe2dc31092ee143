"""Makes an environment by its id, loading the user's own module where the id names one."""

import importlib
import sys
import warnings
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium

from trials.tasks.gym.kind import GymTask

Env: TypeAlias = gymnasium.Env[Any, Any]

_loaded: dict[str, tuple[Path, int]] = {}


def load_module(module: Path) -> None:
    """Imports the user's module, afresh if its path or its time of modification has changed.

    A reused worker may know another study's module of this name.
    """
    name, stamp = module.stem, (module, module.stat().st_mtime_ns)
    if _loaded.get(name) == stamp:
        return
    for known in [each for each in sys.modules if each.partition(".")[0] == name]:
        del sys.modules[known]
    importlib.invalidate_caches()
    sys.path.insert(0, str(module.parent))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Overriding environment")
            importlib.import_module(name)
    finally:
        # It may import its neighbours later, but from now on they must not hide a library.
        sys.path.append(sys.path.pop(sys.path.index(str(module.parent))))
    _loaded[name] = stamp


def make(task: GymTask) -> Env:
    if task.module:
        load_module(task.module)
    terms = task.terms
    with warnings.catch_warnings(action="ignore"):  # Or every copy would repeat each warning.
        arguments = terms.arguments | {"disable_env_checker": True}
        return gymnasium.make(terms.env, max_episode_steps=terms.max_episode_steps, **arguments)
