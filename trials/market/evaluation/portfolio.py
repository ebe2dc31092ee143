"""Trades every instrument of a basket with one policy, and adds their books up by date.

A study of one instrument is a basket of one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from trials.market.data.basket import Basket
from trials.market.data.series import DAY, Bars, Floats
from trials.market.env import dimensions
from trials.market.env.config import MarketConfig
from trials.market.env.dimensions import TradingConfig
from trials.market.env.ledger import Market
from trials.market.env.orders import FULL_MARKET_ORDER
from trials.market.env.tables import Tables, allocate, build_tables, load_tables, own_sizes
from trials.market.evaluation.backtest import Backtest, Walk, keep_books, walk_spans
from trials.maths.performance import Overlaps, sharpe
from trials.rl.environments import Policy


@dataclass(frozen=True)
class Books:
    time: NDArray[np.int64]
    """Each date from the start on. The first passes before any order is placed."""
    runs: dict[str, Backtest]
    rows: dict[str, slice]
    """The instrument's own bars at whose closes the orders of its run were placed."""
    dates: dict[str, NDArray[np.intp]]
    """As an index of `time`, the date on which each order's result is known."""
    overlaps: Overlaps = None

    def sharpe(self, returns: Floats, yearly: float, dates: slice = slice(None)) -> float:
        """Scores returns, which have an entry for each date, on some of those `dates`."""
        return sharpe(
            returns[dates], yearly, None if self.overlaps is None else self.overlaps[dates]
        )

    def total(self, columns: Mapping[str, Floats]) -> Floats:
        """Adds up the instruments' figures by date."""
        total = np.zeros(len(self.time))
        for symbol, values in columns.items():
            np.add.at(total, self.dates[symbol], values)
        return total

    def total_of(self, column: Callable[[Backtest], Floats]) -> Floats:
        return self.total({symbol: column(run) for symbol, run in self.runs.items()})

    @cached_property
    def net(self) -> Floats:
        return self.total_of(lambda run: run.net)

    @property
    def trades(self) -> int:
        return sum(run.trades for run in self.runs.values())


class Portfolio:
    def __init__(self, basket: Basket, config: MarketConfig, tables: Tables | None = None) -> None:
        self.basket, self.config, self._own_config = basket, config, config.each()
        self.tables = tables or build_tables(basket, config, np.float64)
        self.market = Market(self.tables, config)
        lengths = map(len, basket.instruments.values())
        self.offsets = dict(zip(basket.instruments, accumulate(lengths, initial=0), strict=False))
        """The row of the market at which each instrument's bars begin."""
        self._sizes: dict[float, dict[str, Floats]] = {}

    @classmethod
    def stored(cls, path: Path, config: MarketConfig) -> Self:
        """Opens a study's copy of its bars for backtests, and keeps none of its prices."""
        tables = load_tables(path, config)
        return cls(Basket.load(path).changed(Bars.times_only), config, tables)

    def sizes(self, limit: float) -> dict[str, Floats]:
        """Returns each bar's position at full exposure, in units of the position `limit`."""
        if limit not in self._sizes:
            own = {
                symbol: self.tables.size[first : first + len(self.basket.instruments[symbol])]
                for symbol, first in self.offsets.items()
            }
            self._sizes = {limit: allocate(self.basket, self.config, own, limit)}
        return self._sizes[limit]

    def spans(self, start: int | None = None, end: int | None = None) -> dict[str, range]:
        """Returns the rows, from the time `start` to before `end`, at which orders are placed."""
        spans = {}
        for symbol, bars in self.basket.instruments.items():
            first = max(self.config.lookback, 0 if start is None else bars.row_at(start))
            stop = min(len(bars) - 1, len(bars) if end is None else bars.row_at(end))
            spans[symbol] = range(self.offsets[symbol] + first, self.offsets[symbol] + stop)
        return spans

    def run(
        self,
        policies: Sequence[tuple[int, Policy]],
        trading: TradingConfig,
        stopping: Callable[[], bool] = bool,
    ) -> Books:
        """Backtests from no position. Each policy trades from its time until the next one's."""
        held: dict[str, float] = {}
        parts: dict[str, list[Walk]] = {symbol: [] for symbol in self.offsets}
        ends = [*(start for start, _ in policies[1:]), None]
        for (start, policy), end in zip(policies, ends, strict=True):
            walks = walk_spans(policy, self.market, self.spans(start, end), held, stopping)
            for symbol, walked in walks.items():
                parts[symbol].append(walked)
        joined = {s: Walk(*map(torch.cat, zip(*w, strict=True))) for s, w in parts.items() if w}
        return self.books(joined, trading, policies[0][0])

    def books(
        self,
        walks: Mapping[str, Walk],
        trading: TradingConfig,
        start: int,
        sizes: Mapping[str, Floats] | None = None,
    ) -> Books:
        basket, sizes = self.basket, sizes or self.sizes(trading.position_limit)
        since, overlaps = basket.calendar.row_at(basket.date(start)), basket.overlaps
        time = basket.calendar.time[since:]
        books = Books(time, {}, {}, {}, None if overlaps is None else overlaps[since:])
        for symbol, walked in walks.items():
            first = int(walked.bar[0]) - self.offsets[symbol]
            books.rows[symbol] = rows = slice(first, first + len(walked.bar))
            results = basket.instruments[symbol].time[1:][rows]
            books.dates[symbol] = np.searchsorted(time, results, side="right") - 1
            books.runs[symbol] = keep_books(
                self.market,
                trading,
                walked,
                sizes[symbol][rows],
                delisted=symbol in basket.delisted,
            )
        longs = self.held(books, lambda position: position.clip(min=0))
        for symbol, run in books.runs.items():
            books.runs[symbol] = run.with_carry(
                self._own_config[symbol], longs[books.dates[symbol]]
            )
        return books

    def held(self, books: Books, amount: Callable[[Floats], Floats]) -> Floats:
        """Adds up an amount of each position by date. One whose market is shut is still held."""
        changes = np.zeros(len(books.time) + 1)
        for symbol, run in books.runs.items():
            dates, held = books.dates[symbol], amount(run.position)
            np.add.at(changes, dates, np.diff(held, prepend=0))
            changes[dates[-1] + 1] -= held[-1] * (symbol in self.basket.delisted)
        return changes.cumsum()[:-1]

    def exposures(self, books: Books, trading: TradingConfig) -> dict[str, Floats]:
        """Returns each instrument's positions over its size. They are 0 where it has no size."""
        sizes, found = self.sizes(trading.position_limit), {}
        for symbol, run in books.runs.items():
            size = sizes[symbol][books.rows[symbol]]
            found[symbol] = np.divide(run.position, size, np.zeros(len(size)), where=size > 0)
        return found

    def passive(
        self, books: Books, earlier: Mapping[str, Floats], trading: TradingConfig
    ) -> Floats:
        """Returns what is earned by holding, at each bar, the mean exposure of all earlier ones.

        `earlier` holds the exposures from before these books.
        """
        sizes, earned = self.sizes(trading.position_limit), {}
        for symbol, own in self.exposures(books, trading).items():
            before, rows = earlier.get(symbol, own[:0]), books.rows[symbol]
            sums = before.sum() + np.r_[0, own[:-1]].cumsum()
            usual = sums / np.maximum(len(before) + np.arange(len(own)), 1)
            returns = self.basket.instruments[symbol].returns[1:][rows]
            earned[symbol] = usual * sizes[symbol][rows] * returns
        return books.total(earned)


