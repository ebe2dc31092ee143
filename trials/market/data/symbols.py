"""Tells instruments apart by their symbols, and parts a ticker that two of them have held."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from trials.common.errors import InputError, shown
from trials.market.data.basket import Basket, longest_break
from trials.market.data.series import DAY, Bars

_LONGEST_HALT = 45 * DAY
# A company may well lose two thirds of its price in a halt, and that loss must be taken.
_LEAST_RISE, _LEAST_FALL, _JUMP_DEVIATIONS = 3, 10, 5


def symbol_key(symbol: str) -> str:
    """Folds a symbol's case, and its leading zeros: YAML reads 0700 as 700."""
    return symbol.lstrip("0") if symbol.isdigit() else symbol.upper()


def find_symbol(written: str, symbols: Collection[str]) -> str | None:
    """Returns the symbol that is spelt so, or else the only one that differs by case alone."""
    if written in symbols:
        return written
    alike = [each for each in symbols if symbol_key(each) == symbol_key(written)]
    if len(alike) > 1:
        raise InputError(f"{shown(written)} could be any of {shown(alike)}. Mind its case.")
    return alike[0] if alike else None


def ticker_of(symbol: str) -> str:
    """Takes the date off the name that `listings` gives to an earlier holder of a ticker."""
    return re.sub(r" \(to \d{4}-\d\d-\d\d\)$", "", symbol)


def listings(symbol: str, basket: Basket) -> dict[str, Bars]:
    """Parts an instrument's bars where it was delisted. The last listing keeps the symbol.

    That is where it missed weeks on which others traded, or came back at quite another price.
    """
    bars, dates = basket.instruments[symbol], basket.calendar.time
    longest = longest_break(bars, basket.daily)
    cuts = set(rebirths(bars).tolist())
    for row in np.flatnonzero(np.diff(bars.time) > longest) + 1:
        before, after = np.searchsorted(dates, basket.date(bars.time[row - 1 : row + 1]))
        missed = dates[after - 1] - dates[before + 1] if after - before > 1 else 0
        if missed > max(longest, _LONGEST_HALT):
            cuts.add(int(row))
    parts = [
        _opened(bars[first:end]) if first else bars[:end]
        for first, end in pairwise([0, *sorted(cuts), len(bars)])
    ]
    earlier = {f"{symbol} (to {part.timestamp(-1)[:10]})": part for part in parts[:-1]}
    return earlier | {symbol: parts[-1]}


def rebirths(bars: Bars) -> NDArray[np.intp]:
    """Finds the bars that end a long gap at a price which its length does not explain.

    A close that stands still counts as part of the gap, since a vendor may have filled that in.
    """
    rows = np.flatnonzero(np.diff(bars.close, prepend=0))
    if len(rows) < 2:
        return rows[:0]
    waits, moves = np.diff(bars.time[rows]), np.diff(np.log(bars.close[rows]))
    reach = _JUMP_DEVIATIONS * 1.4826 * np.median(abs(moves)) * np.sqrt(waits / np.median(waits))
    jumped = (abs(moves) > reach) & ((moves > np.log(_LEAST_RISE)) | (-moves > np.log(_LEAST_FALL)))
    return rows[1:][jumped & (waits > longest_break(bars, daily=True))]


def check_one_listing(bars: Bars, label: str) -> None:
    for row in rebirths(bars)[-1:]:
        raise InputError(
            f"{label} stops at a price of {bars.close[row - 1]:g}, and after a long gap goes on "
            f"from {bars.timestamp(row)} at {bars.close[row]:g}. That looks like two instruments "
            "under one name. Keep the rows on one side of the gap or, if they are one, add a "
            "column security_id with one value."
        )


def _opened(bars: Bars) -> Bars:
    """A file without opens gives the first bar the close before it, which was another's."""
    first = {n: np.r_[bars.close[0], getattr(bars, n)[1:]] for n in ("open", "high", "low")}
    return replace(bars, **first)
