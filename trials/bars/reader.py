"""Reads a CSV file, or a DataFrame, with one row for each bar and a header that names columns."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format
from safetensors import SafetensorError

from trials.bars.quality import data_warnings
from trials.bars.series import Bars, Floats
from trials.errors import InputError, shown, suggestion

MAX_BYTES = 1_000_000_000
MAX_BARS = 10_000_000
_LONGEST_LINE = 1 << 16
_ROLES = {
    "time": ("datetime", "timestamp", "date", "time"),
    "open": ("open",),
    "high": ("high",),
    "low": ("low",),
    "close": ("close",),
    "adj_close": ("adj close", "adj_close"),
    "volume": ("volume",),
}
_PRICES = ("open", "high", "low", "close", "adj_close")


@dataclass(frozen=True)
class Reading:
    bars: Bars
    columns: dict[str, str]
    """The file's column for each role that it has."""
    warnings: list[str]


def read_bars(
    source: Path | pd.DataFrame,
    *,
    features: Sequence[str] = (),
    adjusted: bool = False,
    label: str | None = None,
    max_bytes: int = MAX_BYTES,
    max_bars: int = MAX_BARS,
) -> Reading:
    """`label` is how messages name the source."""
    label = label or ("the DataFrame" if isinstance(source, pd.DataFrame) else str(source))
    try:
        if isinstance(source, pd.DataFrame):
            table = _with_time_column(source)
        elif source.suffix == ".safetensors" and source.is_file():
            return _read_pinned(source, features)
        else:
            table = _read_csv(source, max_bytes, max_bars)
        return _interpret(table, features, adjusted)
    except InputError as error:
        raise InputError(f"{label}: {error}") from None


def _read_pinned(path: Path, features: Sequence[str]) -> Reading:
    """A study's own copy of its bars, which a replayed trial names."""
    try:
        bars = Bars.load(path)
    except (SafetensorError, TypeError):
        raise InputError("it is not a study's copy of its bars. Give it a CSV file.") from None
    known = list(bars.features)
    kept = {name: bars.features[_feature_column(name, known)] for name in features}
    return Reading(replace(bars, features=kept), {}, [])


def _with_time_column(frame: pd.DataFrame) -> pd.DataFrame:
    if isinstance(frame.index, pd.DatetimeIndex):
        frame = frame.assign(datetime=frame.index)
    elif str(frame.index.name).lower() in _ROLES["time"]:
        frame = frame.reset_index()
    return frame.reset_index(drop=True)


def _read_csv(path: Path, max_bytes: int, max_bars: int) -> pd.DataFrame:
    try:
        if not path.is_file():
            raise InputError("there is no such file. Check the path.")
        if (size := path.stat().st_size) > max_bytes:
            raise InputError(f"its {size:,} bytes pass the limit of {max_bytes:,}. Use fewer bars.")
        table = pd.read_csv(
            path, nrows=max_bars + 1, skip_blank_lines=False, low_memory=False, compression=None
        )
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror}). Check the path.") from None
    except (pd.errors.ParserError, pd.errors.EmptyDataError, UnicodeError) as error:
        raise InputError(
            f"it is not readable as CSV ({str(error).strip()}). Save it as comma-separated UTF-8 "
            "with a header such as Date,Open,High,Low,Close,Volume."
        ) from None
    if cut_short := _unfinished_line(path, len(table.columns)):
        raise InputError(
            f"it stops in the middle of its last line, {shown(cut_short)}, so it may be half "
            "written. Save it again, or remove that line."
        )
    if len(table) > max_bars:
        raise InputError(f"it has more than the limit of {max_bars:,} bars. Use fewer bars.")
    if not isinstance(table.index, pd.RangeIndex):
        raise InputError("its rows have more fields than its first line. Start with the header.")
    return table


def _unfinished_line(path: Path, fields: int) -> str | None:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LONGEST_LINE))
        last = file.read().replace(b"\r", b"\n").rpartition(b"\n")[2].strip()
    return last.decode(errors="replace") if last and last.count(b",") < fields - 1 else None


def _interpret(table: pd.DataFrame, features: Sequence[str], adjusted: bool) -> Reading:
    table = table.rename(columns=lambda name: str(name).strip()).dropna(how="all")
    table = table.loc[:, ~table.columns.duplicated()]
    columns = _find_columns(list(table.columns), adjusted)
    rows = pd.DataFrame(
        {role: _numbers(table[name]) for role, name in columns.items() if role != "time"}
    )
    for name in features:
        rows[f"feature:{name}"] = _numbers(table[_feature_column(name, list(table.columns))])
    notes: list[str] = []
    rows = _without(rows, rows["close"].isna(), "without a close", notes)
    if len(rows) < 2:
        raise InputError(f"it has {len(rows)} bars with a close. Give it a longer history.")
    rows["time"] = _times(_time_text(table, columns["time"]).loc[rows.index])
    rows = _without(rows, rows.duplicated(), "that repeat another", notes)
    rows = rows.sort_values("time", kind="stable")
    _check_rows(rows, columns)
    for name in features:
        column = f"feature:{name}"
        rows[column] = rows[column].ffill()
        rows = _without(rows, rows[column].isna(), f"before {name} has a value", notes)
    if len(rows) < 2:
        raise InputError(f"only {len(rows)} usable bars remain. Give it a longer history.")
    factor = (rows["adj_close"] / rows["close"]).ffill().fillna(1) if "adj_close" in rows else None
    adjustment = None if factor is None else factor.to_numpy()
    bars = _assemble(rows, features, adjustment if adjusted else None)
    return Reading(bars, columns, notes + data_warnings(bars, None if adjusted else adjustment))


