"""Notices when a score pattern matches two different figures, by the words that name them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from trials.common.errors import printable

_PARTS = {
    "train": "train(?:ing)?",
    "validation": "val|valid|validation|dev|eval|evaluation",
    "test": "test(?:ing)?",
}
_ANY_PART = "|".join(f"(?P<{name}>{words})" for name, words in _PARTS.items())
_PART = re.compile(rf"(?<![a-z])(?:{_ANY_PART})(?![a-z])", re.IGNORECASE)
# These say when a figure was printed, and not which it is.
_OCCASION = re.compile(
    r"best|final|last|new|current|initial|baseline|epoch|done|end|info|debug|warning", re.IGNORECASE
)
_JOINED = re.compile(r"(?:[A-Za-z_]\w*+(?:[/.-]\w++)*+[/.-]?)?$")
_WORD_BEFORE = re.compile(r"(?:(?<![\w./-])[A-Za-z][\w/'-]*+[ :=\])]+)?$")
_FLAGS = re.compile(r"(?:\(\?[a-zA-Z]+\))*")
_LONGEST_NAME = 80


class AmbiguousError(Exception):
    """Says that the pattern matches two figures, and gives a pattern for each."""


class _Name(NamedTuple):
    """Holds what a line says of whose figure a match is, beside what the pattern asks for."""

    line: str
    word: str
    """What stands before the figure's name, as in `policy loss`."""
    joined: str
    """What begins the figure's name, as in `val_accuracy`."""
    part: re.Match[str] | None
    """The last word before the number that names a part of the data, such as `Test`."""
    part_is_own: bool
    """False where that word begins the name of another figure, such as `val_loss`."""
    part_is_matched: bool


def _name(line: str, after: int, start: int, number: int) -> _Name:
    """Takes where the match before ended, where this one starts, and where its number does."""
    before = line[max(after, start - _LONGEST_NAME) : start]
    joined = _JOINED.search(before)[0]  # type: ignore[index]
    word = _WORD_BEFORE.search(before.removesuffix(joined))[0]  # type: ignore[index]
    part = next(reversed([*_PART.finditer(line, after, number)]), None)
    matched = bool(part and part.start() >= start)
    own = matched or bool(part and not line.startswith(("_", "/"), part.end()))
    return _Name(line, word, joined, part, own, matched)


class Series:
    """Follows the matches of one attempt, and raises `AmbiguousError` at a second figure."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._joined: dict[str, _Name] = {}
        self._words: dict[str, _Name] = {}
        self._parts: dict[str | None, _Name] = {}
        self._counts = Counter[str]()

    def add(self, line: str, matches: Sequence[re.Match[str]], group: int) -> None:
        ends = [0, *(each.end() for each in matches)]
        names = [
            _name(line, end, each.start(), max(each.start(), each.start(group)))
            for end, each in zip(ends, matches, strict=False)
        ]
        for name in names:
            if name.word + name.joined != names[0].word + names[0].joined:
                raise self._by_prefix(names[0], name)
        if len(names) > 1 and not any(map(str.isalpha, names[0].word + matches[0][0])):
            raise AmbiguousError(
                f"task.score_pattern, '{self._pattern}', matches {len(names)} numbers in the line "
                f"{_quoted(line)}. Add what stands before the score, or ^ or $"
            )
        for name in names:
            self._joined.setdefault(name.joined.lower(), name)
            if len(self._joined) > 1:
                raise self._by_prefix(*self._joined.values())
            self._add_part(name)
            if not name.part_is_matched:
                self._add_word(name)

    def _add_part(self, name: _Name) -> None:
        self._parts.setdefault(name.part and name.part.lastgroup, name)
        named = [each for part, each in self._parts.items() if part]
        # A line that names no part is taken for training's.
        held_out = [e for part, e in self._parts.items() if part != "train" and e.part_is_own]
        if len(named) > 1 or (held_out and None in self._parts):
            rivals = [each for each in self._parts.values() if len(named) < 2 or each.part]
            raise self._by_part(rivals[0], rivals[-1])

    def _add_word(self, name: _Name) -> None:
        word = name.word.lower().rstrip(" ")
        if _OCCASION.fullmatch(word) or not (word[-1:].isalnum() or word == ""):
            return
        self._words.setdefault(word, name)
        self._counts[word] += 1
        # Beside no word at all, one that comes only once may just mark the first line or the last.
        rivals = [w for w in self._words if w or min(self._counts.values()) > 1]
        if len(rivals) > 1 and not all(map(_PART.fullmatch, rivals)):
            raise self._by_prefix(*(self._words[each] for each in rivals[:2]))

    def _by_prefix(self, one: _Name, other: _Name) -> AmbiguousError:
        whole = one.word != other.word and one.joined == other.joined
        first, second = (each.word * whole + each.joined for each in (one, other))

        def start(own: str, rival: str) -> str:
            longer = rival.endswith(own) and rival.removesuffix(own)
            return (f"(?<!{_escaped(longer)})" if longer else "") + _escaped(own)

        return self._error(one, other, start(first, second), start(second, first))

    def _by_part(self, one: _Name, other: _Name) -> AmbiguousError:
        def start(own: _Name, rival: _Name) -> str:
            if own.part is None:
                return f"^(?!.*{rival.part and rival.part[0]}).*?"
            return f"(?=.*{own.part[0]})" if own.part_is_matched else f"{own.part[0]}.*?"

        if one.line == other.line:  # Only a pattern's own wildcard can have matched both.
            first, second = (
                f"(?={each.part[0]})" if each.part else r"\b(?!\w*_)" for each in (one, other)
            )
            return self._error(one, other, first, second)
        return self._error(one, other, start(one, other), start(other, one))

    def _error(self, one: _Name, other: _Name, *starts: str) -> AmbiguousError:
        flags = _FLAGS.match(self._pattern)[0]  # type: ignore[index]
        rest = self._pattern.removeprefix(flags)
        first, second = (flags + each + (f"(?:{rest})" if "|" in rest else rest) for each in starts)
        lines = " and ".join(map(_quoted, dict.fromkeys([one.line, other.line])))
        return AmbiguousError(
            f"task.score_pattern, '{self._pattern}', matches two different figures, in {lines}. "
            f"Use '{first}' for one, or '{second}' for the other"
        )


def _quoted(line: str) -> str:
    return f'"{printable(line).strip()[-200:]}"'


def _escaped(text: str) -> str:
    return re.sub(r"[.\])]", r"\\\g<0>", text).replace("'", ".")
