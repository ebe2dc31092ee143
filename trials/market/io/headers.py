"""Finds the header, and the first bar, among a file's first rows."""

import re
from collections import Counter
from typing import NamedTuple

from trials.market.io.calendar import looks_like_date
from trials.market.io.numbers import looks_numeric
from trials.market.io.vocabulary import meaning

HEAD_ROWS = 300
_CELLS_LOOKED_AT = 40
_EPOCH = re.compile(r"-?\d{9,19}([.,]\d+)?|\d\.\d+[eE]\+?(09|1\d)")

Row = list[str]


class Heading(NamedTuple):
    start: int
    """The index of the first row below the header."""
    width: int
    names: list[str]
    qualifiers: list[str]


def looks_like_time(text: str) -> bool:
    return bool(_EPOCH.fullmatch(text.strip())) or looks_like_date(text)


def bar_rows(rows: list[Row]) -> list[int]:
    """Returns the indices of the rows that have a time in the usual place, and a number."""
    places = {}
    for index, row in enumerate(rows):
        cells = row[:_CELLS_LOOKED_AT]
        at = next((at for at, cell in enumerate(cells) if looks_like_time(cell)), None)
        if at is not None and any(map(looks_numeric, cells[:at] + cells[at + 1 :])):
            places[index] = at
    usual = Counter(places.values()).most_common(1)
    return [index for index, at in places.items() if at == usual[0][0]]


def numeric_rows(rows: list[Row]) -> list[int]:
    """Returns the indices of the rows that have a number after their first cell.

    They stand in for `bar_rows` where times are spelt in a way that only a setting can explain.
    """
    return [
        index
        for index, row in enumerate(rows)
        if _filled(row) > 1 and any(map(looks_numeric, row[1:_CELLS_LOOKED_AT]))
    ]


def named_roles(row: Row) -> int:
    return len({found.role for cell in row if (found := meaning(cell))})


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_words(row: Row) -> bool:
    """Says whether a row could be part of a header.

    A row of tickers counts even if they are numbers, provided that its first cell labels it so,
    or heads the column of dates.
    """
    cells = [cell for cell in row[:_CELLS_LOOKED_AT] if cell.strip()]
    numbers = [cell for cell in cells if looks_numeric(cell)]
    found = meaning(cells[0]) if cells else None
    dated = len(cells) > 2 and all(len(cell) <= 8 for cell in numbers) and len(numbers) > 1
    tickers = found is not None and (found.role == "symbol" or (found.role == "time" and dated))
    return tickers or not (any(map(looks_like_time, cells)) or 2 * len(numbers) >= len(cells) > 0)


def find_heading(rows: list[Row]) -> Heading | None:
    """Finds the column names and where the bars start. Returns None if no row looks like a bar."""
    bars, numeric = bar_rows(rows), numeric_rows(rows)
    if not (bars := bars if 4 * len(bars) > len(numeric) else numeric):
        return None
    width = Counter(len(rows[index]) for index in bars).most_common(1)[0][0]
    filled = Counter(_filled(rows[index]) for index in bars).most_common(1)[0][0]
    # A title can hold a date and a number too, so the header may lie below the first such rows.
    above = range(bars[min(3, len(bars) - 1)])
    wordy = [at for at in above if _is_words(rows[at]) and 2 * _filled(rows[at]) >= filled]
    header = max(
        (at for at in wordy if named_roles(rows[at]) > 1 or _filled(rows[at]) >= filled - 1),
        key=lambda at: (named_roles(rows[at]), at < bars[0], _filled(rows[at]), at),
        default=None,
    )
    if header is None or (header > bars[0] and named_roles(rows[header]) < 2):
        return Heading(bars[0], width, [], [])
    if named_roles(rows[header]) == 0 and _filled(rows[header]) == 1 and rows[header][0].strip():
        return Heading(bars[0], width, [], [])  # Only a title.
    start = header + 1
    while start < len(rows) and _is_words(rows[start]):
        start += 1
    first = header
    while first and _is_words(rows[first - 1]) and _filled(rows[first - 1]) > 1:
        first -= 1
    others = [rows[at] for at in range(first, start) if at != header]
    return Heading(start, width, *_names(rows[header], others))


def _names(header: Row, others: list[Row]) -> tuple[list[str], list[str]]:
    names = [" ".join(cell.strip(' "\ufeff').split()) for cell in header]
    names[0] = names[0].lstrip("# ")
    qualifiers = [""] * len(names)
    for row in (each for each in others if len(each) == len(header)):
        spanning = ""  # A merged cell has its text in its first column only.
        for at, cell in enumerate(map(str.strip, row)):
            spanning = cell or (spanning if at > 1 else "")
            is_time = (found := meaning(cell)) is not None and found.role == "time"
            if cell and (not names[at] or (is_time and _filled(row) == 1)):
                names[at] = cell
            else:
                qualifiers[at] = f"{qualifiers[at]} {spanning}".strip()
    return names, qualifiers
