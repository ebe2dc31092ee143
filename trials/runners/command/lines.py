"""Picks epoch reports out of whatever a trainer prints, and warns of any that it cannot use."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from trials.common.contract import Epoch
from trials.common.errors import printable
from trials.common.objectives import Objectives, ReportError
from trials.runners.command.ambiguity import Series
from trials.runners.epochs import STEP, Numbering
from trials.runners.runner import Note

_SIGN = r"[-+−]"
_NOT_FINITE = r"(?<![A-Za-z0-9_])0*(?:(?i:nan|inf(?:inity)?)|NA)(?![A-Za-z0-9_])"
_EXPONENT = r"[eE][-+]?[0-9]+"
# NumPy and torch print a number as np.float64(0.5), tensor(0.5) or [0.5].
_OPENING, _CLOSING = r"\s*(?:[A-Za-z][\w.]{0,20}\()?[\[(]*\s*", r"\]*\)?"
_LONGEST_LINE = 1 << 16
_MOST_OBJECTS_A_LINE = 100

_PIECE = re.compile(
    r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?#[^)]*\)|\(\?P<\w+>|\(\?P=\w+\)|\(\?(?:<?[=!]|>|[\w-]*:?)"
    r"|\{\d*,?\d*\}|.",
    re.DOTALL,
)
_NUMERIC = re.compile(r"\\[dSw]|0-9|\[\^|\.")
_WILDCARD = re.compile(r"\.|\\[DSWdw]|\[\^.*|\[.*(?:\w-\w|\\[DSdw]).*")
_COMMA_SEPARATED = re.compile(r",(?:\((?!\?:)|\\[dSw]|\[[0-9^-]|\.)|\[\^,")
_PADDING = re.compile(r",|0+(?=[ni])", re.IGNORECASE)


class ScorePattern:
    """Reads figures with the user's regular expression, which need only locate them.

    People write a group such as `([0-9.]+)` for any number. So each numeric group also accepts what
    it would miss, and whatever it catches is widened to the whole number that was printed there.
    """

    def __init__(self, written: str, score: str) -> None:
        """Takes the name of the `score`, whose group has that name or else is the first without."""
        plain = re.compile(written)
        self._series, self._score = Series(written), score
        self._groups = dict(plain.groupindex)
        if score not in self._groups:
            self._groups[score] = min({*range(1, plain.groups + 1)} - {*self._groups.values()})
        thousands = "" if _COMMA_SEPARATED.search(written) else r"[1-9]\d{0,2}(?:,\d{3})+(?!\d)|"
        digits = rf"(?:(?:{thousands}\d+(?:_\d{{3}})*)(?:\.\d*)?|(?<![\w.])\.\d+)"
        number = rf"(?>{_NOT_FINITE}|{digits}(?:{_EXPONENT})?)"
        self._signed = re.compile(_SIGN + number)
        self._number = re.compile(rf"(?:(?<![\w.)\]-]){_SIGN})?{number}")
        unusual = rf"{digits}{_EXPONENT}|{_NOT_FINITE}"
        self._pattern = re.compile(_widened(written, {*self._groups.values()}, number, unusual))
        self._disguises = not re.search(_NOT_FINITE, written)

    def read(self, line: str) -> list[dict[str, float | str]]:
        """Returns the figures of each match. It raises `AmbiguousError` for two kinds of match."""
        # Disguised as digits, a NaN is not passed over for a later number by the likes of `\D*`.
        seen = re.sub(_NOT_FINITE, _as_digits, line) if self._disguises else line
        matches = list(self._pattern.finditer(seen))
        self._series.add(line, matches, self._groups[self._score])
        groups = self._groups.items()
        return [
            {name: self._whole(line, *m.span(at)) for name, at in groups if m[at] is not None}
            for m in matches
        ]

    def _whole(self, line: str, start: int, end: int) -> float | str:
        """Returns the number that a group caught some of, or else the group's text."""
        inner = re.compile(_OPENING).match(line, start).end()  # type: ignore[union-attr]
        near = self._number.finditer(line, max(0, inner - 1_000))
        found = self._signed.match(line, inner) or next((n for n in near if n.end() > inner), None)
        if found and (found.start() < end or found.start() == inner):
            rest = line[inner : found.start()] + line[found.end() : end]
            if not any(map(str.isalnum, rest)):
                text = _PADDING.sub("", found[0]).replace("−", "-")
                return math.nan if text.endswith("NA") else float(text)  # That is R's word.
        return line[start:end]


def _as_digits(word: re.Match[str]) -> str:
    return "0.".ljust(len(word[0]), "0")


def _widened(pattern: str, wanted: set[int], number: str, unusual: str) -> str:
    """Lets the `wanted` groups that take numbers take those of other formats too.

    Right after a name, that is any `number`. Elsewhere the group's own form may be what tells the
    score from a count, so it is only that form with a sign, or an `unusual` number.
    """
    pieces = _PIECE.findall(pattern)
    for group, first, last in _groups_in(pieces):
        own = "".join(pieces[first + 1 : last])
        if group in wanted and _NUMERIC.search(own):
            if _follows_a_name(pieces[:first]) or pieces[:first] + pieces[last + 1 :] == ["^", "$"]:
                other = rf"{_OPENING}{_SIGN}?{number}{_CLOSING}"
            else:
                other = rf"{_SIGN}?(?:{unusual})"
            pieces[first] += rf"{_SIGN}?(?:"
            pieces[last] = f")|{other})"
    return "".join(pieces)


def _groups_in(pieces: list[str]) -> Iterator[tuple[int, int, int]]:
    """Yields each capturing group's number, and the places of its two brackets."""
    count, opened = 0, list[tuple[int, int]]()
    for at, piece in enumerate(list(pieces)):
        if piece == ")" and opened:
            group, first = opened.pop()
            yield from [(group, first, at)] * bool(group)
        elif piece.startswith("(") and not piece.endswith(")"):
            captures = piece == "(" or piece.startswith("(?P<")
            count += captures
            opened.append((count * captures, at))


def _follows_a_name(before: list[str]) -> bool:
    last = next((p for p in reversed(before) if p.isalpha() or _WILDCARD.fullmatch(p)), "")
    return last.isalpha()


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
        # This comes first, so that a mere log line sets no count.
        unnumbered = self._objectives.epoch(1, fields)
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
