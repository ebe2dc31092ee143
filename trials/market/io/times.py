"""Reads the column of times, or a date and a clock, as nanoseconds since 1970 in UTC."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trials.market.data.series import DAY, NANOSECONDS
from trials.market.io import calendar
from trials.market.io.columns import most, sample_texts
from trials.market.io.hints import EPOCH_UNITS, Hints, date_order, is_zone
from trials.market.io.numbers import trimmed
from trials.market.io.table import Cells, Mask, Table

Whole = NDArray[np.int64]

UNREAD = np.iinfo(np.int64).min
_DAY = 86_400 * NANOSECONDS
_EARLIEST, _LATEST = (
    (year - 1970) * 365 * _DAY for year in (calendar.FIRST_YEAR, calendar.LAST_YEAR)
)
_EXCEL_DAYS_BEFORE_1970 = 25_569
_ORDER_WORDS = {
    "ymd": "year first",
    "dmy": "day first",
    "mdy": "month first",
    "ydm": "year, day, month",
}


@dataclass
class Times:
    values: Whole
    """Nanoseconds since 1970, or `UNREAD` where a row has no time."""
    how: str
    local: Mask | bool = True
    """Marks the times that had no offset, and so are still in local time."""
    zone: str | None = None


def read_times(table: Table, columns: Sequence[int], hints: Hints) -> Times:
    """Reads each row's time, in UTC.

    `columns` holds the time; or a date and a clock; or a year, a month, a day and perhaps a clock.
    """
    first, clock = columns[0], columns[-1] if len(columns) in (2, 4) else None
    cells = table.columns[first]
    if len(columns) > 2:
        cells = pc.binary_join_element_wise(*(_text(table.columns[at]) for at in columns[:3]), "-")
    if clock is not None:
        clocks = _clock_text(table.columns[clock])
        dates = pc.replace_substring_regex(_text(cells), "[ T]0?0:00(:00(.0+)?)?$", "")
        times = _from_text(pc.binary_join_element_wise(dates, clocks, " "), table, first, hints)
    elif pa.types.is_temporal(cells.type):
        times = _from_typed(cells)
    else:
        times = _from_numbers(cells, hints) or _from_text(
            cells.cast(pa.string()), table, first, hints
        )
    times.values[(times.values < _EARLIEST) | (times.values > _LATEST)] = UNREAD
    return _in_utc(times, table, first, hints)


def _text(cells: Cells) -> Cells:
    return trimmed(cells.cast(pa.string()))


def _whole(cells: Cells) -> Whole:
    filled = cells.cast(pa.int64())
    filled = filled.fill_null(UNREAD) if filled.null_count else filled
    return np.require(filled.to_numpy(zero_copy_only=False), requirements="W")


def _from_typed(cells: Cells) -> Times:
    zone = getattr(cells.type, "tz", None)
    try:
        return Times(_whole(cells.cast(pa.timestamp("ns", zone))), "dates", local=zone is None)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return Times(np.full(len(cells), UNREAD), "dates")


def _clock_text(cells: Cells) -> Cells:
    """Returns times of day as text that can follow a date.

    A clock that was saved as a number has lost its leading zeros, or is a fraction of the day.
    """
    text = _text(cells)
    filled = text.filter(pc.match_substring_regex(text, "^[0-9]"))
    if not len(filled) or not pc.all(pc.match_substring_regex(filled, r"^\d+(\.\d{3,})?$")).as_py():
        return pc.replace_substring_regex(text, "^(1899|1900|1970)-..-..[ T]", "")
    if pc.any(pc.match_substring(filled, ".")).as_py():
        shares = pd.to_numeric(text.to_pandas(), errors="coerce")
        return pa.array(
            pd.to_datetime((shares * 86_400).round(), unit="s").dt.strftime("%H:%M:%S")
        ).cast(pa.string())
    longest = pc.max(pc.utf8_length(filled)).as_py()
    return pc.utf8_lpad(text, longest if longest > 6 else longest + longest % 2, "0")


def _from_numbers(cells: Cells, hints: Hints) -> Times | None:
    """Reads Unix times and a spreadsheet's day numbers.

    It returns None for anything else, such as 20240131.
    """
    head = [each for each in _text(cells.slice(0, 200)).to_pylist() if each]
    unit = hints.date_format if hints.date_format in EPOCH_UNITS else None
    pattern = r"^-?[0-9]{1,19}([.,][0-9]+)?([eE]\+?[0-9]{1,2})?$"
    numeric = [each for each in head if re.match(pattern, each)]
    compact = sum(map(calendar.looks_like_date, numeric)) > 0.9 * len(numeric)
    if 2 * len(numeric) <= len(head) or (compact and not unit):
        return None
    text = _text(cells)
    text = pc.replace_substring(
        pc.if_else(pc.match_substring_regex(text, pattern), text, None), ",", "."
    )
    numbers = np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
    sizes = np.nan_to_num(np.abs(numbers))
    size = float(np.nanquantile(np.abs(numbers), 0.9))
    if unit == "excel" or (not unit and size < 1e7):
        if not unit and not 3_000 < size < 80_000:
            return Times(np.full(len(cells), UNREAD), "numbers")
        return Times(
            _scaled(numbers - _EXCEL_DAYS_BEFORE_1970, _DAY, NANOSECONDS), "spreadsheet days"
        )
    steps = [1e11, 1e14, 1e17]
    places = np.full(len(sizes), EPOCH_UNITS.index(unit) if unit else np.searchsorted(steps, size))
    if not unit and np.nanmin(numbers) > steps[0]:  # An exchange may change its unit in mid-file.
        places = np.searchsorted(steps, sizes)
    scales = NANOSECONDS // 1_000**places
    values = _scaled(numbers, scales, 1_000)
    with suppress(pa.ArrowInvalid):  # Whole numbers are read exactly.
        values = np.where(values == UNREAD, UNREAD, _whole(text) * scales)
    return Times(values, f"epoch in {EPOCH_UNITS[places[0]]}", local=False)


def _scaled(numbers: NDArray[np.float64], scale: Whole | int, grain: int) -> Whole:
    grains = np.round(numbers * (scale / grain))
    usable = np.abs(grains) < 9e18 / grain
    return np.where(usable, np.where(usable, grains, 0).astype(np.int64) * grain, UNREAD)


def _from_text(text: Cells, table: Table, column: int, hints: Hints) -> Times:
    order = date_order(hints.date_format)
    for zone in (None, "UTC") if order != "ydm" else ():
        with suppress(pa.ArrowInvalid):
            text.slice(0, 1).cast(pa.timestamp("ns", zone))  # Failing on every row is slow.
            return Times(_whole(text.cast(pa.timestamp("ns", zone))), "ISO 8601", zone is None)
    text = trimmed(text)
    found = pc.extract_regex(text, calendar.MOMENT)
    (dates, date_rows), (clock_texts, clock_rows) = (
        _distinct(pc.struct_field(found, name)) for name in ("date", "clock")
    )
    clocks = [calendar.clock_of(each) for each in clock_texts]
    figures = [
        (c.nanoseconds - (c.offset or 0), c.offset is None, 1) if c else (0, 0, 0) for c in clocks
    ]
    since, local, valid = np.array([*figures, (0, 0, 0)], dtype=np.int64)[clock_rows].T
    date_rows = np.where(valid, date_rows, -1)
    if "%" in (hints.date_format or "") and 2 * valid.sum() < len(valid):
        return _by_format(text, str(hints.date_format))
    order, days = _settle_order(dates, date_rows, order, table, column)
    zones = {each.zone for each in clocks if each and each.zone}
    values = np.where(days == UNREAD, UNREAD, days * _DAY + since)
    named = dates and re.search(r"[^\W\d]{3}", dates[0])
    return Times(
        values,
        "month names" if named else _ORDER_WORDS[order],
        local.astype(bool),
        " or ".join(sorted(zones)) or None,
    )


def _distinct(cells: Cells) -> tuple[list[str], Whole]:
    """Returns the distinct spellings, and each row's index among them, or -1 for a null."""
    spellings = pc.unique(cells).drop_null()
    return spellings.to_pylist(), _whole(pc.index_in(cells, spellings).fill_null(-1))


