"""Shows studies in Jupyter. IPython is used only where it is already running."""

import sys
import time
from collections import deque
from typing import Any

from hpo.reporting.templating import templates
from hpo.schemas.documents import StudyDocument

_REFRESH_SECONDS = 1.0
_LISTED_TRIALS = 6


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