def _find_columns(names: list[str], adjusted: bool) -> dict[str, str]:
    lowered = {name.lower(): name for name in reversed(names)}
    columns = {}
    for role, spellings in _ROLES.items():
        if found := [lowered[spelling] for spelling in spellings if spelling in lowered]:
            columns[role] = found[0]
    for role, example in (("time", "Date"), ("close", "Close")):
        if role not in columns:
            raise InputError(
                f"no column holds the {role}; the header is {shown(names, 200)}. Save it as "
                f"comma-separated text with a column named {example}."
            )
    if adjusted and "adj_close" not in columns:
        raise InputError("task.adjusted is true, but it has no Adj Close column. Set it to false.")
    return columns


def _feature_column(name: str, names: list[str]) -> str:
    matches = [column for column in names if column.lower() == name.lower()]
    if not matches:
        raise InputError(f"it lacks the feature column {shown(name)}. {suggestion(name, names)}")
    return name if name in matches else matches[0]


def _line(rows: "pd.Series[bool]") -> int:
    """The file's line for the first row that is set: rows count from 0, after the header."""
    return int(rows.idxmax()) + 2


def _numbers(column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce").astype("float64")
    bad = (numbers.isna() & column.notna()) | np.isinf(numbers)
    if bad.any():
        raise InputError(
            f"line {_line(bad)} has {shown(str(column[bad].iloc[0]))} under {column.name}. "
            "Write a plain number such as 1234.5, or leave it empty."
        )
    return numbers


def _time_text(table: pd.DataFrame, name: str) -> pd.Series:
    clock = next((column for column in table.columns if column.lower() == "time"), None)
    if name.lower() == "date" and clock:
        return (table[name].astype(str) + " " + table[clock].astype(str)).rename(name)
    return table[name]


def _times(column: pd.Series) -> pd.Series:
    if pd.api.types.is_datetime64_any_dtype(column):
        parsed = pd.to_datetime(column, utc=True)
    else:
        text = column.astype(str).str.strip()
        parsed = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        if pd.isna(parsed.iloc[0]):
            parsed = _local_times(text, parsed)
    bad = ~parsed.dt.year.between(1700, 2200)
    if bad.any():
        raise InputError(
            f"line {_line(bad)} has {shown(str(column[bad].iloc[0]))} under {column.name}. "
            "Write times as 2024-01-31 or 2024-01-31T09:30:00Z."
        )
    return parsed.dt.as_unit("ns").astype("int64")


def _local_times(text: pd.Series, unread: pd.Series) -> pd.Series:
    """Reads spellings such as 1/31/2024, where the rows settle which number is the day."""
    with warnings.catch_warnings(action="ignore"):
        formats = {guess_datetime_format(str(text.iloc[0]), dayfirst=day) for day in (False, True)}
    tried = [pd.to_datetime(text, format=f, utc=True, errors="coerce") for f in formats if f]
    whole = [parsed for parsed in tried if parsed.notna().all()]
    if len(whole) > 1 and not whole[0].equals(whole[1]):
        raise InputError(
            f"no row shows whether {shown(text.iloc[0])} has the day or the month first. "
            "Write times as 2024-01-31."
        )
    return max(tried, key=lambda parsed: parsed.count(), default=unread)


def _without(
    rows: pd.DataFrame, unwanted: "pd.Series[bool]", why: str, notes: list[str]
) -> pd.DataFrame:
    if not unwanted.any():
        return rows
    notes.append(f"Dropped {unwanted.sum():,} rows {why}, the first at line {_line(unwanted)}.")
    return rows[~unwanted].copy()


def _check_rows(rows: pd.DataFrame, columns: dict[str, str]) -> None:
    if (repeated := rows["time"].duplicated()).any():
        raise InputError(
            f"line {_line(repeated)} is a second, different bar at the same time. "
            "Keep one instrument in the file, and one row for each time."
        )
    for role in _PRICES:
        if role in rows and (bad := rows[role] <= 0).any():
            raise InputError(
                f"line {_line(bad)} has {rows[role][bad].iloc[0]:g} under {columns[role]}, but "
                "returns need prices above zero. Correct or remove the row."
            )


def _assemble(rows: pd.DataFrame, features: Sequence[str], adjustment: Floats | None) -> Bars:
    factor = np.ones(len(rows)) if adjustment is None else adjustment

    def prices(role: str, otherwise: Floats) -> Floats:
        if role not in rows:
            return otherwise
        given = rows[role].to_numpy() * factor
        return np.where(np.isnan(given), otherwise, given)

    close = rows["close"].to_numpy() * factor
    opening = prices("open", np.r_[close[0], close[:-1]])
    return Bars(
        time=rows["time"].to_numpy(),
        open=opening,
        high=prices("high", np.maximum(opening, close)),
        low=prices("low", np.minimum(opening, close)),
        close=close,
        volume=rows["volume"].fillna(0).to_numpy() if "volume" in rows else np.zeros(len(rows)),
        adjustment=factor,
        features={name: rows[f"feature:{name}"].to_numpy() for name in features},
    )
