"""Reads the formats whose cells have types: DataFrames, Parquet, Feather, xlsx and JSON."""

import json
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trials.common.errors import InputError, shown
from trials.market.io import headers
from trials.market.io.delimited import NO_BARS
from trials.market.io.table import MOST_COLUMNS, Bounds, Cells, Table, check_width
from trials.market.io.vocabulary import meaning

# Each becomes a Python object, of some 100 bytes.
_MOST_CELLS = 10_000_000
_DEEPEST = 6


def _check_cells(count: int, kind: str) -> None:
    if count > _MOST_CELLS:
        raise InputError(
            f"it has more than the limit of {_MOST_CELLS:,} values for {kind}. Save it as CSV or "
            "Parquet."
        )


def _simple(cells: Cells) -> Cells:
    """Returns the cells as numbers, times or text. Cells that cannot be text become nulls."""
    kind, types = cells.type, pa.types
    if types.is_dictionary(kind):
        return _simple(cells.cast(kind.value_type))
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return cells
    if types.is_timestamp(kind) or types.is_date(kind):
        return cells
    try:
        return cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.nulls(len(cells), pa.string())


def _named(labels: Sequence[Any], columns: list[Cells]) -> Table:
    """Makes a table of labelled columns. A label may be a tuple of a role and an instrument."""
    check_width(len(labels))
    names, qualifiers = [], []
    for label in labels:
        parts = [str(each) for each in label] if isinstance(label, tuple) else [str(label)]
        parts = [] if type(label) is int else parts
        name = next((each for each in parts if meaning(each)), "".join(parts[:1]))
        names.append(name.strip())
        qualifiers.append(" ".join(each for each in parts if each != name))
    if not columns or not len(columns[0]):
        raise InputError(NO_BARS)
    lines = np.arange(len(columns[0])) + 1
    return Table(names, list(map(_simple, columns)), lines, qualifiers=qualifiers)


def from_frame(frame: pd.DataFrame, bounds: Bounds) -> Table:
    bounds.check_bars(len(frame))
    labelled = list(frame.items())
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name:
        levels = (
            (name, frame.index.get_level_values(at).to_series())
            for at, name in enumerate(frame.index.names)
        )
        labelled += [
            (name or "index", values)
            for name, values in levels
            if name or not pd.api.types.is_integer_dtype(values) or values.abs().max() > 1e7
        ]
    columns = []
    for _, values in labelled:
        try:
            plain = values.dtype != object and not isinstance(values.dtype, pd.PeriodDtype)
            columns.append(
                pa.array(values if plain else _texts(values.where(values.notna(), None)))
            )
        except pa.ArrowException:
            columns.append(_texts(values))
    return _named([label for label, _ in labelled], columns)


def read_parquet(path: Path, bounds: Bounds) -> Table:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        facts = file.metadata
        bounds.check_bars(facts.num_rows)
        check_width(facts.num_columns)
        groups = (facts.row_group(at).total_byte_size for at in range(facts.num_row_groups))
        # A column of one repeated value takes no room in the file, and all of it in memory.
        bounds.check_bytes(max(sum(groups), 8 * facts.num_rows * facts.num_columns), "unpacked, it")
        return _from_batches(file.iter_batches(4_096, use_threads=False), bounds)


def read_feather(path: Path, bounds: Bounds) -> Table:
    with pa.OSFile(str(path)) as source:
        file = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False))
        return _from_batches(map(file.get_batch, range(file.num_record_batches)), bounds)


def _from_batches(batches: Iterable[Any], bounds: Bounds) -> Table:
    kept, rows, size = [], 0, 0
    for batch in batches:
        batch.validate(full=True)
        kept.append(batch)
        bounds.check_bars(rows := rows + batch.num_rows)
        bounds.check_bytes(size := size + batch.nbytes, "unpacked, it")
    if not kept:
        raise InputError(NO_BARS)
    table = pa.Table.from_batches(kept)
    # pandas writes a header of two levels as the text of a tuple.
    pairs = (re.fullmatch(r"\('(.*)', '(.*)'\)", name) for name in table.column_names)
    labels = [p.groups() if p else name for p, name in zip(pairs, table.column_names, strict=True)]
    return _named(labels, table.columns)


def _spelt(value: Any) -> str:
    """Returns a value as text.

    Three decimals get a fourth, so that the point cannot be taken for a thousands mark.
    """
    if isinstance(value, float):
        text = repr(float(value))
        return text + "0" if re.fullmatch(r"-?\d{1,3}\.\d{3}", text) else text.removesuffix(".0")
    return "" if value is None else str(value).encode(errors="replace").decode()


def _texts(values: Iterable[Any]) -> Cells:
    return pa.array(list(map(_spelt, values)), pa.string())


def _from_rows(rows: list[Sequence[Any]]) -> Table | None:
    width = max(map(len, rows), default=0)
    check_width(width)
    _check_cells(width * len(rows), "xlsx and JSON")
    head = [[*map(_spelt, row), *[""] * (width - len(row))] for row in rows[: headers.HEAD_ROWS]]
    if (heading := headers.find_heading(head)) is None:
        return None
    body = rows[heading.start :]
    columns = [_texts(row[at] if at < len(row) else None for row in body) for at in range(width)]
    lines = np.arange(len(body)) + heading.start + 1
    return Table(heading.names or [""] * width, columns, lines, qualifiers=heading.qualifiers)


