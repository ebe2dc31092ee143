"""Shows a study in a terminal or in Jupyter. IPython is used only where it is already running."""

import signal
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from threadpoolctl import threadpool_limits

from hpo.controller.controller import Controller
from hpo.reporting import terminal
from hpo.reporting.formatter import headline
from hpo.reporting.templating import templates
from hpo.schemas.documents import StudyDocument
from hpo.schemas.errors import StudyFailedError
from hpo.service import following
from hpo.service.studies import Studies
from trials.common.errors import InputError

_REFRESH_SECONDS = 1.0
_LISTED_TRIALS = 6
_INTERRUPTION = "Interrupted. Make the same call again to go on."
_TRACEBACK = "Traceback (most recent call last):"
_MOST_TRACEBACKS = 5
_LONGEST_TRACEBACK = 20_000


def in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def _display(shown: Any, **options: Any) -> Any:
    return sys.modules["IPython.display"].display(shown, **options)


def study_html(study: StudyDocument) -> str:
    return templates().get_template("notebook_study.html").render(study=study)


class Panel:
    """Holds one output of a cell, which is redrawn as the study goes on."""

    def __init__(self) -> None:
        self._handle = _display({"text/plain": "Starting…"}, raw=True, display_id=True)
        self._lines = deque[str](maxlen=_LISTED_TRIALS)
        self._refresh_at = 0.0

    def add(self, line: str) -> None:
        self._lines.append(line)

    def show_progress(self, study: StudyDocument, status: str) -> None:
        if time.monotonic() < self._refresh_at:
            return
        self._refresh_at = time.monotonic() + _REFRESH_SECONDS
        budget = study.settings["budget"]
        spent = ((study.trials.ended, budget["trials"]), (study.seconds, budget["time"]))
        share = max(used / allowed for used, allowed in spent if allowed)
        page = templates().get_template("notebook_progress.html")
        html = page.render(study=study, status=status, share=share, lines=self._lines)
        self._handle.update({"text/html": html, "text/plain": status}, raw=True)

    def show_study(self, study: StudyDocument) -> None:
        text = f"{study.name}: {study.state}"
        self._handle.update({"text/html": study_html(study), "text/plain": text}, raw=True)


class Charts(dict[str, Any]):
    """Holds Plotly figures by name. In a notebook, it shows them all."""

    def _ipython_display_(self) -> None:
        for name, figure in self.items():
            _display({"text/markdown": f"**{name.capitalize()}**", "text/plain": name}, raw=True)
            _display(figure)


def run_to_end(
    studies: Studies, study: StudyDocument, start: Callable[[], Controller], progress: bool
) -> None:
    """Returns once the study has stopped. It raises an error if the study has failed."""
    name, fresh = study.name, study.state not in ("finished", "cancelled")
    crashes, panel = (
        _Crashes(studies, name),
        Panel() if progress and fresh and in_notebook() else None,
    )

    def on_trial(trial: dict[str, Any]) -> None:
        if panel:
            panel.add(following.trial_line(trial))
        elif progress:
            following.print_trial(trial)
        if trial["reason"] == "crashed":
            crashes.show(trial["number"], trial["detail"])

    def on_panel(status: str) -> None:
        if panel:
            panel.show_progress(studies.study(name), status)

    display = None if progress and not panel else nullcontext(on_panel)
    # The sampler's matrices are small, and BLAS's threads would only fight the workers for cores.
    with threadpool_limits(1, "blas"):
        interruption = following.run_to_end(
            studies, study, start, on_trial=on_trial, display=display, pause=_INTERRUPTION
        )
    study = studies.study(name)
    if panel:
        panel.show_study(study)
    if interruption:
        _warn(_INTERRUPTION)
        signal.raise_signal(interruption)
    elif study.state == "failed":
        raise _failure(studies, study, crashes.latest)
    elif fresh and not display:
        _print_ending(study)


class _Crashes:
    """Prints the traceback of each new kind of exception, since the study goes on past it."""

    def __init__(self, studies: Studies, name: str) -> None:
        self._studies, self._name, self._seen = studies, name, set[str]()
        self.latest = ""

    def show(self, number: int, detail: str) -> None:
        log = self._studies.log(self._name, number)[-_LONGEST_TRACEBACK:]
        if _TRACEBACK not in log:
            return
        own = log[log.index(_TRACEBACK) :].partition("\nhpo: ")[0]
        self.latest = terminal.harmless(own).rstrip()
        kind = detail.partition(":")[0] + detail.rpartition("(")[2]
        if kind not in self._seen and len(self._seen) < _MOST_TRACEBACKS:
            self._seen.add(kind)
            _warn(f"Trial {number} raised an exception.\n{self.latest}")


def _failure(studies: Studies, study: StudyDocument, traceback: str) -> Exception:
    if studies.stored(study.name).progress.refused and not study.best:
        studies.delete(study.name)
        return InputError(str(study.error))
    why = str(study.error)
    return StudyFailedError(f"{why.splitlines()[0]}\n{traceback}" if traceback else why)


def _print_ending(study: StudyDocument) -> None:
    terminal.note(
        f"{study.name}: {study.state}. {study.message or headline(study)}".strip(), "bold"
    )
    for warning in [*(study.result.warnings if study.result else ()), *study.warnings]:
        terminal.note(f"Warning: {warning}", "yellow")


def _warn(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
