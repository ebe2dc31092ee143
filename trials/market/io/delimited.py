"""Reads text with any usual encoding, line end and separator into a table of text cells."""

import codecs
import csv
import math
import re
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes
from pyarrow import csv as arrow_csv

from trials.common.errors import InputError, shown
from trials.market.io import headers
from trials.market.io.headers import HEAD_ROWS, Heading, Row, looks_like_time
from trials.market.io.numbers import blank
from trials.market.io.table import Bounds, Cells, Table, as_mask, check_width, is_text
from trials.market.io.vocabulary import meaning

_BLOCK = 1 << 20
_SEPARATORS = ",;\t|"

_NUMBER = re.compile(r"(0|[1-9]\d{0,8})(\.\d+)?")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)?(?P<zone>Z|[-+]\d\d:\d\d)?")


class Body(NamedTuple):
    """Locates the part of a file below its header."""

    path: Path
    offset: int
    separator: str


def _options(body: Body, types: list[Any], on_misfit: Any = None) -> tuple[Any, Any, Any]:
    keys = {str(at): kind for at, kind in enumerate(types)}
    return (
        arrow_csv.ReadOptions(column_names=list(keys), use_threads=False, block_size=_BLOCK),
        arrow_csv.ParseOptions(
            delimiter=body.separator, ignore_empty_lines=False, invalid_row_handler=on_misfit
        ),
        arrow_csv.ConvertOptions(column_types=keys, null_values=[""]),
    )


def as_text(body: Body, width: int, on_misfit: Any) -> Any:
    with pa.OSFile(str(body.path)) as file:
        file.seek(body.offset)
        return arrow_csv.read_csv(file, *_options(body, [pa.string()] * width, on_misfit))


def _plain_type(name: str, cells: tuple[str, ...]) -> Any:
    """Returns a column's Arrow type: text, unless its first cells can be read in only one way."""
    if all(moments := list(map(_MOMENT.fullmatch, cells))):
        return pa.timestamp("ns", "UTC" if moments[0] and moments[0]["zone"] else None)
    if not all(map(_NUMBER.fullmatch, cells)):
        return pa.string()
    # A point before three digits may group thousands, and a whole number may be a time.
    if any(re.search(r"\.(\d\d?|\d{4,})$", cell) for cell in cells):
        return pa.string() if looks_like_time(cells[0]) or "time" in name.lower() else pa.float64()
    whole = not any("." in cell for cell in cells)
    return (
        pa.int64() if whole and (found := meaning(name)) and found.role == "volume" else pa.string()
    )


def as_typed(body: Body, heading: Heading, head: list[Row], count: int) -> list[Cells] | None:
    """Parses the body into typed columns, in a third of the time and memory that text takes.

    It returns None if any of the body's `count` lines needs a closer look.
    """
    rows = [row for row in head[heading.start :] if len(row) == heading.width]
    names = chain(heading.names, repeat(""))
    if not (types := list(map(_plain_type, names, zip(*rows, strict=True)))):
        return None
    # Filled a block at a time, so that no second copy of a column is ever whole.
    columns: list[Any] = [
        []
        if kind == pa.string()
        else np.empty(count, "M8[ns]" if pa.types.is_timestamp(kind) else float)
        for kind in types
    ]
    done = 0
    try:
        with pa.OSFile(str(body.path)) as file:
            file.seek(body.offset)
            for batch in arrow_csv.open_csv(file, *_options(body, types)):
                for column, cells in zip(columns, batch.columns, strict=True):
                    if isinstance(column, list):
                        column.append(cells)
                    else:
                        column[done : done + len(cells)] = cells.to_numpy(zero_copy_only=False)
                done += batch.num_rows
    except ValueError:
        return None
    if done != count:
        return None
    return [
        pa.chunked_array(column)
        if isinstance(column, list)
        else pa.array(column, kind if pa.types.is_timestamp(kind) else None)
        for column, kind in zip(columns, types, strict=True)
    ]


