"""Reads a file of bars for its own sake, and describes it: for `hpo data check` and for uploads."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hpo.schemas.documents import Bar, DataDocument
from trials.common.errors import InputError
from trials.market.data.screening import screen
from trials.market.data.segments import (
    DEFAULT_SPLIT,
    Listing,
    Split,
    brevity_warnings,
    dated,
    segments,
    shortfall,
)
from trials.market.data.series import Bars
from trials.market.io.basket_reader import (
    LEAST_BARS,
    BasketReading,
    Source,
    Symbols,
    gathered,
    read_basket,
)
from trials.market.io.hints import Hints
from trials.market.io.joined_features import read_series
from trials.market.io.reader import Reading, read_bars
from trials.market.io.table import Bounds

_SHOWN_BARS = 3


def check(
    sources: Sequence[Source],
    symbols: Symbols = None,
    *,
    split: Split | None = None,
    screening: bool = False,
    **options: Any,
) -> DataDocument:
    """Describes one instrument or a basket. `options` are those that both of their readers take.

    A `split` that a study would refuse is refused. `screening` checks the unused columns too.
    """
    first = sources[0]
    if symbols or len(sources) > 1:
        many = read_basket(sources, symbols, least_bars=LEAST_BARS, **options)
        calendar, found = many.basket.calendar, _describe_basket(many, split or DEFAULT_SPLIT)
    else:
        one = read_bars(first.content, label=first.label, screen=screening, **options)
        one = replace(one, warnings=one.warnings + screen(one.bars))
        calendar, found = one.bars, _describe(one, one.bars, split or DEFAULT_SPLIT)
    if split and (why := shortfall(segments(calendar, split), split)):
        raise InputError(f"{first.label} {why}")
    return found


def check_feature(source: Source, column: str, hints: Hints, bounds: Bounds) -> DataDocument:
    """Describes a file that holds a feature, whose values need be no prices."""
    try:
        series = read_series(
            source.content,
            name=source.name,
            column=column or None,
            lag=0,
            hints=hints,
            bounds=bounds,
        )
    except InputError as error:
        raise InputError(f"{source.label}: {error}") from None
    values = series.values
    bars = Bars(series.time, values, values, values, values, 0 * values, 1 + 0 * values)
    found = _describe(Reading(bars), bars, DEFAULT_SPLIT)
    return found.model_copy(update={"segments": {}, "length_warnings": []})


def _describe_basket(reading: BasketReading, split: Split) -> DataDocument:
    basket = reading.basket
    screened = gathered({symbol: screen(bars) for symbol, bars in basket.instruments.items()})
    longest = max(reading.readings.values(), key=lambda each: len(each.bars))
    found = _describe(
        replace(longest, warnings=reading.warnings + screened), basket.calendar, split
    )
    listed = [Listing.of(symbol, bars) for symbol, bars in basket.instruments.items()]
    return found.model_copy(update={"instruments": listed})


def _describe(reading: Reading, calendar: Bars, split: Split) -> DataDocument:
    bars, count = reading.bars, min(_SHOWN_BARS, len(reading.bars))
    spans = segments(calendar, split)
    seconds = calendar[: max(2, len(spans["train"]))].bar_seconds
    yearly = partial(Bars.yearly, usual=calendar.bars_per_year, usual_seconds=seconds)
    described = dated(calendar, spans, yearly)
    why = shortfall(spans, split)
    brief = [f"For a study, it {why}"] if why else brevity_warnings(described["test"])

    def shown_bar(row: int) -> Bar:
        prices = {
            name: float(getattr(bars, name)[row]) for name in Bar.model_fields if name != "time"
        }
        return Bar(time=bars.timestamp(row), **prices)

    return DataDocument(
        bars=len(bars),
        first=bars.timestamp(0),
        last=bars.timestamp(-1),
        first_close=float(bars.close[0]),
        last_close=float(bars.close[-1]),
        bars_per_year=bars.bars_per_year,
        columns=reading.columns,
        spellings=reading.spellings,
        first_bars=[shown_bar(row) for row in range(count)],
        last_bars=[shown_bar(row) for row in range(-count, 0)],
        segments=described,
        warnings=reading.warnings,
        length_warnings=brief,
    )
