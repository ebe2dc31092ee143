"""Decides which trials to run, and stores what comes of them.

The public interface is the `hpo` command, the names below, and the modules `hpo.client` and
`hpo.sb3`.
"""

from typing import TYPE_CHECKING, Any

from trials import InputError, load_policy

if TYPE_CHECKING:
    from hpo.python.launching import load_study, run, tune
    from hpo.python.study import Study
    from hpo.python.working import work
    from hpo.samplers.sampler import Sampler
    from hpo.schemas.errors import StudyFailedError
    from trials.runners.function.trial import Trial

__all__ = [
    "InputError",
    "Sampler",
    "Study",
    "StudyFailedError",
    "Trial",
    "load_policy",
    "load_study",
    "run",
    "tune",
    "work",
]
_LOADED_ON_USE = {
    **dict.fromkeys(("load_study", "run", "tune"), "hpo.python.launching"),
    "work": "hpo.python.working",
    "Study": "hpo.python.study",
    "StudyFailedError": "hpo.schemas.errors",
    "Sampler": "hpo.samplers.sampler",
    "Trial": "trials.runners.function.trial",
}


def __getattr__(name: str) -> Any:
    from importlib import import_module

    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module 'hpo' has no attribute {name!r}")
    return getattr(import_module(_LOADED_ON_USE[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
