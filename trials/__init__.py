"""Trains one configuration, and knows nothing of studies.

Of this package, only `trials.maths` is public; `hpo` offers `load_policy` and `InputError`.
"""

from pathlib import Path
from typing import Any

from trials.common.errors import InputError

__all__ = ["InputError", "load_policy"]


def load_policy(folder: str | Path) -> Any:
    """Loads a folder that `hpo export` wrote. The policy's methods depend on its kind of task."""
    from trials.rl.export.folder import read_manifest
    from trials.rl.problem import open_policy

    return open_policy(Path(folder), read_manifest(Path(folder)))
