"""Reads bars from any source. It works from evidence in the file, and never guesses silently."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors import SafetensorError

from trials.common.errors import InputError, shown, suggestion
from trials.market.data.basket import Basket
from trials.market.data.quality import data_warnings, foresight_warnings
from trials.market.data.series import Bars, Floats, iso_times
from trials.market.io import rows
from trials.market.io.columns import find_column
from trials.market.io.containers import open_table
from trials.market.io.hints import Hints
from trials.market.io.identities import is_identified, of_one_instrument
from trials.market.io.numbers import Numbers, blank, is_numeric
from trials.market.io.roles import Roles, time_columns
from trials.market.io.structured import from_frame
from trials.market.io.table import Bounds, Mask, Table
from trials.market.io.times import UNREAD, read_times
from trials.market.io.vocabulary import meaning

_PRICES = ("open", "high", "low", "close", "adj_close")
_MOST_SCREENED, _RECENT, _CUT_MOVES = 50, 60, 2
_FEW_BELOW_ZERO, _LATE = 0.01, 0.95

Rows = NDArray[np.intp] | slice


@dataclass(frozen=True)
class Reading:
    bars: Bars
    columns: dict[str, str] = field(default_factory=dict)
    """The file's column for each role, such as `close`, that the file has."""
    spellings: dict[str, str] = field(default_factory=dict)
    """How each of those columns was read, such as with a decimal comma."""
    warnings: list[str] = field(default_factory=list)
    identified: bool = False
    """Whether a column such as PERMNO shows that all the bars are one instrument's."""


def read_bars(
    source: Path | pd.DataFrame,
    *,
    features: Sequence[str] = (),
    adjusted: bool = False,
    hints: Hints | None = None,
    screen: bool = False,
    label: str | None = None,
    bounds: Bounds | None = None,
) -> Reading:
    """Reads a file or a DataFrame into bars, with warnings and an account of how it was read.

    `adjusted` scales the prices by Adj Close over Close. `screen` checks the unused columns, too,
    for knowledge of the future. `label` is how messages name the source.
    """
    hints, bounds = hints or Hints(), bounds or Bounds()
    label = label or ("the DataFrame" if isinstance(source, pd.DataFrame) else str(source))
    try:
        if isinstance(source, pd.DataFrame):
            table = from_frame(source, bounds)
        elif is_snapshot(source):
            if not (snapshot := read_snapshot(source, features)).alone:
                raise InputError("it is a study's copy of a basket. Set task.symbols to all.")
            return Reading(snapshot.calendar, identified=True)
        else:
            table = open_table(source, bounds, hints)
        return read_table(table, hints, features, adjusted, screen)
    except InputError as error:
        raise InputError(f"{label}: {error}") from None


def read_table(
    table: Table, hints: Hints, features: Sequence[str], adjusted: bool, screen: bool = False
) -> Reading:
    doubt = table.code_page and (
        f"It was read as {table.code_page}. If that garbles its column names, set task.encoding "
        "(--encoding) to its own code page, such as cp1250."
    )
    try:
        with np.errstate(all="ignore"):
            reading = _Interpreter(table, hints, features).read(adjusted, screen)
    except InputError as error:
        raise InputError(f"{error} {doubt}".strip()) from None
    unknown = {name for name in table.names if not (name.isascii() or meaning(name))}
    named = {role for role, name in reading.columns.items() if name not in unknown}
    if doubt and unknown and not named >= {"open", "high", "low", "close", "volume"}:
        reading.warnings.append(doubt)
    return reading


def is_snapshot(path: Path) -> bool:
    return path.suffix == ".safetensors" and path.is_file()


def read_snapshot(path: Path, features: Sequence[str]) -> Basket:
    """Reads a study's own copy of its bars, which a replayed trial names."""
    try:
        basket = Basket.load(path)
    except (SafetensorError, TypeError):
        raise InputError("it is not a study's copy of its bars. Give it a CSV file.") from None
    held = next(iter(basket.instruments.values())).features
    for name in set(features) - set(held):
        raise InputError(f"it lacks the feature {shown(name)}. {suggestion(name, held)}")
    return basket.changed(lambda b: replace(b, features={n: b.features[n] for n in features}))


