"""Reads a study's bars, splits them and fits their config."""

import re
from functools import partial

import numpy as np
import pandas as pd

from trials.common.errors import InputError, shown, suggestion
from trials.common.origin import Origin
from trials.common.task import Snapshot, Task
from trials.market.data.basket import ALONE, Basket
from trials.market.data.screening import screen
from trials.market.data.segments import (
    DataSummary,
    Listing,
    SegmentName,
    SplitDates,
    brevity_warnings,
    dated,
    segments,
    shortfall,
)
from trials.market.data.series import DAY, Bars
from trials.market.data.symbols import symbol_key, ticker_of
from trials.market.env import dimensions
from trials.market.env.config import (
    LEAD,
    LOOKBACK,
    YEAR_OF_DAYS,
    Instrument,
    MarketConfig,
    Scaling,
    feature_scales,
    fit_config,
)
from trials.market.io.basket_reader import LEAST_BARS, gathered, listing
from trials.market.io.builtin import SYNTHETIC
from trials.market.io.hints import QUOTE_SYMBOLS
from trials.market.problem import MarketProblem, Refit
from trials.market.sources import MarketData, read_market, with_dataset_settings
from trials.market.spec import MarketSpec, hints_of, period
from trials.maths.performance import detectable_sharpe

COSTS = ("fee_bps", "spread_bps", "tick_size")
_DEFAULT = "default"
_MOST_WINDOWS, _LEAST_WINDOW = 120, 20
_LEAST_ORDERS = 40


def _spelt(symbol: str) -> str:
    """Folds what a symbol may lose on its way: case, leading zeros and, in an upload, its marks."""
    return re.sub(r"[\W_]+", "_", symbol_key(symbol)).strip("_")


class Costs:
    """Looks up each instrument's costs, where the study file gives them by symbol."""

    def __init__(self, task: MarketSpec, symbols: list[str]) -> None:
        self.warnings: list[str] = []
        self.of: dict[str, dict[str, float | None]] = {symbol: {} for symbol in symbols}
        tickers = [*dict.fromkeys(map(ticker_of, symbols))]
        for key in COSTS:
            given = getattr(task, key)
            found = self._look_up(key, given, tickers) if isinstance(given, dict) else {}
            for symbol, own in self.of.items():
                own[key] = found.get(ticker_of(symbol)) if isinstance(given, dict) else given

    def _look_up(self, key: str, given: dict[str, float], symbols: list[str]) -> dict[str, float]:
        # A name that is one instrument's own says nothing of another, spelt in another case.
        folded = {_spelt(name): cost for name, cost in given.items() if name not in symbols}
        usual, known = folded.get(_spelt(_DEFAULT)), set(map(_spelt, symbols))
        if switches := given.keys() & {"True", "False"}:
            raise InputError(f"task.{key} names {switches.pop()}. {QUOTE_SYMBOLS}.")
        lacking = [
            symbol for symbol in symbols if symbol not in given and _spelt(symbol) not in folded
        ]
        strays = [name for name in given if _spelt(name) not in {*known, _spelt(_DEFAULT)}]
        if lacking and usual is None and key != "tick_size":  # A tick can be measured.
            hint = f" {suggestion(lacking[0][:100], strays[:600])}" if strays else ""
            raise InputError(
                f"task.{key} has no cost for {listing(lacking)}. Add each, or add "
                f"`{_DEFAULT}: NUMBER` for all that it does not name.{hint}"
            )
        if lacking and strays:
            self.warnings.append(
                f"task.{key} names {listing(strays)}, which the bars do not hold, and not "
                f"{listing(lacking)}. Check the spelling."
            )
        costs = {symbol: given.get(symbol, folded.get(_spelt(symbol), usual)) for symbol in symbols}
        return {symbol: cost for symbol, cost in costs.items() if cost is not None}


_ACCOUNT = {"long_only", "leverage", "funding_bps", "borrow_bps"}


