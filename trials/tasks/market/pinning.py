"""Reads a study's bars, splits them and fits their terms."""

from functools import partial

import numpy as np
import pandas as pd

from trials.bars.basket import ALONE, Basket
from trials.bars.basket_reader import LEAST_BARS, gathered
from trials.bars.builtin import SYNTHETIC
from trials.bars.screening import screen
from trials.bars.segments import (
    DataSummary,
    Listing,
    SegmentName,
    SplitDates,
    brevity_warnings,
    dated,
    segments,
    shortfall,
)
from trials.bars.series import DAY, Bars
from trials.errors import InputError, shown
from trials.maths.performance import detectable_sharpe
from trials.tasks.kind import Pinned, Task
from trials.tasks.market import defaults
from trials.tasks.market.costs import COSTS, Costs
from trials.tasks.market.kind import MarketTask, Refit
from trials.tasks.market.sources import MarketData, read_market
from trials.tasks.market.spec import MarketSpec, hints_of, period
from trials.tasks.market.terms import (
    LEAD,
    LOOKBACK,
    YEAR_OF_DAYS,
    Instrument,
    MarketTerms,
    Scaling,
    feature_scales,
    fit_terms,
)
from trials.tasks.origin import Origin

_MOST_WINDOWS, _LEAST_WINDOW = 120, 20
_LEAST_ORDERS = 40
_ACCOUNT = {"long_only", "leverage", "funding_bps", "borrow_bps"}


def pin_market(task: MarketSpec, origin: Origin) -> Pinned:
    data = read_market(task, origin)
    basket, calendar = data.basket, data.basket.calendar
    spans = segments(calendar, task.split)
    validation_start, test_start = spans["validation"].start, spans["test"].start
    if why := shortfall(spans, task.split):
        raise InputError(f"{data.label} {why}")
    name = task.symbol or data.first.name
    costs = Costs(task, [name] if basket.alone else list(basket.instruments))
    terms = _fit(task, data, costs, validation_start)
    if why := shortfall(spans, task.split, terms.lookback - LOOKBACK):
        raise InputError(f"{data.label} {why}")
    rows = _orders(basket, terms, spans)
    windows = tuple(
        Refit(end=end, scaling=Scaling(**dict(_fit(task, data, costs, end))))
        for end in _refit_ends(task, calendar, test_start)
    )
    charge = task.risk_charge
    if terms.scaled and "risk_charge" not in task.model_fields_set:
        charge = round(defaults.SCALED_RISK_CHARGE * defaults.faintness(rows), 2)
    source, searched = data.first.content, basket.first_dates(test_start)
    described = dated(calendar, spans, terms.yearly)
    # A synthetic market opens where it closed, by design.
    found = [] if task.dataset in SYNTHETIC else data.warnings + _screened(basket, terms)
    yearly = terms.yearly(calendar[test_start:])
    summary = DataSummary(
        segments=described,
        bars_per_year=yearly,
        **_quoted_costs(searched, terms),
        detectable_sharpe=detectable_sharpe(bars=len(spans["test"]), bars_per_year=yearly),
        warnings=found + costs.warnings + brevity_warnings(described["test"]),
        instruments=[Listing.of(s, bars) for s, bars in basket.instruments.items() if s != ALONE],
        features=data.features,
        refits=[calendar.timestamp(each.end) for each in windows[:-1]],
        history_bars=terms.history_bars,
    )
    pinned = MarketTask(
        content_hash=basket.content_hash(),
        source=str(source) if task.data else None,
        terms=terms,
        validation_start=validation_start,
        test_start=test_start,
        summary=summary,
        reading=hints_of(task),
        min_trades=task.min_trades,
        risk_charge=charge,
        symbol=name if basket.alone else "",
        joined=tuple(
            each.model_copy(
                update={"name": each.title, "file": each.file and str(origin.data_path(each.file))}
            )
            for each in task.joined
        ),
        training_rows=rows,
        windows=windows,
    )
    settled = {
        "risk_charge": charge,
        **terms.model_dump(include={"volatility_target", "no_trade_band"}),
    }
    writers = {"search_bars": searched.save, "bars": basket.save}
    return Pinned(pinned, writers, settled, partial(_continues, basket))


def _continues(basket: Basket, earlier: Task) -> bool:
    if earlier.summary is None:
        return False
    counts = {each.symbol: each.bars for each in earlier.summary.listings}
    end = pd.Timestamp(earlier.summary.segments["test"].end).value
    joined = (bars for symbol, bars in basket.instruments.items() if symbol not in counts)
    # One that was then too short to be in the basket has only gained bars as well.
    if counts.keys() - basket.instruments.keys() or any(
        b.row_at(end) >= LEAST_BARS for b in joined
    ):
        return False
    then = Basket({symbol: basket.instruments[symbol][:count] for symbol, count in counts.items()})
    return then.content_hash() == earlier.content_hash


