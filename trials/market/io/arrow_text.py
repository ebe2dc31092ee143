"""Parses the rows of a text file with Arrow: as text, or typed as it goes where that is safe."""

import re
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from trials.market.io.headers import Heading, Row, looks_like_time
from trials.market.io.table import Cells
from trials.market.io.vocabulary import meaning

_BLOCK = 1 << 20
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
        csv.ReadOptions(column_names=list(keys), use_threads=False, block_size=_BLOCK),
        csv.ParseOptions(
            delimiter=body.separator, ignore_empty_lines=False, invalid_row_handler=on_misfit
        ),
        csv.ConvertOptions(column_types=keys, null_values=[""]),
    )


def as_text(body: Body, width: int, on_misfit: Any) -> Any:
    with pa.OSFile(str(body.path)) as file:
        file.seek(body.offset)
        return csv.read_csv(file, *_options(body, [pa.string()] * width, on_misfit))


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
            for batch in csv.open_csv(file, *_options(body, types)):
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
