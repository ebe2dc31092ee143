"""Reads columns of numbers, whatever their decimal mark, grouping, currency or suffix."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trials.market.data.series import Floats
from trials.market.io.table import Cells, Mask, Table, as_mask, is_text

BLANKS = (
    *(
        "",
        "null",
        "nan",
        "na",
        "n/a",
        "#n/a",
        "#n/a n/a",
        "#nv",
        "<na>",
        "n.a.",
        "n/d",
        "nd",
        "none",
    ),
    *(
        "nil",
        "nat",
        "\\n",
        ".",
        "..",
        "-",
        "--",
        "---",
        "–",
        "—",
        "holiday",
        "closed",
        "market closed",
    ),
)
_POWERS = {"k": 3, "tsd": 3, "万": 4, "m": 6, "mio": 6, "mn": 6, "亿": 8, "億": 8, "b": 9, "bn": 9}
_POWERS |= {"mrd": 9, "t": 12, "%": -2}
_GAP = "[ \t\u00a0\u202f\u2009]*"
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥￥₹₩₽₿₺₪฿¢]|[A-Z]{3}|USDT|kr\.?|zł|Kč|Fr\.|Rs\.?|円|元|원)?"
_GROUPING = " '’\u00a0\u202f\u2009"
_NUMBER = (
    rf"^(?P<opening>[-−+(]?){_GAP}{_CURRENCY}{_GAP}(?P<sign>[-−+]?)"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,{_GROUPING}]*[0-9])?[.,]?)(?P<exponent>(?:[eE][-+]?[0-9]+)?)"
    rf"{_GAP}(?P<suffix>(?i:{'|'.join(sorted(_POWERS, key=len, reverse=True))})?)\.?"
    rf"{_GAP}{_CURRENCY}(?P<closing>[-)]?)$"
)
_SPELT = re.compile(_NUMBER)
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def looks_numeric(text: str) -> bool:
    found = _SPELT.match(text.strip().lstrip("='").strip('"')[:100])
    return found is not None and any(re.match(_valid(mark), found["digits"]) for mark in ".,")


def _valid(decimal: str) -> str:
    """Returns a pattern for a number's digits with this decimal mark.

    Groups are of three digits, or of two in India.
    """
    groups = f"[{_GROUPING}{',' if decimal == '.' else '.'}]"
    grouped = rf"[1-9][0-9]{{0,2}}(?:{groups}[0-9]{{2,3}})*{groups}[0-9]{{3}}"
    return rf"^(?:[0-9]*|{grouped})(?:[{decimal}][0-9]*)?$"


def trimmed(cells: Cells) -> Cells:
    """Strips spaces, and the quotes that keep a spreadsheet from converting a cell."""
    return pc.utf8_trim(cells.fill_null(""), " \t\"'=\u00a0\u200b\ufeff\x1a")


def blank(cells: Cells) -> Mask:
    if not is_text(cells):
        return as_mask(pc.is_null(cells, nan_is_null=True))
    return as_mask(pc.is_in(pc.ascii_lower(trimmed(cells)), pa.array(BLANKS)))


def is_numeric(table: Table, column: int) -> bool:
    cells = table.sample(column)
    cells = cells.filter(pa.array(~blank(cells)))
    if not is_text(cells):
        return len(cells) > 0 and not pa.types.is_temporal(cells.type)
    return 2 * sum(map(looks_numeric, cells.to_pylist())) > len(cells)


class Numbers:
    """Reads a table's columns as numbers.

    Unless `decimal` is given, a column's own cells settle its decimal mark; failing that, the
    columns in `peers` do.
    """

    def __init__(self, table: Table, peers: Iterable[int], decimal: str | None) -> None:
        self._table, self._peers, self._decimal = table, list(peers), decimal
        self.marks: dict[int, str] = {}

    def read(self, column: int) -> Floats:
        """Returns a column's numbers, with NaN for a blank, and refuses any other cell."""
        values, bad = self.attempt(column)
        if bad.any():
            example = f"1234{self.marks.get(column, '.')}5"
            advice = f". Write a number such as {example}, or leave it empty."
            raise self._table.refusal(int(bad.argmax()), column, advice)
        return values

    def attempt(self, column: int) -> tuple[Floats, Mask]:
        """Returns a column's numbers, and a mask of the cells that are neither blank nor finite."""
        cells = self._table.columns[column]
        if pa.types.is_temporal(cells.type):
            return np.full(len(cells), np.nan), ~blank(cells)
        if is_text(cells):
            self.marks[column] = mark = self._mark(column)
        if not is_text(cells) or mark == ".":
            with suppress(pa.ArrowInvalid):
                values = _floats(cells)
                return values, np.isinf(values)
        values = _spelt_out(trimmed(cells), mark)
        return values, ~np.isfinite(values) & ~blank(cells)

    def _mark(self, column: int) -> str:
        table = self._table
        if self._decimal:
            return self._decimal
        own = _spellings(table, column)
        if mark := _evidence(own):
            return mark
        doubtful = [each for each in own if _EITHER_WAY.fullmatch(each)]
        others = (_evidence(_spellings(table, peer)) for peer in self._peers if peer != column)
        if mark := next(filter(None, others), None):
            return mark
        if not doubtful:
            return "."
        mark = doubtful[0][-4]
        # Beside 998, the mark in 1.002 groups thousands: no price falls to a thousandth.
        if (
            any(each.isdigit() and int(each) >= 500 for each in own)
            and min(map(len, doubtful)) == 5
        ):
            return "," if mark == "." else "."
        if mark == ("," if table.separator == ";" else "."):
            return mark
        row = int(as_mask(pc.match_substring(table.columns[column], doubtful[0])).argmax())
        raise table.refusal(
            row,
            column,
            f", and no row shows whether {mark!r} marks decimals or thousands. Set task.decimal "
            "(--decimal) to '.' or ','.",
        )


