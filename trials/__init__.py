"""The trainer: runs one configuration, and knows nothing of studies.

Of this package, only `trials.maths` is public; `hpo` offers `load_policy` and `InputError`.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from trials.errors import InputError

if TYPE_CHECKING:
    from trials.contract import Assignment, Report
    from trials.policy.playing import GymPolicy
    from trials.policy.trading import TradingPolicy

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
    raises `Stopped` once it is true. `output` gets what a trainer command prints.
    """
    if assignment.task.kind == "command":
        from trials.command.runner import run_command

        return run_command(assignment, stopping, output)
    from trials.training import train

    return train(assignment, checkpoint, stopping)


def load_policy(folder: str | Path) -> "TradingPolicy | GymPolicy":
    """Loads a folder that `hpo export` wrote."""
    from trials.policy.folder import read_manifest

    manifest = read_manifest(Path(folder))
    if manifest.gym:
        from trials.policy.playing import GymPolicy

        return GymPolicy(Path(folder), manifest)
    from trials.policy.trading import TradingPolicy

    return TradingPolicy(Path(folder), manifest)
