"""Follows running studies until they stop or the user does, and drives them if no service will."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any

from rich.live import Live

from hpo.reporting import sentences, terminal
from hpo.reporting.formatter import ResultFormatter, formatter_of
from hpo.reporting.terminal import note
from hpo.schemas.documents import ACTIVE_STATES, StudyDocument
from hpo.schemas.errors import UnavailableError
from trials.common.errors import figure
from trials.common.processes import caught_signals
from trials.market.data.segments import DataSummary

if TYPE_CHECKING:
    from hpo.client import Client
    from hpo.controller.controller import Controller
    from hpo.service.studies import Studies

_REFRESH_SECONDS = 0.25
_PLAIN_STATUS_SECONDS = 10
INTERRUPTION = "Interrupted. Run the same command again, or `hpo resume`, to go on."


def print_launch(
    formatter: ResultFormatter, data: DataSummary | None, warnings: Sequence[str]
) -> None:
    for sentence in formatter.launch_sentences(data) if data else ():
        note(sentence)
    for warning in [*(data.warnings if data else ()), *warnings]:
        note(f"Warning: {warning}", "yellow")


def trial_line(trial: dict[str, Any]) -> str:
    """Describes an ended trial in one line. `trial` is the data of a `trial` event."""
    score = "" if trial["score"] is None else f", score {figure(trial['score'])}"
    why = f" ({trial['reason']}: {trial['detail']})" if trial["reason"] else ""
    return f"trial {trial['number']}: {trial['state']} after {trial['seconds']:.1f}s{score}{why}"


def seconds_left(study: StudyDocument) -> float | None:
    budget, finalists, counts = study.settings["budget"], study.settings["finalists"], study.trials
    estimates = [budget["time"] - study.seconds] if budget["time"] else []
    if budget["trials"] and counts.ended:
        # A rerun goes to its last epoch, which takes about twice as long as the average trial.
        refits = len(study.data.refits) + 1 if study.data and study.data.refits else 0
        reruns = 2 * (finalists["count"] + refits) * finalists["seeds"]
        done = counts.ended + counts.running / 2
        if counts.ended < budget["trials"]:
            estimates.append(study.seconds / done * (budget["trials"] - done + reruns))
    return max(0, min(estimates)) if estimates else None


def status_line(study: StudyDocument) -> str:
    parts = [f"{study.name}: {sentences.trial_counts(study)}"]
    if study.best:
        parts.append(f"best {sentences.best_score(study)} (trial {study.best.number})")
    if study.message:
        parts.append(study.message)
    if (left := seconds_left(study)) is not None:
        parts.append(f"about {sentences.duration(left)} left")
    return " | ".join(parts)


def print_trial(trial: dict[str, Any]) -> None:
    note(trial_line(trial), {"failed": "red", "pruned": "dim"}.get(trial["state"]))


class StudyWatch:
    """Prints each trial of one study as it ends."""

    def __init__(
        self,
        studies: "Studies | Client",
        study: StudyDocument,
        on_trial: Callable[[dict[str, Any]], None] = print_trial,
    ) -> None:
        self._studies, self.study, self._after = studies, study, study.last_event
        self._on_trial = on_trial

    def __call__(self) -> str | None:
        """Prints the newly ended trials. Returns the status line, or None once the study stops."""
        self.study = self._studies.study(self.study.name)
        while self._after < self.study.last_event:
            for event in self._studies.events(self.study.name, self._after):
                self._after = event.id
                if event.kind == "trial" and event.data["state"] != "running":
                    self._on_trial(event.data)
        return status_line(self.study) if self.study.state in ACTIVE_STATES else None


@contextmanager
def status_display() -> Iterator[Callable[[str], None]]:
    """Yields a function that shows a status line: in place, or now and then in a pipe."""
    console, print_at = terminal.console(stderr=True), time.monotonic() + 2
    live = Live(console=console, auto_refresh=False, transient=True)

    def show(status: str) -> None:
        nonlocal print_at
        if console.is_terminal:
            live.update(console.render_str(status, style="bold"), refresh=True)
        elif (now := time.monotonic()) > print_at:
            print_at = now + _PLAIN_STATUS_SECONDS
            note(status)

    # Ray announces a lost node on standard output, which is kept for the result.
    with redirect_stdout(sys.stderr), live:
        yield show


def drive(
    watch: Callable[[], str | None],
    controller: "Controller | None",
    show: Callable[[str], None],
    pause: str,
) -> int | None:
    """Shows the status line from `watch` until it returns None, or returns a signal that came.

    Meanwhile it steps the `controller`, which is None if a service does the work. Studies that
    have not ended are paused, with the message `pause`.
    """
    refresh_at = 0.0
    with caught_signals() as caught:
        try:
            status: str | None = ""
            while status is not None and not caught:
                controller.step() if controller else time.sleep(_REFRESH_SECONDS)
                if (now := time.monotonic()) < refresh_at:
                    continue
                refresh_at = now + _REFRESH_SECONDS
                with suppress(UnavailableError):
                    status = watch()
                if status:
                    show(status)
            while controller and controller.draining and not caught:
                controller.step()
        finally:
            if controller:
                controller.close(pause=pause)
    return caught[0] if caught else None


def run_to_end(
    studies: "Studies | Client",
    study: StudyDocument,
    start: Callable[[], "Controller | None"],
    *,
    on_trial: Callable[[dict[str, Any]], None] = print_trial,
    display: AbstractContextManager[Callable[[str], None]] | None = None,
    pause: str = INTERRUPTION,
) -> int | None:
    """Resumes a study if need be, and follows it. It returns a signal that interrupted it.

    Without another `display` for the status line, it writes to the terminal.
    """
    if study.state in ("paused", "failed"):
        study = studies.resume(study.name)
    if study.state in ("finished", "cancelled"):
        if not display:
            note(f"{study.name} is {study.state}. Give it a larger budget to go on with it.")
        return None
    if not display:
        print_launch(formatter_of(study), study.data, study.warnings)
    controller = start()
    with display or status_display() as show:
        return drive(StudyWatch(studies, study, on_trial), controller, show, pause)
