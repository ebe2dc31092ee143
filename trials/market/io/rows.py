"""Keeps the rows that are bars, and says what it left out."""

import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trials.common.errors import InputError
from trials.market.io.calendar import MOMENT
from trials.market.io.numbers import blank, looks_numeric
from trials.market.io.table import Mask, Table

_MOST_NOTES = 10_000


def dropped(table: Table, unwanted: Mask, why: str) -> list[str]:
    if not unwanted.any():
        return []
    count, first = int(unwanted.sum()), table.where(int(unwanted.argmax()))
    return [f"Dropped {count:,} {'row' if count == 1 else 'rows'} {why}, the first at {first}."]


def notes_among(table: Table, untimed: Mask, time: int, close: int | None) -> Mask:
    """Returns a mask of the rows that have no time but are not empty.

    It refuses one that may be a bar. `time` and `close` are the indices of those columns.
    """
    advice = (
        ". Write times as 2024-01-31 or 2024-01-31T09:30:00Z, or give their spelling in "
        "task.date_format (--date-format)."
    )
    rest = table.only(untimed)
    filled = ~np.all([blank(each) for each in rest.columns[:60]], axis=0)
    rows = np.flatnonzero(untimed)[filled]
    if untimed.all() or len(rows) > _MOST_NOTES:
        raise table.refusal(int(rows[0]) if len(rows) else 0, time, advice)
    priced = ~untimed if close is None else ~untimed & ~blank(table.columns[close])
    last_bar = int(np.flatnonzero(priced).max(initial=0))
    texts = [
        table.columns[at].take(rows).cast(pa.string()).fill_null("").to_pylist()
        for at in (0, time, time if close is None else close)
    ]
    for row, first, when, price in zip(rows, *texts, strict=True):
        if first.lstrip().startswith(("#", "//")) and not first.startswith(
            ("##", "#N/A", "#VALUE", "#REF")
        ):
            continue
        dated = re.match(MOMENT, when.strip()[:100]) is not None
        if row > last_bar:  # Such as a row of totals.
            suspect = looks_numeric(price) and (dated or re.match(r"\W*\d", when) is not None)
        else:
            suspect = looks_numeric(price) or dated
        if suspect:
            raise table.refusal(int(row), time, advice)
    notes = np.zeros(len(table), bool)
    notes[rows] = True
    return notes


def check_misfits(table: Table, last_needed: int) -> list[str]:
    """Refuses bars with the wrong number of fields, and returns a note of any that just end early.

    `table` holds only bars. A row that lacks a field may have all the later ones out of place, so a
    short row must still reach the column `last_needed`.
    """
    lines = table.lines[np.isin(table.lines, list(table.misfits))].tolist()
    width = len(table.columns)
    for line in lines:
        if not last_needed < (count := table.misfits[line]) < width:
            raise InputError(
                f"line {line} has {count} fields, where the other bars have {width}. Correct it, "
                "and quote any value that holds the separator."
            )
    return [f"{len(lines):,} rows end early, the first at line {lines[0]}."] if lines else []


def in_time_order(
    table: Table, times: NDArray[np.int64], values: list[NDArray[np.float64]]
) -> tuple[NDArray[np.intp] | slice, list[str]]:
    """Returns the rows to keep, oldest first, and notes on any that were dropped or sorted."""
    if (times[1:] > times[:-1]).all() or (times[1:] < times[:-1]).all():
        return slice(None, None, 1 if times[1] > times[0] else -1), []
    order = np.argsort(times, kind="stable")
    again = np.flatnonzero(np.diff(times[order]) == 0)
    earlier, later = order[again], order[again + 1]
    differs = np.zeros(len(again), bool)
    for column in values:
        one, other = column[earlier], column[later]
        differs |= (one != other) & ~(np.isnan(one) & np.isnan(other))
    if differs.any():
        at = int(np.where(differs, later, len(times)).argmin())
        raise InputError(
            f"{table.where(later[at])} is a second, different bar at the time of "
            f"{table.where(earlier[at])}. Set task.symbol (--symbol) if the file holds several "
            "instruments, task.timezone (--timezone) if the clocks went back, or task.columns "
            "(--column time=DATE,CLOCK) if the time of day has a column of its own."
        )
    repeated = np.zeros(len(times), bool)
    repeated[later] = True
    notes = dropped(table, repeated, "seen before")
    steps = np.diff(times[~repeated])
    if (steps > 0).any() and (steps < 0).any():
        turn = np.flatnonzero(~repeated)[int((np.sign(steps) != np.sign(steps[0])).argmax()) + 1]
        notes.append(f"The rows are out of order, first at {table.where(turn)}, and were sorted.")
    return order[~repeated[order]], notes