class _Interpreter:
    def __init__(self, table: Table, hints: Hints, features: Sequence[str]) -> None:
        self._hints, self._notes = hints, list[str]()
        self._time = time_columns(table, hints)
        self._features = {name: find_column(table, name, "task.features") for name in features}
        self._table = table.only(of_one_instrument(table, hints, self._time))
        times = read_times(self._table, self._time, hints)
        self._times, self._time_spelling = times.values, times.how

    def _drop(self, unwanted: Mask, why: str | None) -> None:
        if unwanted.any():
            self._notes += rows.dropped(self._table, unwanted, why) if why else []
            self._table, self._times = self._table.only(~unwanted), self._times[~unwanted]
        _require_bars(len(self._table))

    def _find_bars(self) -> dict[str, int]:
        """Leaves only the rows that have a time and a close, and returns each role's column."""
        table, untimed = self._table, self._times == UNREAD
        if table.unfinished and not untimed[-1]:
            raise InputError(
                f"it stops in the middle of its last line, {table.lines[-1]}, so it may be half "
                "written. Save it again, or remove that line."
            )
        roles = Roles(table.only(~untimed), self._hints, self._time)
        if roles.incomplete and not untimed.all():
            roles.by_values(self._times[~untimed], spared=self._features.values())
        if untimed.any():
            notes = rows.notes_among(table, untimed, self._time[0], roles.found.get("close"))
            self._notes += rows.dropped(table, notes, "of text that is no bar")
            self._drop(untimed, None)
        self._drop(blank(self._table.columns[roles.found["close"]]), "without a close")
        last_price = max(at for role, at in roles.found.items() if role in _PRICES)
        self._notes += roles.notes + rows.check_misfits(self._table, last_price)
        return roles.found

    def read(self, adjusted: bool, screen: bool) -> Reading:
        found = self._find_bars()
        roles = {role: found[role] for role in (*_PRICES, "volume") if role in found}
        if adjusted and "adj_close" not in roles:
            raise InputError(
                "task.adjusted is true, but it has no Adj Close column. Set it to false."
            )
        table = self._table
        numbers = Numbers(table, roles.values(), self._hints.decimal)
        values = {
            at: numbers.read(at)
            for at in dict.fromkeys([*roles.values(), *self._features.values()])
        }
        close = roles["close"]
        if table.names[close].lower() == "prc":  # CRSP negates a price that was only quoted.
            values[close] = np.abs(values[close])
        _check_last_digits(table, close, values[close])
        kept, features, lead = self._rows_to_keep(values, roles)
        given = {role: values[at][kept] for role, at in roles.items()}
        self._check_prices(given, roles, kept, lead, adjusted)
        factor = None
        if "adj_close" in given and (adjusted or not (values[roles["adj_close"]] < 0).any()):
            factor = np.nan_to_num(_filled_forward(given["adj_close"] / given["close"]), nan=1)
        bars = _assemble(self._times[kept], given, features, factor if adjusted else None)
        if lead:
            bars, kept = bars[lead:], np.arange(len(table))[kept][lead:]
        mark = numbers.marks.get(roles["close"], ".")
        others = self._unused_numbers({*values, *self._time}, mark, kept) if screen else {}
        unused = None if adjusted or factor is None else factor[lead:]
        warnings = data_warnings(bars, unused, has_open="open" in roles)
        warnings += foresight_warnings(bars, bars.features | others).values()
        named = roles | {f"feature {name}": at for name, at in self._features.items()}
        marks = {",": "decimal comma", ".": "decimal point", None: "numbers"}
        return Reading(
            bars,
            {"time": " + ".join(map(table.label, self._time))}
            | {r: table.label(at) for r, at in named.items()},
            {"time": self._time_spelling}
            | {r: marks[numbers.marks.get(at)] for r, at in named.items()},
            self._notes + warnings,
            is_identified(table),
        )

    def _rows_to_keep(
        self, values: dict[int, Floats], roles: dict[str, int]
    ) -> tuple[Rows, dict[str, Floats], int]:
        """Returns the rows that are bars, oldest first, with the features on those rows.

        The last figure is 1 if the first row is there only to give the next its missing open.
        """
        kept, notes = rows.in_time_order(self._table, self._times, list(values.values()))
        self._notes += notes
        if (suspended := _suspended({role: values[at] for role, at in roles.items()})).any():
            kept = np.arange(len(suspended))[kept]
            self._notes += rows.dropped(
                self._table, suspended, "priced at 0, as days without trading are"
            )
            kept = kept[~suspended[kept]]
            _require_bars(len(kept), " above zero")
        features = {name: _filled_forward(values[at][kept]) for name, at in self._features.items()}
        blank = 0
        for name, column in features.items():
            if (count := int(np.isnan(column).sum())) > blank:
                _require_bars(len(column) - count, f" once {name} has a value")
                blank, latest = count, name
        if not blank:
            return kept, features, 0
        self._notes.append(f"Dropped the first {blank:,} bars, before {latest} has a value.")
        kept = np.arange(len(suspended))[kept][blank - 1 :]
        return kept, {name: column[blank - 1 :] for name, column in features.items()}, 1

    def _check_prices(
        self, given: dict[str, Floats], roles: dict[str, int], kept: Rows, lead: int, adjusted: bool
    ) -> None:
        """Refuses prices below zero. In `given`, a price that cannot be used becomes missing."""

        def row_of(bar: int) -> int:
            return int(np.arange(len(self._table))[kept][bar])

        used = [role for role in _PRICES if role in given and (adjusted or role != "adj_close")]
        bad = {role: given[role] <= 0 if role == "close" else given[role] < 0 for role in used}
        for role in used:
            if bad[role].any():
                below = np.any(list(bad.values()), axis=0)
                if role == "adj_close":
                    fix = "Set task.adjusted to false"
                elif below.mean() < _FEW_BELOW_ZERO:
                    fix = f"Delete every such row ({below.sum():,} in all)"
                else:
                    fix = "Export futures that are back-adjusted by ratio, and not by difference"
                if (last := np.flatnonzero(below)[-1:]) < _LATE * len(below):
                    fix += f", or keep only the rows after {iso_times(self._times[kept][last])[0]}"
                raise self._table.refusal(
                    row_of(int(bad[role].argmax())),
                    roles[role],
                    f", but returns need prices above zero. {fix}. If the column is wrong, name "
                    f"another in task.columns, as with --column {role}=NAME.",
                )
        for role in (each for each in _PRICES if each in given and each != "close"):
            if not (missing := ~(given[role] > 0)).any():
                continue
            given[role] = np.where(missing, np.nan, given[role])
            missing[:lead] = False
            if role != "adj_close" and missing.any():
                self._notes.append(
                    f"The {role} is missing from {missing.sum():,} of the bars, first at "
                    f"{self._table.where(row_of(int(missing.argmax())))}, and was made from the "
                    "other prices."
                )

    def _unused_numbers(self, used: set[int], mark: Any, kept: Rows) -> dict[str, Floats]:
        table = self._table
        unused = [at for at in range(len(table.names)) if at not in used][:_MOST_SCREENED]
        return {
            table.label(at): Numbers(table, (), mark).attempt(at)[0][kept]
            for at in unused
            if is_numeric(table, at)
        }


