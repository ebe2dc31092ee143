"""Reads a basket from many files, or from one that holds many instruments."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from trials.common.errors import InputError, shown, suggestion
from trials.common.files import symbol_of
from trials.market.data.basket import Basket
from trials.market.data.quality import data_warnings
from trials.market.data.series import DAY
from trials.market.data.symbols import find_symbol, listings, symbol_key, ticker_of
from trials.market.io.containers import open_tables
from trials.market.io.hints import Hints
from trials.market.io.instruments import by_instrument
from trials.market.io.reader import Reading, is_snapshot, read_snapshot, read_table
from trials.market.io.roles import time_columns
from trials.market.io.structured import from_frame
from trials.market.io.table import Bounds, Table
from trials.market.io.times import as_days, name_days

ALL = "all"
LEAST_BARS = 300
"""With fewer bars, an instrument of a basket would hardly trade once its windows were full."""
_OTHER_LENGTH = 1.9
_ONE_WAY = 0.8
_NAMED = 4


@dataclass(frozen=True)
class Source:
    content: Path | pd.DataFrame
    name: str
    """The symbol of the source's instrument, unless the source names its own."""
    label: str
    """Messages call the source by it."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Those that its dataset was read with. Each source of a basket may have its own."""


Symbols: TypeAlias = Sequence[str] | str | None


@dataclass(frozen=True)
class BasketReading:
    readings: dict[str, Reading]
    notes: list[str]

    @cached_property
    def basket(self) -> Basket:
        return Basket.of({symbol: each.bars for symbol, each in self.readings.items()})

    @property
    def warnings(self) -> list[str]:
        return self.notes + gathered({s: each.warnings for s, each in self.readings.items()})


def read_basket(
    sources: Sequence[Source],
    symbols: Symbols = None,
    *,
    features: Sequence[str] = (),
    adjusted: bool = False,
    hints: Hints | None = None,
    bounds: Bounds | None = None,
    least_bars: int = 2,
    strict: bool = True,
) -> BasketReading:
    """Reads each instrument as `read_bars` would, and returns them in the order of their symbols.

    Without `symbols`, each source is one instrument. With them, sources are parted, and a list
    keeps only those. An instrument with fewer than `least_bars` is left out with a note. If
    `strict`, one that `symbols` lists is refused instead, and so is one that is missing.
    """
    hints, bounds = hints or Hints(), bounds or Bounds()
    wanted = (
        None if symbols is None or symbols == ALL else [*dict.fromkeys(map(ticker_of, symbols))]
    )
    readings: dict[str, Reading] = {}
    held: dict[str, str] = {}
    chosen: dict[str, str] = {}
    short, rows = dict[str, int](), 0
    files, keys = {source.name for source in sources}, set(map(symbol_key, wanted or ()))
    for source in sources:
        named = symbol_key(source.name) in keys
        by_name = len(sources) > 1 or named
        own = hints.over({k: v for k, v in source.settings.items() if k != "symbol" or not symbols})
        try:
            parts = _parts(source, symbols, by_name, own, features, bounds)
        except InputError:
            if strict or len(sources) == 1 or named:
                raise
            continue  # A folder may hold other files too.
        known = {ticker_of(symbol) for symbol in parts} | (files if by_name else set())
        spellings = {find_symbol(each, known): each for each in wanted or () if each not in known}
        for symbol, part in parts.items():
            held[symbol] = source.label
            if wanted is not None and ticker_of(symbol) not in wanted:
                if symbol not in spellings:
                    continue
                symbol = spellings[symbol]
            _claim(chosen, symbol, source)
            if found := _read_part(part, symbol, source, own, features, adjusted):
                readings[symbol], rows = found, rows + len(found.bars)
                _check_size(rows, bounds)
            else:
                short[symbol] = 0
    tickers = set(map(ticker_of, chosen))
    missing = [symbol for symbol in wanted or () if symbol not in tickers]
    if missing and (strict or len(missing) == len(wanted or ())):
        raise InputError(
            f"The symbols include {shown(missing[0])}, which {sources[0].label} does not hold. "
            + suggestion(missing[0].upper()[:100], dict.fromkeys(map(symbol_key, list(held)[:600])))
        )
    readings, notes = _by_listing(readings) if readings else (readings, [])
    short = {s: len(e.bars) for s, e in readings.items() if len(e.bars) < least_bars} | short
    readings = {symbol: each for symbol, each in readings.items() if symbol not in short}
    lost = set(wanted or ()) - set(map(ticker_of, readings))
    notes += _shortness(short, least_bars, refuse=not readings or bool(lost and strict))
    if symbols == ALL and len(held) == 1:
        notes.append(f"The basket has only one instrument, {listing(readings)}. Check its columns.")
    if strict:
        notes += _drop_riskless(readings)
    _check_bar_lengths(readings)
    return BasketReading(dict(sorted(readings.items())), notes)


def _claim(chosen: dict[str, str], symbol: str, source: Source) -> None:
    if holder := chosen.get(symbol):
        raise InputError(
            f"{source.label} and {holder} both hold {shown(symbol)}. Rename one file, or leave it "
            "out of task.data."
        )
    chosen[symbol] = source.label


def _by_listing(readings: dict[str, Reading]) -> tuple[dict[str, Reading], list[str]]:
    """Makes an instrument of each listing, so that no position passes from one to the next."""
    basket, parted, reused = BasketReading(readings, []).basket, {}, []
    for symbol, whole in readings.items():
        if whole.identified or len(found := listings(symbol, basket)) == 1:
            parted[symbol] = whole
            continue
        reused += list(found)[:-1]
        warned = partial(data_warnings, unused_adjustment=None, has_open="open" in whole.columns)
        stale = warned(whole.bars)
        kept = [each for each in whole.warnings if each not in stale]
        parted |= {s: replace(whole, bars=b, warnings=kept + warned(b)) for s, b in found.items()}
    said = (
        f"These are closed at their last price, as delisted: {listing(reused)}. The bars that come "
        "under the same symbol after a long gap are a new listing."
    )
    return parted, [said] * bool(reused)