_ENCODINGS = [
    *("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"),
    *("cp1252", "cp1251", "gb18030", "cp932", "big5"),
]
_HEAD_BYTES = 1 << 20
_CHUNK = 1 << 18
_LONGEST_LINE = 100_000
_MOST_MISFITS = 500_000
TYPED_FROM_ROWS = 50_000
_LINE_END = re.compile(r"\r\n|\r|\n")
NO_BARS = (
    "no row of it has a time and a price. Give it CSV, Parquet, Feather, xlsx or JSON with a row "
    "for each bar, such as 2024-01-31,472.65."
)


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            yield chunk


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def as_utf8(path: Path, scratch: Path, encoding: str | None) -> tuple[Path, str]:
    """Returns a copy of the file in UTF-8, and the encoding that it was read with."""
    if encoding is None:
        whole_characters = _head(path).rstrip(bytes(range(128, 256)))
        found = from_bytes(whole_characters, cp_isolation=_ENCODINGS, threshold=math.inf).best()
        encoding = found.encoding if found else "utf_8"
    with (converted := scratch / "utf-8").open("w", encoding="utf-8", newline="") as file:
        file.writelines(codecs.iterdecode(_chunks(path), encoding, "replace"))
    return converted, encoding


def read_delimited(path: Path, scratch: Path, bounds: Bounds) -> Table:
    """Reads a delimited text file, which must be in UTF-8, into a table."""
    head = _head(path)
    lines = _LINE_END.split(head.decode("utf-8-sig", "replace").replace("\0", "\ufffd"))
    lines = [
        line[:_LONGEST_LINE]
        for line in lines[: -1 if len(head) == _HEAD_BYTES else None][:HEAD_ROWS]
    ]
    separator = _separator(lines)
    if separator == " ":
        return read_delimited(_tabbed(path, scratch), scratch, bounds)
    rows = [_split(line, separator) for line in lines]
    heading = headers.find_heading(rows)
    if heading is None:
        raise InputError(NO_BARS)
    check_width(heading.width)
    # Counted first, since parsing takes several times the file's size in memory.
    ends, last = [0, 0], b""
    for last in _chunks(path):
        codes = np.frombuffer(last, np.uint8)
        ends = [
            n + (end in last and int(np.count_nonzero(codes == end)))
            for n, end in zip(ends, b"\n\r", strict=True)
        ]
    count = max(ends) + (last[-1:] not in b"\r\n") - heading.start
    bounds.check_bars(count)
    skipped = len(re.match(rb"(?:[^\r\n]*(?:\r\n|\r|\n)){%d}" % heading.start, head)[0])  # type: ignore[index]
    body = Body(path, skipped, separator)
    misfits: dict[int, int] = {}
    if count >= TYPED_FROM_ROWS and (typed := as_typed(body, heading, rows, count)):
        columns, numbers = typed, np.arange(heading.start + 1, heading.start + 1 + count)
    else:
        columns, numbers, misfits = _parse(body, heading)
    names = _aligned(heading, columns, separator)
    table = Table(
        names,
        columns,
        numbers,
        "line",
        separator,
        heading.qualifiers if names[: len(heading.names)] == heading.names else [],
        misfits,
        unfinished=last[-1:] not in b"\r\n"
        and misfits.get(int(numbers[-1]), heading.width) < heading.width,
        open_line=None if last[-1:] in b"\r\n" else int(numbers[-1]),
    )
    if len(table) < count:
        _check_quotes(table)
    return table


def _split(line: str, separator: str) -> Row:
    if separator == " ":
        return line.split()
    return next(csv.reader([line[:_LONGEST_LINE]], delimiter=separator, skipinitialspace=True), [])