def _check_last_digits(table: Table, column: int, closes: Floats) -> None:
    """Refuses a close that ends the file without a line end, and is far below the one before."""
    if table.lines[-1] == table.open_line and column == len(table.names) - 1:
        moves = np.diff(np.log(closes[-_RECENT:]))
        if len(moves) > 1 and moves[-1] < -_CUT_MOVES * np.abs(moves[:-1]).max():
            advice = ", and no line end, so it may be half written. If it is whole, end its line."
            raise table.refusal(len(table) - 1, column, advice)


def _suspended(columns: dict[str, Floats]) -> Mask:
    """Marks the rows with a close of 0 on which nothing shows trading, unless most rows are so."""
    zero = columns["close"] == 0
    if not zero.any() or zero.mean() >= 0.5:
        return np.zeros(len(zero), bool)
    priced = np.any([columns[role] > 0 for role in ("high", "low", "close") if role in columns], 0)
    return zero & ~(priced & (columns.get("volume", zero) > 0))


def _require_bars(count: int, when: str = "") -> None:
    if count < 2:
        raise InputError(f"it has {count} bars with a close{when}. Give it a longer history.")


def _filled_forward(values: Floats) -> Floats:
    return pd.Series(values).ffill().to_numpy()


def _assemble(
    times: np.ndarray, given: dict[str, Floats], features: dict[str, Floats], factor: Floats | None
) -> Bars:
    adjustment = np.broadcast_to(1.0, len(times)) if factor is None else factor

    def scaled(role: str) -> Floats:
        return given[role] if factor is None or role == "volume" else given[role] * factor

    def filled(role: str, otherwise: Callable[[], Floats]) -> Floats:
        if role not in given:
            return otherwise()
        missing = np.isnan(given[role])
        return np.where(missing, otherwise(), scaled(role)) if missing.any() else scaled(role)

    close = scaled("close")
    opening = filled("open", lambda: np.r_[close[0], close[:-1]])
    return Bars(
        time=times,
        open=opening,
        high=filled("high", lambda: np.maximum(opening, close)),
        low=filled("low", lambda: np.minimum(opening, close)),
        close=close,
        volume=filled("volume", lambda: np.zeros(len(times))),
        adjustment=adjustment,
        features=features,
    )