_UNSIZED = TradingConfig(
    hold_penalty_weight=0,
    max_position_absolute=4,
    transaction_cost_multiplier=1,
    kelly_fraction=1,
    kelly_floor=1,
    kelly_window=2,
    kelly_min_trades=0,
)


def simple_rules(portfolio: Portfolio, history: Basket, start: int) -> dict[str, Books]:
    """Returns each rule's books from `start` on. `history` has the earlier bars as well."""
    # They are yardsticks, which must not move with the policy's band.
    config = portfolio.config.model_copy(update={"no_trade_band": 0.0})
    portfolio = Portfolio(portfolio.basket, config, portfolio.tables)
    instruments = portfolio.basket.instruments
    target = config.volatility_target or dimensions.VOLATILITY_TARGET
    whole = {symbol: np.ones(len(bars)) for symbol, bars in instruments.items()}
    own = {s: own_sizes(instruments[s], each.sized_to(target)) for s, each in config.each().items()}
    trend = {
        symbol: _momentum(history.instruments[symbol], bars).clip(min=config.long_only - 1)
        for symbol, bars in instruments.items()
    }
    equal, scaled = (allocate(portfolio.basket, config, sizes, 1) for sizes in (whole, own))
    rules = {
        "buy_and_hold": (whole, equal),
        "scaled_long": (whole, scaled),
        "momentum": (trend, scaled),
    }
    return {
        name: portfolio.books(_walks(portfolio, targets, start), _UNSIZED, start, sizes)
        for name, (targets, sizes) in rules.items()
    }


def _momentum(history: Bars, bars: Bars) -> Floats:
    """Returns the sign of the return over 12 months, or 0 where the history is shorter."""
    year_ago = np.searchsorted(history.time, bars.time - 365 * DAY, side="right") - 1
    return np.sign(bars.close - history.close[year_ago]) * (year_ago >= 0)


def _walks(portfolio: Portfolio, targets: dict[str, Floats], start: int) -> dict[str, Walk]:
    """Goes to each target of -1, 0 or 1 with a whole market order, once one can fill."""
    market, walks = portfolio.market, {}
    for symbol, span in portfolio.spans(start).items():
        if span:
            bar = torch.arange(span.start, span.stop)
            wanted = targets[symbol][bar.numpy() - portfolio.offsets[symbol]]
            code = torch.from_numpy(18 * (wanted + 1) + FULL_MARKET_ORDER).long()
            filled = np.maximum.accumulate(np.arange(1, len(bar) + 1) * market.can_fill(bar))
            held = np.r_[0, np.r_[0, wanted][filled][:-1]]
            action = torch.searchsorted(market.actions, code)
            walks[symbol] = Walk(bar, action, torch.from_numpy(held).to(market.next_return))
    return walks
