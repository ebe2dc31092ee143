"""Picks epoch reports out of whatever a trainer prints, and warns of any that it cannot use."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from trials.common.contract import Epoch
from trials.common.errors import printable
from trials.common.objectives import Objectives, ReportError
from trials.runners.command.patterns import ScorePattern
from trials.runners.epochs import STEP, Numbering
from trials.runners.runner import Note

_LONGEST_LINE = 1 << 16
_MOST_OBJECTS_A_LINE = 100
_LINE = re.compile(r"([^\r\n\x08]*)(\r?\n|[\r\x08])")
_OBJECT_START = re.compile(r'\{\s*"')
# Other languages print nan, NA or Inf where JSON has no word at all.
_NOT_A_NUMBER = re.compile(r"(:\s*)(?:-?nan|NA|(-?)[Ii]nf)(?=\s*[,}])")
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")


class Reports:
    """Reads the reports of one attempt, from any number of streams."""

    def __init__(
        self, objectives: Objectives, numbering: Numbering, note: Callable[[Note], None]
    ) -> None:
        self._objectives, self._numbering, self._note = objectives, numbering, note
        self._partial: dict[int, bytes] = {}
        self._ends: dict[int, str] = {}
        self._redrawn = False
        """True while reading a line that is drawn over another, as a progress bar is."""
        self._latest: Epoch | None = None

    def feed(self, stream: int, chunk: bytes) -> Iterator[Epoch]:
        """Yields the reports that `chunk` completes. An empty chunk marks the end of its stream."""
        text = self._partial.get(stream, b"") + (chunk or b"\n")
        cut = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        self._partial[stream] = text[cut:][-_LONGEST_LINE:]
        if not self._may_report(text):
            return
        for line, end in _LINE.findall(text[:cut].decode(errors="replace")):
            before, self._ends[stream] = self._ends.get(stream, "\n"), end
            self._redrawn = not (before.endswith("\n") and end.endswith("\n"))
            yield from self._epochs(line, self._found(line[-_LONGEST_LINE:]))

    def finish(self) -> Iterator[Epoch]:
        """Yields any report that was held back, once the trainer has ended."""
        return iter(())

    def _epochs(self, line: str, found: Iterable[dict[str, Any]]) -> Iterator[Epoch]:
        for fields in found:
            try:
                epoch = self._epoch(fields)
            except ReportError as error:
                self._refuse(line, str(error))
            else:
                self._notice_change(epoch)
                yield epoch

    def _may_report(self, text: bytes) -> bool:
        return b"{" in text

    def _found(self, line: str) -> Iterator[dict[str, Any]]:
        keys = [rf"""["']{re.escape(name)}["']\s*:""" for name in ("epoch", self._objectives.first)]
        if "{" not in line or not any(present := [re.search(key, line) for key in keys]):
            return
        wanted = {"epoch", self._objectives.first}
        objects = [each for each in _objects(line) if wanted & each.keys()]
        if not objects and all(present):
            self._refuse(line, "is not one JSON object, with its keys in double quotes")
        yield from objects

    def _epoch(self, fields: dict[str, Any]) -> Epoch:
        if "epoch" not in fields:
            raise ReportError("has no 'epoch'")
        unnumbered = self._objectives.epoch(
            1, fields
        )  # First, so that a mere log line sets no count.
        return unnumbered.model_copy(update={"epoch": self._numbering.of(fields["epoch"])})

    def _notice_change(self, epoch: Epoch) -> None:
        before, self._latest = self._latest, epoch
        if before and before.epoch == epoch.epoch and abs(before.score - epoch.score) > 0:
            warning = (
                f"it reported an epoch again with another score, and only the later one counts: "
                f"{before.score:g} and then {epoch.score:g} for epoch {epoch.epoch}"
            )
            self._note(Note(warning=warning))

    def _refuse(self, line: str, why: str) -> None:
        self._note(Note(warning=f"a line was not used, since it {why}: {printable(line)[-200:]}"))


class PatternReports(Reports):
    """Reads each match of a regular expression as a report."""

    def __init__(
        self,
        objectives: Objectives,
        numbering: Numbering,
        note: Callable[[Note], None],
        *,
        pattern: str,
        start: int,
        by_step: bool,
    ) -> None:
        super().__init__(objectives, numbering, note)
        self._pattern, self._start = ScorePattern(pattern, objectives.first), start
        self._by_step, self._scored, self._shown = by_step, False, ""
        self._unscored: list[dict[str, Any]] = []

    def finish(self) -> Iterator[Epoch]:
        return self._epochs("", [] if self._scored else self._unscored)

    def _may_report(self, text: bytes) -> bool:
        return True

    def _found(self, line: str) -> Iterator[dict[str, Any]]:
        for fields in self._pattern.read(_COLOUR.sub("", line)) if line else ():
            if self._by_step:
                fields.pop("epoch", None)
            score = fields.get(self._objectives.first)
            shown, self._shown = self._shown, repr((score, fields.get("epoch"), fields.get(STEP)))
            if self._redrawn and shown == self._shown:  # A bar shows a score until the next one.
                continue
            # A mean is NaN until the first episode has ended, and a best loss starts at infinity.
            if isinstance(score, float) and not (self._scored or math.isfinite(score)):
                self._unscored = [fields]
            else:
                self._scored |= isinstance(score, float)
                yield fields

    def _epoch(self, fields: dict[str, Any]) -> Epoch:
        if "epoch" in fields:
            return super()._epoch(fields)
        unnumbered = self._objectives.epoch(1, fields)
        return unnumbered.model_copy(update={"epoch": self._numbering.following(self._start)})


def _objects(line: str) -> Iterator[dict[str, Any]]:
    """Yields a line's JSON objects. A progress bar or another process may have printed there."""
    line = _NOT_A_NUMBER.sub(lambda m: m[1] + ("NaN" if m[2] is None else f"{m[2]}Infinity"), line)
    decoder, place = json.JSONDecoder(), 0
    for _ in range(_MOST_OBJECTS_A_LINE):
        if not (start := _OBJECT_START.search(line, place)):
            return
        try:
            found, place = decoder.raw_decode(line, start.start())
        except (ValueError, RecursionError):
            place = start.end()
        else:
            yield found