def take_snapshot(task: MarketSpec, origin: Origin) -> Snapshot:
    task = with_dataset_settings(task, origin)
    data = read_market(task, origin)
    basket, calendar = data.basket, data.basket.calendar
    spans = segments(calendar, task.split)
    validation_start, test_start = spans["validation"].start, spans["test"].start
    if why := shortfall(spans, task.split):
        raise InputError(f"{data.label} {why}")
    name = task.symbol or data.first.name
    costs = Costs(task, [name] if basket.alone else list(basket.instruments))
    config = _fit(task, data, costs, validation_start)
    if why := shortfall(spans, task.split, config.lookback - LOOKBACK):
        raise InputError(f"{data.label} {why}")
    rows = _orders(basket, config, spans)
    windows = tuple(
        Refit(end=end, scaling=Scaling(**dict(_fit(task, data, costs, end))))
        for end in _refit_ends(task, calendar, test_start)
    )
    charge = task.risk_charge
    if config.scaled and "risk_charge" not in task.model_fields_set:
        charge = round(dimensions.SCALED_RISK_CHARGE * dimensions.faintness(rows), 2)
    source, searched = data.first.content, basket.first_dates(test_start)
    described = dated(calendar, spans, config.yearly)
    # A synthetic market opens where it closed, by design.
    found = [] if task.dataset in SYNTHETIC else data.warnings + _screened(basket, config)
    yearly = config.yearly(calendar[test_start:])
    summary = DataSummary(
        segments=described,
        bars_per_year=yearly,
        **_quoted_costs(searched, config),
        detectable_sharpe=detectable_sharpe(bars=len(spans["test"]), bars_per_year=yearly),
        warnings=found + costs.warnings + brevity_warnings(described["test"]),
        instruments=[Listing.of(s, bars) for s, bars in basket.instruments.items() if s != ALONE],
        features=data.features,
        refits=[calendar.timestamp(each.end) for each in windows[:-1]],
        history_bars=config.history_bars,
    )
    snapshot = MarketProblem(
        content_hash=basket.content_hash(),
        source=str(source) if task.data else None,
        config=config,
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
        **dict(hints_of(task)),
        "symbols": task.symbols,
        "features": task.features,
        "risk_charge": charge,
        **config.model_dump(include={"volatility_target", "no_trade_band"}),
    }
    writers = {"search_bars": searched.save, "bars": basket.save}
    return Snapshot(snapshot, writers, settled, partial(_continues, basket))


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


def _fit(task: MarketSpec, data: MarketData, costs: Costs, end: int) -> MarketConfig:
    """Fits the config to the first `end` dates."""
    basket, calendar = data.basket, data.basket.calendar
    if basket.alone:
        (own,) = costs.of.values()
        config = fit_config(
            calendar,
            validation_start=end,
            bars_per_year=task.bars_per_year,
            adjusted=task.adjusted,
            **own,  # type: ignore[arg-type]
        )
        if not 0 < config.return_deviation < 1e6:
            raise InputError(
                f"{data.label}: returns in the training segment have a deviation of "
                f"{config.return_deviation:g}. Give it a column of prices that move."
            )
    else:
        training = basket.first_dates(end)
        config = MarketConfig(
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
    config = config.model_copy(update=task.model_dump(include=_ACCOUNT))
    target = task.volatility_target or (None if basket.alone else dimensions.VOLATILITY_TARGET)
    usual = dimensions.NO_TRADE_BAND if target else 0.0
    band = usual if task.no_trade_band is None else task.no_trade_band
    config = config.model_copy(update={"no_trade_band": band})
    return config.sized_to(target) if target else config


def _own_yearly(bars: Bars, training: Bars) -> float:
    """Counts an instrument's bars a year over the `training` dates, or else its own first year.

    Long gaps are left out.
    """
    trained = bars.row_at(int(training.time[-1]))
    waits = np.diff(bars.time[: max(trained, YEAR_OF_DAYS + 1)])
    usual = waits[waits <= max(14 * DAY, 3 * np.median(waits))]
    early = Bars.at(np.r_[0, usual.cumsum()])
    return early.yearly(usual=training.bars_per_year, usual_seconds=training.bar_seconds)


def _orders(basket: Basket, config: MarketConfig, spans: dict[SegmentName, range]) -> int:
    """Counts the bars that training can trade, and refuses a segment that has almost none."""
    counts, time = {}, basket.calendar.time
    for name, dates in spans.items():
        part = basket.first_dates(dates.stop)
        counts[name] = sum(
            max(0, len(bars) - 1 - max(config.lookback, bars.row_at(time[dates.start])))
            for bars in part.instruments.values()
        )
        if counts[name] < _LEAST_ORDERS:
            raise InputError(
                f"task.split leaves {counts[name]} bars to trade in the {name} segment, since an "
                f"instrument waits out its first {config.lookback}. Make that segment longer."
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


def _screened(basket: Basket, config: MarketConfig) -> list[str]:
    own = config.each()
    return gathered(
        {
            symbol: screen(bars, own[symbol].spread_bps, _given_tick(own[symbol]))
            for symbol, bars in basket.instruments.items()
        }
    )


def _given_tick(config: MarketConfig) -> float | None:
    return None if config.follows_tick else config.tick_size


def _quoted_costs(searched: Basket, config: MarketConfig) -> dict[str, float]:
    """Quotes the costs at the last close before the test, for a basket's middling instrument."""
    quotes = []
    for symbol, own in config.each().items():
        if len(before := searched.instruments[symbol][-1 - LEAD :]) > 1:
            price, tick = float(before.close[-1]), float(f"{own.ticks(before)[-1]:.6g}")
            fee, spread = price * own.fee_bps / 1e4, max(price * own.spread_bps / 1e4, tick)
            quotes.append({"price": price, "fee": fee, "spread": spread, "tick_size": tick})
    quotes.sort(key=lambda each: (each["fee"] + each["spread"] / 2) / each["price"])
    return quotes[len(quotes) // 2]
