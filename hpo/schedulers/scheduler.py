"""Defines a scheduler, and makes one of any Optuna pruner."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from hpo.schemas.run import Continue, Decision, Run, Stop
from trials.common.errors import figure


class Scheduler:
    """Lets every trial go on. Subclasses stop or pause some, but only by what they return."""

    def on_report(self, run: Run, since: int) -> Decision:
        """Judges a trial's latest epoch. It was last judged at epoch `since`, and may skip some."""
        return Continue()

    def forget(self, run: Run) -> None:
        """Drops what it has worked out about a trial that has changed."""

    def to_resume(self, busy: Container[int], *, closing: bool) -> Run | None:
        """Returns a paused trial that should go on. With `closing`, no new ones will come."""
        return None

    def closing_epochs(self, starting: int) -> float:
        """Estimates the epochs that it needs to close, with so many trials `starting`."""
        return 0

    def hopeless(self, *, closed: bool) -> list[tuple[Run, Stop]]:
        """Returns the paused trials that need wait no longer: all, once the search is `closed`."""
        return []


@dataclass
class PrunerScheduler(Scheduler):
    """Asks an Optuna pruner, which can stop a trial but cannot pause it."""

    name: str
    should_prune: Callable[[Run], bool]

    def on_report(self, run: Run, since: int) -> Decision:
        if not self.should_prune(run):
            return Continue()
        scored = f"at epoch {run.last_epoch} it scored {figure(run.epochs[-1].score)}"
        return Stop("outperformed", f"{scored}, and {self.name} stopped it")
