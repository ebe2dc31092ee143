"""Reads a feature from a file of its own, and joins it to bars as of each one's close."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trials.common.errors import InputError
from trials.market.data.series import DAY, Bars, Floats, iso_times
from trials.market.io import rows
from trials.market.io.columns import find_column, listed
from trials.market.io.containers import open_table
from trials.market.io.hints import Hints
from trials.market.io.identities import of_one_instrument
from trials.market.io.numbers import Numbers, is_numeric
from trials.market.io.roles import time_columns
from trials.market.io.structured import from_frame
from trials.market.io.table import Bounds, Table
from trials.market.io.times import UNREAD, as_days, name_days, read_times
from trials.market.io.vocabulary import meaning

_MORNING = DAY // 3


@dataclass(frozen=True)
class Series:
    name: str
    time: NDArray[np.int64]
    values: Floats
    lag: int | None
    """The bars that a value comes late. None means 1 for dates alone, and else 0."""
    dates_only: bool

    def as_of(self, times: NDArray[np.int64]) -> Floats:
        """Returns the latest value that was known at each time, or NaN before the first."""
        lag = int(self.dates_only) if self.lag is None else self.lag
        if lag and self.dates_only:
            # A day's value is known only when that day is over, however short the bars are.
            times, lag = times - DAY, lag - 1
        known = np.r_[np.nan, self.values][np.searchsorted(self.time, times, side="right")]
        return np.r_[np.full(lag, np.nan), known][: len(known)]

    def staleness_warnings(self, last_bar: int) -> list[str]:
        if last_bar - self.time[-1] <= 2 * np.diff(self.time[-500:]).max(initial=DAY):
            return []
        return [
            f"The feature {self.name} ends at {iso_times(self.time[-1:])[0]}, well before the "
            "bars do, so its last value stands for all later ones. Bring its file up to date."
        ]


def read_series(
    source: Path | pd.DataFrame,
    *,
    name: str,
    column: str | int | None,
    lag: int | None,
    hints: Hints,
    bounds: Bounds,
) -> Series:
    if isinstance(source, pd.DataFrame):
        table = from_frame(source, bounds)
    else:
        table = open_table(source, bounds, hints)
    time = time_columns(table, hints)
    at = _only_figure(table, time) if column is None else find_column(table, column, "column")
    table = table.only(of_one_instrument(table, hints, time))
    times = read_times(table, time, hints).values
    if (untimed := times == UNREAD).any():
        rows.notes_among(table, untimed, time[0], at)
    table, times = table.only(~untimed), times[~untimed]
    # A vendor may write an American midnight in UTC. Taking a close for one only costs a bar.
    early = len(np.unique(times // DAY)) == len(times) and (times % DAY <= _MORNING).all()
    if dates_only := bool(early or name_days(table, time, times)):
        times = as_days(times)
    values = Numbers(table, [at], hints.decimal).read(at)
    if (known := np.isfinite(values)).sum() < 2:
        raise InputError(f"{table.label(at)} has no values. Name another column.")
    kept, _ = rows.in_time_order(table.only(known), times[known], [values[known]])
    return Series(name, times[known][kept], values[known][kept], lag, dates_only)


def _only_figure(table: Table, time: list[int]) -> int:
    numeric = [at for at in range(len(table.names)) if at not in time and is_numeric(table, at)]
    closes = [at for at in numeric if (m := meaning(table.names[at])) and m.role == "close"]
    if len(found := closes or numeric) != 1:
        raise InputError(f"its columns are {listed(table)}. Name one, as in `column: Close`.")
    return found[0]


def joined(bars: Bars, series: list[Series]) -> tuple[Bars, list[str]]:
    """Adds the features, and drops the bars from before all of them have a value."""
    columns = {each.name: each.as_of(bars.time) for each in series}
    blank, latest = max((int(np.isnan(values).sum()), name) for name, values in columns.items())
    notes = [f"Dropped the first {blank:,} bars, before {latest} has a value."] * (blank > 1)
    return replace(bars, features=bars.features | columns)[blank:], notes
