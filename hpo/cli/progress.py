"""Follows running studies in the terminal until they stop, or the user does."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any

import typer
from rich.live import Live

from hpo.cli import views
from hpo.reporting import sentences, terminal
from hpo.reporting.formatter import headline
from hpo.schemas.documents import ACTIVE_STATES, StudyDocument
from hpo.schemas.errors import UnavailableError
from hpo.schemas.sweeps import Entry, SweepDocument

if TYPE_CHECKING:
    from hpo.client import Client
    from hpo.controller.controller import Controller
    from hpo.service.studies import Studies
    from hpo.sweeps.schedules import Local

_REFRESH_SECONDS = 0.25
_PLAIN_STATUS_SECONDS = 10
INTERRUPTION = "Interrupted. Run the same command again, or `hpo resume`, to go on."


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
    terminal.note(views.trial_line(trial), {"failed": "red", "pruned": "dim"}.get(trial["state"]))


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


class SweepWatch:
    """Prints each study of one run as it ends."""

    def __init__(self, sweeps: "Local | Client", sweep: SweepDocument) -> None:
        self._sweeps, self.sweep = sweeps, sweep
        self._read_at = 0.0

    def __call__(self) -> str | None:
        """Prints the newly ended studies. Returns the status line, or None once all stop."""
        # A large leaderboard takes long to read, and the controller shares this thread.
        if time.monotonic() > self._read_at:
            before = {study.name for study in self._active()}
            self.sweep = self._sweeps.sweep(self.sweep.name, self.sweep.run)
            self._read_at = time.monotonic() + 0.02 * len(self.sweep.studies)
            for study in self.sweep.studies:
                if study.name in before and study.state not in ACTIVE_STATES:
                    result = headline(study) or study.error
                    terminal.note(
                        f"{study.name}: {study.state}" + (f". {result}" if result else "")
                    )
        if not (active := self._active()):
            return None
        done = f"{len(self.sweep.studies) - len(active)} of {len(self.sweep.studies)} studies ended"
        return " | ".join([done, *[status_line(s) for s in active if s.trials.running][:1]])

    def _active(self) -> list[Entry]:
        return [study for study in self.sweep.studies if study.state in ACTIVE_STATES]


@contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Notes Ctrl-C and SIGTERM instead of raising, so that no transaction is cut in two."""
    caught: list[int] = []
    previous = {
        number: signal.signal(number, lambda received, _: caught.append(received))
        for number in (signal.SIGINT, signal.SIGTERM)
        if threading.current_thread() is threading.main_thread()
    }
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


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
            terminal.note(status)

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


def follow(watch: Callable[[], str | None], controller: "Controller | None") -> None:
    with status_display() as show:
        interrupted = drive(watch, controller, show, INTERRUPTION)
    if interrupted:
        terminal.note(INTERRUPTION if controller else "Interrupted. The service goes on with it.")
        raise typer.Exit(terminal.INTERRUPTED)