def read_workbook(path: Path, bounds: Bounds) -> dict[str, Table]:
    import openpyxl

    tables, cells = {}, 0
    with (
        path.open("rb") as file,
        warnings.catch_warnings(action="ignore"),
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some writers state them wrongly.
            rows = []
            for row in islice(sheet.values, bounds.bars + headers.HEAD_ROWS):
                rows.append(row[: MOST_COLUMNS + 1])
                _check_cells(cells := cells + len(row) + 1, "xlsx")
            if table := _from_rows(rows):
                tables[sheet.title] = table
    return _of_bars(tables)


def _of_bars(tables: dict[str, Table]) -> dict[str, Table]:
    """Drops short tables beside long ones, since a title page may have a date and a number."""
    if not tables:
        raise InputError(NO_BARS)
    longest = max(map(len, tables.values()))
    return {name: table for name, table in tables.items() if len(table) >= min(longest, 20)}


def pick(names: list[str], symbol: str | None, kind: str) -> str:
    wanted = (symbol or "").casefold()
    exact = [name for name in names if wanted in (name.casefold(), Path(name).stem.casefold())]
    matching = exact or [name for name in names if wanted and wanted in name.casefold()]
    if len(found := names if len(names) == 1 else matching) != 1:
        raise InputError(
            f"it holds {len(names)} {kind}: {shown(names, 200)}. Set task.symbol (--symbol) to "
            "the name of one. For a basket, set task.symbols (--symbols) to all."
        )
    return found[0]


def read_json(path: Path, bounds: Bounds) -> dict[str, Table]:
    bounds._replace(bytes=bounds.bytes // 5).check_bytes(path.stat().st_size, "as JSON, it")
    content = path.read_bytes()
    _check_cells(sum(map(content.count, (b",", b"[", b"{", b"\n"))), "JSON")
    try:
        try:
            data = json.loads(content)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            data = [json.loads(line) for line in content.splitlines() if line.strip()]
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON ({str(error)[:200]}). Save it again.") from None
    return _of_bars(_json_tables(data, "data", 0))


def _json_tables(data: Any, name: str, depth: int) -> dict[str, Table]:
    """Finds the tables nested in JSON data, since an API's answer wraps its bars in objects."""
    if table := _json_table(data):
        return {name: table}
    if depth == _DEEPEST or not isinstance(data, dict | list):
        return {}
    inner = data.items() if isinstance(data, dict) else ((name, each) for each in data)
    return {
        found: table
        for key, value in islice(inner, MOST_COLUMNS)
        for found, table in _json_tables(value, key, depth + 1).items()
    }


def _json_table(data: Any) -> Table | None:
    if isinstance(data, list) and len(data) > 1:
        if all(isinstance(each, dict) for each in data):
            return _from_records(data)
        return _from_rows(data) if all(isinstance(each, list) for each in data) else None
    if not isinstance(data, dict) or len(data) < 1:
        return None
    labels = data.get("columns") or data.get("column_names") or data.get("fields")
    rows = data.get("data")
    if (
        isinstance(labels, list)
        and isinstance(rows, list)
        and all(isinstance(r, list) for r in rows)
    ):
        keys = [each.get("name") if isinstance(each, dict) else each for each in labels]
        records = [dict(zip(map(str, keys), row, strict=False)) for row in rows]
        if isinstance(index := data.get("index"), list) and len(index) == len(rows):
            return _from_records(records, index)
        return _from_records(records)
    if all(map(headers.looks_like_time, islice(data, 5))) and len(data) > 1:
        return _from_records(
            [v if isinstance(v, dict) else {"close": v} for v in data.values()], list(data)
        )
    series = {key: value for key, value in data.items() if isinstance(value, list | dict)}
    flat = all(
        not isinstance(cell, list | dict)
        for each in series.values()
        for cell in islice(each.values() if isinstance(each, dict) else each, 3)
    )
    sizes = {(type(each), len(each)) for each in series.values()}
    if not flat or len(sizes) != 1 or headers.named_roles(list(series)) == 0:
        return None
    first = next(iter(series.values()))
    if isinstance(first, list):
        return _named(list(series), list(map(_texts, series.values()))) if len(first) > 1 else None
    by_key: Any = series
    return _from_records(
        [{n: each.get(key) for n, each in by_key.items()} for key in first], list(first)
    )


def _from_records(records: list[dict[str, Any]], index: list[Any] | None = None) -> Table | None:
    flat = [dict(_leaves(record)) for record in records]
    keys = list(dict.fromkeys(key for record in flat for key in record))
    _check_cells(len(keys) * len(flat), "JSON")
    labels, columns = list(keys), [_texts(each.get(key) for each in flat) for key in keys]
    if index and headers.looks_like_time(_spelt(index[0])):
        labels, columns = ["index", *labels], [_texts(index), *columns]
    has_time = any(headers.looks_like_time(each[0].as_py()) for each in columns[:MOST_COLUMNS])
    return (
        _named(labels, columns)
        if has_time or headers.named_roles(list(map(str, keys))) > 1
        else None
    )


def _leaves(record: dict[str, Any]) -> Iterable[tuple[str | tuple[str, str], Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from (((key, inner), cell) for inner, cell in value.items())
        else:
            yield key, value