def _read_part(
    part: Table | Reading,
    symbol: str,
    source: Source,
    hints: Hints,
    features: Sequence[str],
    adjusted: bool,
) -> Reading | None:
    if isinstance(part, Reading):
        return part
    if len(part) < 2:
        return None
    try:
        read = read_table(part, _for_a_part(hints), features, adjusted)
    except InputError as error:
        which = "" if symbol == source.name else f", instrument {shown(symbol)}"
        raise InputError(f"{source.label}{which}: {error}") from None
    # Berlin's midnight is the day before in UTC, which would part it from New York's same day.
    if (read.bars.time % DAY).any() and name_days(part, time_columns(part, hints), read.bars.time):
        return replace(read, bars=replace(read.bars, time=as_days(read.bars.time)))
    return read


def _drop_riskless(readings: dict[str, Reading]) -> list[str]:
    """Removes what only ever rises, falls or stands still, which no volatility could size."""
    moves = {symbol: np.sign(np.diff(each.bars.close)) for symbol, each in readings.items()}
    riskless = [s for s, signs in moves.items() if abs(signs.sum()) >= _ONE_WAY * abs(signs).sum()]
    if len(riskless) == len(readings):
        raise InputError(f"The prices of {listing(riskless)} move only one way. Check the columns.")
    for symbol in riskless:
        del readings[symbol]
    said = f"Left out for moving only one way, as cash and row numbers do: {listing(riskless)}."
    return [said] * bool(riskless)


def _for_a_part(hints: Hints) -> Hints:
    columns: dict[str, Any] = {**hints.columns, "symbol": "none"}
    return hints.model_copy(update={"symbol": None, "columns": columns})


def _parts(
    source: Source,
    symbols: Symbols,
    by_name: bool,
    hints: Hints,
    features: Sequence[str],
    bounds: Bounds,
) -> Mapping[str, Table | Reading]:
    """With `by_name`, a source of one instrument goes by its own name, whatever it calls that."""
    content, parted = source.content, symbols is not None
    try:
        if isinstance(content, pd.DataFrame):
            tables = {source.name: from_frame(content, bounds)}
        elif is_snapshot(content):
            snapshot = read_snapshot(content, features).instruments.items()
            return {
                symbol or source.name: Reading(bars, identified=True) for symbol, bars in snapshot
            }
        else:
            tables = open_tables(content, bounds, hints)
        if len(tables) > 1 and not parted:
            raise InputError(f"it holds {shown(list(tables), 200)}. Set task.symbols to all.")
        if len(tables) > 1:
            if len(named := {symbol_of(name): t for name, t in tables.items()}) < len(tables):
                raise InputError(f"two of {shown(list(tables), 200)} name one symbol. Rename one.")
            return named
        (table,) = tables.values()
        with np.errstate(all="ignore"):
            found = by_instrument(table, hints, features, () if symbols == ALL else symbols or ())
        if len(found) > 1 and not parted:
            raise InputError(f"it holds {shown(list(found), 200)}. Set task.symbols to all.")
        return found if parted and len(found) > by_name else {source.name: table}
    except InputError as error:
        raise InputError(f"{source.label}: {error}") from None


def _check_size(rows: int, bounds: Bounds) -> None:
    if rows > bounds.bars:
        raise InputError(
            f"The basket has more than the limit of {bounds.bars:,} bars in all "
            "(limits.dataset_bars). Use fewer instruments, or fewer bars."
        )


def _shortness(short: dict[str, int], least: int, *, refuse: bool) -> list[str]:
    said = listing(f"{symbol} ({count:,})" for symbol, count in short.items())
    if short and refuse:
        raise InputError(
            f"An instrument of a basket needs {least:,} bars, and these have too few: {said}. "
            "Give them a longer history, or leave them out of task.symbols."
        )
    return [f"Left out for having fewer than {least:,} bars: {said}."] if short else []


def _check_bar_lengths(readings: Mapping[str, Reading]) -> None:
    lengths = {symbol: each.bars.bar_seconds for symbol, each in readings.items()}
    usual = float(np.quantile(list(lengths.values()), 0.5, method="higher"))
    for symbol, length in lengths.items():
        if abs(math.log(length / usual)) > math.log(_OTHER_LENGTH):
            own, others = (pd.Timedelta(seconds=each) for each in (length, usual))
            raise InputError(
                f"The bars of {shown(symbol)} have a length of {own}, and the basket's usual one "
                f"is {others}. Resample it, or leave it out of task.data or task.symbols."
            )


def listing(names: Iterable[str], most: int = 12) -> str:
    listed = [name[:60] for name in names]
    rest = len(listed) - most
    return ", ".join(listed[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def gathered(warnings: Mapping[str, Sequence[str]]) -> list[str]:
    """Gives each kind of warning once: for its first instrument, with the others' names."""
    kinds: dict[str, dict[str, str]] = defaultdict(dict)
    for symbol, own in warnings.items():
        for warning in own:
            kinds[re.sub(r"[^a-z]|s\b", "", warning)[:24]].setdefault(symbol, warning)
    return [_once(found) for found in kinds.values()]


def _once(found: dict[str, str]) -> str:
    (first, warning), *others = found.items()
    also = f" The like holds for {listing((s for s, _ in others), _NAMED)}." if others else ""
    return f"{first}: {warning}{also}" if first else warning