def _floats(cells: Cells) -> Floats:
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _has_fractions(table: Table, column: int) -> bool:
    """Says whether a column is typed as floats and holds fractions.

    From a text file, such a column comes typed only if its decimal mark is plainly a point.
    """
    return pa.types.is_floating(table.columns[column].type) and bool(
        (_floats(table.sample(column)) % 1 > 0).any()
    )


def _spellings(table: Table, column: int) -> list[str]:
    if not is_text(table.columns[column]):
        return ["0.5"] if table.separator and _has_fractions(table, column) else []
    matches = (_SPELT.match(each[:100]) for each in trimmed(table.sample(column)).to_pylist())
    return [found["digits"] for found in matches if found]


def _evidence(spellings: list[str]) -> str | None:
    """Returns the decimal mark under which more spellings are numbers, or None for a tie."""
    point, comma = (sum(bool(re.match(_valid(mark), each)) for each in spellings) for mark in ".,")
    return "." if point > comma else "," if comma > point else None


def _spelt_out(cells: Cells, mark: str) -> Floats:
    for word, number in (("true", "1"), ("false", "0")):
        cells = pc.if_else(pc.equal(pc.ascii_lower(cells), word), number, cells)
    found = pc.extract_regex(cells, _NUMBER)
    opening, sign, digits, exponent, suffix, closing = (
        pc.struct_field(found, at).cast(pa.string()) for at in range(6)
    )
    digits = pc.if_else(pc.match_substring_regex(digits, _valid(mark)), digits, None)
    digits = pc.replace_substring(
        pc.replace_substring_regex(digits, f"[^0-9{mark}]", ""), mark, "."
    )
    # As an exponent, so that 698.62K is rounded once.
    powers = pa.array([f"e{power}" for power in _POWERS.values()])
    scaled = powers.take(pc.index_in(pc.utf8_lower(suffix), pa.array(list(_POWERS))))
    exponent = pc.if_else(pc.equal(exponent, ""), scaled.fill_null(""), exponent)
    values = _floats(pc.binary_join_element_wise(digits, exponent, ""))
    signs = pc.binary_join_element_wise(opening, sign, closing, "")
    return np.where(as_mask(pc.match_substring_regex(signs, "[-−(]")), -values, values)
