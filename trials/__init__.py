"""Trains one configuration, and knows nothing of studies.

Of this package, only `trials.maths` is public; `hpo` offers `load_policy` and `InputError`.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trials.common.errors import InputError

if TYPE_CHECKING:
    from trials.common.contract import Report
    from trials.rl.work import Assignment

__all__ = ["InputError", "load_policy", "run"]


def run(
    assignment: "Assignment",
    checkpoint: str | None = None,
    *,
    stopping: Callable[[], bool] = bool,
    output: Callable[[bytes], object] | None = None,
) -> Iterator["Report"]:
    """Trains, yielding a report after each epoch. To stop a trial, close the generator.

    `checkpoint` comes from an earlier report. `stopping` is asked often within an epoch, and
    raises `Stopped` once it is true. `output` gets the trial's log.
    """
    return assignment.task.run(assignment, checkpoint, stopping, output)


def load_policy(folder: str | Path) -> Any:
    """Loads a folder that `hpo export` wrote. The policy's methods depend on its kind of task."""
    from trials.rl.export.folder import read_manifest
    from trials.rl.problem import open_policy

    return open_policy(Path(folder), read_manifest(Path(folder)))
