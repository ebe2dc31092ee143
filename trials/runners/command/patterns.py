"""Reads a script's figures with the user's regular expression, which need only locate them.

People write a group such as `([0-9.]+)` for any number. So each numeric group also accepts what it
would miss, and whatever it catches is widened to the whole number that was printed there.
"""

import math
import re
from collections.abc import Iterator

from trials.runners.command.ambiguity import Series

_SIGN = r"[-+−]"
_NOT_FINITE = r"(?<![A-Za-z0-9_])0*(?:(?i:nan|inf(?:inity)?)|NA)(?![A-Za-z0-9_])"
_EXPONENT = r"[eE][-+]?[0-9]+"
# NumPy and torch print a number as np.float64(0.5), tensor(0.5) or [0.5].
_OPENING, _CLOSING = r"\s*(?:[A-Za-z][\w.]{0,20}\()?[\[(]*\s*", r"\]*\)?"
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