def _by_format(text: Cells, date_format: str) -> Times:
    parsed = pd.to_datetime(text.to_pandas(), format=date_format, utc=True, errors="coerce")
    parsed = parsed.where(parsed.dt.year.between(calendar.FIRST_YEAR, calendar.LAST_YEAR))
    return Times(
        _whole(pa.array(parsed.dt.as_unit("ns"))), date_format, "%z" not in date_format.lower()
    )


def _settle_order(
    dates: list[str], rows: Whole, given: str | None, table: Table, column: int
) -> tuple[str, Whole]:
    readings = {}
    for order in [given] if given else calendar.ORDERS:
        days = [calendar.day_number(each, order) for each in dates]
        readings[order] = np.array([UNREAD if day is None else day for day in (*days, None)])[rows]
    counts = {order: int((days != UNREAD).sum()) for order, days in readings.items()}
    best = [order for order in readings if counts[order] == max(counts.values())]
    if dates and len(dates[0]) == 8 and dates[0].isdigit() and "ymd" in best:
        best = ["ymd"]
    elif "ymd" in best:
        # A year of two digits looks like a day, but would not keep the rows in order.
        best = [order for order in best if _ordered(readings[order])] or best
    for other in best[1:]:
        if (differs := readings[other] != readings[best[0]]).any():
            raise table.refusal(
                int(differs.argmax()),
                column,
                ", and no row shows whether the day or the month comes first. Set task.date_format "
                "(--date-format) to its spelling, such as %d/%m/%Y or %m/%d/%Y.",
            )
    return best[0], readings[best[0]]