def _fit(task: MarketSpec, data: MarketData, costs: Costs, end: int) -> MarketTerms:
    """Fits the terms to the first `end` dates."""
    basket, calendar = data.basket, data.basket.calendar
    if basket.alone:
        (own,) = costs.of.values()
        terms = fit_terms(
            calendar,
            validation_start=end,
            bars_per_year=task.bars_per_year,
            adjusted=task.adjusted,
            **own,  # type: ignore[arg-type]
        )
        if not 0 < terms.return_deviation < 1e6:
            raise InputError(
                f"{data.label}: returns in the training segment have a deviation of "
                f"{terms.return_deviation:g}. Give it a column of prices that move."
            )
    else:
        training = basket.first_dates(end)
        terms = MarketTerms(
            **dict.fromkeys([*COSTS, "return_deviation"], 0.0),
            bars_per_year=task.bars_per_year or calendar.bars_per_year,
            bar_seconds=float(np.median([b.bar_seconds for b in basket.instruments.values()])),
            adjusted=task.adjusted,
            counts_bars=task.bars_per_year is None,
            features=feature_scales(training.instruments.values()),
            instruments=tuple(
                Instrument(
                    symbol=symbol,
                    **{key: cost or 0.0 for key, cost in costs.of[symbol].items()},
                    follows_tick=costs.of[symbol]["tick_size"] is None,
                    bars_per_year=task.bars_per_year or _own_yearly(bars, calendar[:end]),
                )
                for symbol, bars in basket.instruments.items()
            ),
        )
    terms = terms.model_copy(update=task.model_dump(include=_ACCOUNT))
    target = task.volatility_target or (None if basket.alone else defaults.VOLATILITY_TARGET)
    usual = defaults.NO_TRADE_BAND if target else 0.0
    band = usual if task.no_trade_band is None else task.no_trade_band
    terms = terms.model_copy(update={"no_trade_band": band})
    return terms.sized_to(target) if target else terms


def _own_yearly(bars: Bars, training: Bars) -> float:
    """Counts an instrument's bars a year over the `training` dates, or else its own first year.

    Long gaps are left out.
    """
    trained = bars.row_at(int(training.time[-1]))
    waits = np.diff(bars.time[: max(trained, YEAR_OF_DAYS + 1)])
    usual = waits[waits <= max(14 * DAY, 3 * np.median(waits))]
    early = Bars.at(np.r_[0, usual.cumsum()])
    return early.yearly(usual=training.bars_per_year, usual_seconds=training.bar_seconds)


def _orders(basket: Basket, terms: MarketTerms, spans: dict[SegmentName, range]) -> int:
    """Counts the bars that training can trade, and refuses a segment that has almost none."""
    counts, time = {}, basket.calendar.time
    for name, dates in spans.items():
        part = basket.first_dates(dates.stop)
        counts[name] = sum(
            max(0, len(bars) - 1 - max(terms.lookback, bars.row_at(time[dates.start])))
            for bars in part.instruments.values()
        )
        if counts[name] < _LEAST_ORDERS:
            raise InputError(
                f"task.split leaves {counts[name]} bars to trade in the {name} segment, since an "
                f"instrument waits out its first {terms.lookback}. Make that segment longer."
            )
    return counts["train"]


def _refit_ends(task: MarketSpec, calendar: Bars, test_start: int) -> list[int]:
    """Returns the first date of each window of the test, and then the end of the calendar."""
    if task.refit is None:
        return []
    count, unit = period(task.refit)
    dates = task.split if isinstance(task.split, SplitDates) else None
    first = pd.Timestamp(dates.time("test") if dates else calendar.time[test_start])
    ends = [test_start]
    for window in range(1, 100 * _MOST_WINDOWS):
        try:
            start = (first + pd.DateOffset(**{unit: count * window})).as_unit("ns").value
        except (OverflowError, ValueError):
            start = int(calendar.time[-1])
        end = calendar.row_at(start)
        # A stub at the end is too short to score, and joins the window before it.
        if len(calendar) - end < max(3, min(_LEAST_WINDOW, (end - ends[-1]) / 2)):
            return [*ends, len(calendar)]
        ends += [end] * (end > ends[-1])
        if len(ends) > _MOST_WINDOWS:
            break
    raise InputError(
        f"task.refit is {shown(task.refit)}, which cuts the test into more than {_MOST_WINDOWS} "
        "windows, each with its own training. Make it longer."
    )


def _screened(basket: Basket, terms: MarketTerms) -> list[str]:
    own = terms.each()
    return gathered(
        {
            symbol: screen(bars, own[symbol].spread_bps, _given_tick(own[symbol]))
            for symbol, bars in basket.instruments.items()
        }
    )


def _given_tick(terms: MarketTerms) -> float | None:
    return None if terms.follows_tick else terms.tick_size


def _quoted_costs(searched: Basket, terms: MarketTerms) -> dict[str, float]:
    """Quotes the costs at the last close before the test, for a basket's middling instrument."""
    quotes = []
    for symbol, own in terms.each().items():
        if len(before := searched.instruments[symbol][-1 - LEAD :]) > 1:
            price, tick = float(before.close[-1]), float(f"{own.ticks(before)[-1]:.6g}")
            fee, spread = price * own.fee_bps / 1e4, max(price * own.spread_bps / 1e4, tick)
            quotes.append({"price": price, "fee": fee, "spread": spread, "tick_size": tick})
    quotes.sort(key=lambda each: (each["fee"] + each["spread"] / 2) / each["price"])
    return quotes[len(quotes) // 2]
