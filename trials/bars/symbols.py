"""Tells instruments apart by their symbols, and parts a ticker that two of them have held."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from trials.bars.basket import Basket, longest_break
from trials.bars.series import DAY, Bars
from trials.errors import InputError, shown

_LONGEST_HALT = 45 * DAY
_JUMP_FACTOR, _JUMP_DEVIATIONS = 2, 5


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
    longest, reborn = longest_break(bars, basket.daily), set(rebirths(bars).tolist())
    cuts = []
    for row in np.flatnonzero(np.diff(bars.time) > longest) + 1:
        before, after = np.searchsorted(dates, basket.date(bars.time[row - 1 : row + 1]))
        missed = dates[after - 1] - dates[before + 1] if after - before > 1 else 0
        cuts += [int(row)] * bool(row in reborn or missed > max(longest, _LONGEST_HALT))
    parts = [
        _opened(bars[first:end]) if first else bars[:end]
        for first, end in pairwise([0, *cuts, len(bars)])
    ]
    earlier = {f"{symbol} (to {part.timestamp(-1)[:10]})": part for part in parts[:-1]}
    return earlier | {symbol: parts[-1]}


def rebirths(bars: Bars) -> NDArray[np.intp]:
    """Finds the bars that end a long gap at a price which its length does not explain."""
    waits, moves = np.diff(bars.time), np.abs(np.diff(np.log(bars.close)))
    reach = _JUMP_DEVIATIONS * 1.4826 * np.median(moves) * np.sqrt(waits / np.median(waits))
    jumped = moves > np.maximum(reach, np.log(_JUMP_FACTOR))
    return np.flatnonzero(jumped & (waits > longest_break(bars, daily=True))) + 1


def _opened(bars: Bars) -> Bars:
    """A file without opens gives the first bar the close before it, which was another's."""
    first = {n: np.r_[bars.close[0], getattr(bars, n)[1:]] for n in ("open", "high", "low")}
    return replace(bars, **first)