def _ordered(days: Whole) -> bool:
    steps = np.diff(days[days != UNREAD])
    return bool((steps >= 0).all() or (steps <= 0).all())


def _in_utc(times: Times, table: Table, column: int, hints: Hints) -> Times:
    read = times.values != UNREAD
    local = read & times.local
    if not local.any():
        return times
    zone, first = hints.timezone or times.zone, int(local.argmax())
    setting = "Set task.timezone (--timezone) to a name such as America/New_York."
    if zone and not is_zone(zone):
        raise table.refusal(first, column, f", whose time zone is not clear. {setting}")
    if zone is None:
        if (read & ~local).any():
            raise table.refusal(
                first, column, f", with no offset where other rows have one. {setting}"
            )
        times.how += ", taken as UTC"
        return times
    rows = np.flatnonzero(local)
    rows = rows[::-1] if times.values[rows[0]] > times.values[rows[-1]] else rows
    wall = pd.DatetimeIndex(times.values[rows].astype("datetime64[ns]"))
    # The hour that comes twice in autumn is summer time until the clock has gone back.
    twice = wall.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").isna()
    summer = np.ones(len(rows), bool)
    for day in np.unique(wall.asi8[twice] // _DAY):
        among = np.flatnonzero(twice & (wall.asi8 // _DAY == day))
        summer[among[1:]] = np.cumsum(np.diff(wall.asi8[among]) <= 0) == 0
    # A date alone stands for its day, even where midnight was skipped.
    skipped = "NaT" if (wall.asi8 % _DAY).any() else "shift_forward"
    moments = wall.tz_localize(zone, ambiguous=summer, nonexistent=skipped)
    if moments.hasnans:
        advice = f", which the clocks of {zone} skipped. Check task.timezone (--timezone)."
        raise table.refusal(int(rows[moments.isna().argmax()]), column, advice)
    times.values[rows] = moments.asi8
    times.how += f", in {zone}"
    return times


_NO_TIME = re.compile(r"^(?!\d{9})[^:]*$|[ T]00:00(:00(\.0+)?)?\s*(Z|[+-][\d:]+)?$")
_HOUR = DAY // 24
_FRIDAY, _SUNDAY = 1, 3  # Counted from 1 January 1970, a Thursday.


def name_days(table: Table, columns: list[int], times: NDArray[np.int64]) -> bool:
    """Goes by how the times are written, or by weeks that UTC makes run from Sunday to Thursday."""
    if len(times) < 2 or np.median(np.abs(np.diff(times))) < 20 * _HOUR:
        return False
    if len(columns) == 1 and most(
        [_NO_TIME.search(each) for each in sample_texts(table, columns[0])]
    ):
        return True
    weekdays = times // DAY % 7
    shifted = (weekdays == _SUNDAY).mean() > 0.08 and (weekdays == _FRIDAY).mean() < 0.12
    return bool(
        shifted and not (times % (_HOUR // 2)).any() and (times % DAY > 10 * _HOUR).mean() > 0.5
    )


def as_days(times: NDArray[np.int64]) -> NDArray[np.int64]:
    """Moves each local midnight, from Alaska's to New Zealand's, to that of its day in UTC."""
    return (times + 14 * _HOUR) // DAY * DAY
