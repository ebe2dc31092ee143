"""Reads a script's figures with the user's regular expression, which need only locate them.

People write a group such as `([0-9.]+)` for any number. So each numeric group also accepts what it
would miss, and whatever it catches is widened to the whole number that was printed there.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from trials.errors import printable, shown

_SIGN = r"[-+−]"
_NOT_FINITE = r"(?<![A-Za-z0-9_])0*(?i:nan|inf(?:inity)?)(?![A-Za-z0-9_])"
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
_FLAGS = re.compile(r"(?:\(\?[a-zA-Z]+\))*")
_PARTS = {
    "train": "train(?:ing)?",
    "validation": "val|valid|validation|dev|eval|evaluation",
    "test": "test(?:ing)?",
}
_PART = re.compile("|".join(rf"\b(?P<{name}>{words})\b" for name, words in _PARTS.items()), re.I)
_JOINED = re.compile(r"(?:[A-Za-z_]\w*+(?:[/.-]\w++)*+[/.-]?)?$")
_WORD_BEFORE = re.compile(r"(?:[A-Za-z][\w/-]*+[ :=]+)?$")
_PADDING = re.compile(r",|0+(?=[ni])", re.IGNORECASE)
_LONGEST_NAME = 80


class AmbiguousError(Exception):
    """Says that the pattern matches two figures, and gives a pattern for each."""


class _Match(NamedTuple):
    line: str
    prefix: str
    """It is the part of the figure's name that the pattern leaves out, such as `val_`."""
    part: re.Match[str] | None
    """It is an earlier word of the line that names a part of the data, such as `Test`."""


class ScorePattern:
    def __init__(self, written: str, score: str) -> None:
        """Takes the name of the `score`, whose group has that name or else is the first without."""
        plain = re.compile(written)
        self._written, self._groups = written, dict(plain.groupindex)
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
        self._first: _Match | None = None
        self._first_of_a_part: _Match | None = None

    def read(self, line: str) -> list[dict[str, float | str]]:
        """Returns the figures of each match. It raises `AmbiguousError` for two kinds of match."""
        # Disguised as digits, a NaN is not passed over for a later number by the likes of `\D*`.
        seen = re.sub(_NOT_FINITE, _as_digits, line) if self._disguises else line
        matches = list(self._pattern.finditer(seen))
        self._require_one_series(line, matches)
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
                return float(_PADDING.sub("", found[0]).replace("−", "-"))
        return line[start:end]

    def _require_one_series(self, line: str, matches: list[re.Match[str]]) -> None:
        ends = [0, *(each.end() for each in matches)]
        befores = [line[end : each.start()] for end, each in zip(ends, matches, strict=False)]
        found = [_Match(line, _prefix(text, len(matches) > 1), _part(text)) for text in befores]
        for match in found:
            if match.prefix != found[0].prefix:
                raise self._ambiguity(found[0], match)
        if len(matches) > 1 and not any(map(str.isalpha, found[0].prefix + matches[0][0])):
            raise AmbiguousError(
                f"task.score_pattern, {shown(self._written, 200)}, matches {len(matches)} numbers "
                f"in the line {_quoted(line)}. Add what stands before the score, or ^ or $"
            )
        for text in befores:  # Between lines, a word such as "Final" does not name another figure.
            match = _Match(line, _prefix(text, False), _part(text))
            first = self._first = self._first or match
            if match.prefix.lower() != first.prefix.lower():
                raise self._ambiguity(first, match)
            if match.part:
                first = self._first_of_a_part = self._first_of_a_part or match
                if first.part and first.part.lastgroup != match.part.lastgroup:
                    raise self._ambiguity(first, match)

    def _ambiguity(self, one: _Match, other: _Match) -> AmbiguousError:
        flags = _FLAGS.match(self._written)[0]  # type: ignore[index]
        rest = self._written.removeprefix(flags)
        rest = f"(?:{rest})" if "|" in rest else rest

        def narrowed(own: _Match, rival: _Match) -> str:
            if own.prefix.lower() == rival.prefix.lower() and own.part:
                return f"{flags}{own.part[0]}.*?{rest}"
            longer = rival.prefix.endswith(own.prefix) and rival.prefix.removesuffix(own.prefix)
            unless = f"(?<!{_escaped(longer)})" if longer else ""
            return f"{flags}{unless}{_escaped(own.prefix)}{rest}"

        lines = " and ".join(map(_quoted, dict.fromkeys([one.line, other.line])))
        return AmbiguousError(
            f"task.score_pattern, '{self._written}', matches two different figures, in {lines}. "
            f"Use '{narrowed(one, other)}' for one, or '{narrowed(other, one)}' for the other"
        )


def _as_digits(word: re.Match[str]) -> str:
    return "0.".ljust(len(word[0]), "0")


def _quoted(line: str) -> str:
    return f'"{printable(line).strip()[-200:]}"'


def _escaped(text: str) -> str:
    return text.replace(".", r"\.")


def _prefix(before: str, any_word: bool) -> str:
    """Returns what is joined to a match's start, after any word that says whose figure it is."""
    before = before[-_LONGEST_NAME:]
    joined = _JOINED.search(before)[0]  # type: ignore[index]
    word = _WORD_BEFORE.search(before.removesuffix(joined))[0]  # type: ignore[index]
    return word * bool(any_word or _PART.fullmatch(word.rstrip(" :="))) + joined


def _part(before: str) -> re.Match[str] | None:
    return next(reversed([*_PART.finditer(before)]), None)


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