def _separator(lines: list[str]) -> str:
    def fitness(separator: str) -> tuple[int, int, int]:
        rows = [_split(line, separator) for line in lines]
        roles = max(map(headers.named_roles, rows), default=0)
        return len(headers.bar_rows(rows)), roles * (roles > 1), len(headers.numeric_rows(rows))

    present = [each for each in _SEPARATORS if any(each in line for line in lines)]
    scores = {each: fitness(each) for each in present or ","}
    best = max(scores, key=scores.__getitem__)
    spaced = not scores[best][0] and not any("\t" in line for line in lines) and fitness(" ")[0]
    return " " if spaced and not scores[best][1] else best


def _tabbed(path: Path, scratch: Path) -> Path:
    with (
        path.open(encoding="utf-8") as source,
        (tabbed := scratch / "tabs").open("w", encoding="utf-8") as target,
    ):
        while line := source.readline(_LONGEST_LINE):
            target.write("\t".join(line.replace("Adj Close", "Adj_Close").split()) + "\n")
    return tabbed


def _parse(body: Body, heading: Heading) -> tuple[list[Cells], Any, dict[int, int]]:
    """Returns the columns, each row's line number, and the field count of each irregular line."""
    odd: dict[int, Row] = {}
    separator = body.separator

    def keep_misfit(row: Any) -> str:
        odd[heading.start + row.number] = _split(_LINE_END.sub(" \u2028", row.text), separator)
        return "skip" if len(odd) < _MOST_MISFITS else "error"

    try:
        parsed = as_text(body, heading.width, keep_misfit)
    except pa.ArrowInvalid as error:
        raise InputError(
            f"it is not readable as CSV ({shown(str(error), 200)}). Give every line the same "
            "number of fields, and close every quote."
        ) from None
    columns, count = parsed.columns, parsed.num_rows + len(odd)
    numbers = np.arange(count) + heading.start + 1
    if odd:
        aside = np.isin(numbers, list(odd))
        order = np.where(aside, parsed.num_rows + aside.cumsum(), (~aside).cumsum()) - 1
        for at, column in enumerate(columns):
            cells = pa.array(["".join(row[at : at + 1]) for row in odd.values()], pa.string())
            columns[at] = pa.chunked_array([*column.chunks, cells]).take(order)
    for line, row in odd.items():
        if any("\u2028" in cell and cell.count(separator) >= heading.width for cell in row):
            raise _unclosed(f"line {line}")
    surplus = {line: row for line, row in odd.items() if not "".join(row[heading.width :]).strip()}
    misfits = {
        n: len(row) for n, row in odd.items() if n not in surplus or len(row) < heading.width
    }
    return columns, numbers, misfits


def _unclosed(where: str) -> InputError:
    return InputError(
        f"{where} opens a quote that swallows the lines after it. Close or remove it."
    )


def _check_quotes(table: Table) -> None:
    """Refuses an unclosed quote: a cell may run over several lines, but not over other bars."""
    swallowed = rf"[\r\n][^\r\n]*[0-9][^\r\n]*[{table.separator}]"
    for column in filter(is_text, table.columns):
        if (found := as_mask(pc.match_substring_regex(column, swallowed))).any():
            raise _unclosed(table.where(int(found.argmax())))


def _aligned(heading: Heading, columns: list[Cells], separator: str) -> list[str]:
    """Returns a name for each column, or refuses a header that does not fit the rows."""
    names = heading.names
    mismatch = InputError(
        f"its header has {len(names)} fields, and its bars from line {heading.start + 1} have "
        f"{heading.width}. Name every column once, and quote numbers that hold a comma."
    )
    unnamed = columns[len(names) :] if names else []
    if any(not blank(each).all() for each in unnamed):
        if len(unnamed) > 1 or separator == ",":
            raise mismatch
        return ["", *names]  # As R writes a table, with no name over its row labels.
    first = [str(each[0].as_py()) for each in columns]
    dated = [
        name for name, cell in zip(names, first, strict=False) if headers.looks_like_time(cell)
    ]
    # Rows may leave out their last, empty fields; but then the time is still under its own name.
    if any(names[heading.width :]) and not any(
        getattr(meaning(n), "role", "") == "time" for n in dated
    ):
        raise mismatch
    return (names + [""] * heading.width)[: heading.width]
