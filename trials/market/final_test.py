"""Runs the final test, once, on the test segment that the search never saw."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from trials.common.contract import TEST_ROWS
from trials.common.files import replacing
from trials.market.data.artefacts import copies_last_close
from trials.market.data.basket import Basket
from trials.market.data.series import Bars, Floats, iso_times, previous
from trials.market.env.config import LOOKBACK, MarketConfig
from trials.market.env.dimensions import TradingConfig
from trials.market.env.environments import market_shape, with_kept_tilt
from trials.market.env.ledger import Market
from trials.market.env.tables import build_tables, load_tables
from trials.market.evaluation.backtest import joined_books, stretch_bars, walk
from trials.market.evaluation.doubts import PassedTest
from trials.market.evaluation.portfolio import Books, Portfolio, simple_rules
from trials.market.evaluation.rows import rows_of
from trials.market.live.champion import champion_record
from trials.market.problem import MarketProblem
from trials.market.session import forget_market
from trials.maths.performance import drawdowns, sharpe, variance_ratio, wealth
from trials.maths.verdict import judge, paired_error
from trials.rl.environments import Policy
from trials.rl.export.weights import Trained, read_finalists, together
from trials.rl.work import FinalTest

_POINTS = 700
_COST_MULTIPLES = (0, 1, 2, 5)


def curve(time: NDArray[np.int64], **series: Floats) -> dict[str, list[Any]]:
    """Returns each series' equity and drawdown. Each point keeps the deepest since the last."""
    ends = np.unique(np.linspace(0, len(time) - 1, _POINTS).astype(int))
    drawn: dict[str, list[Any]] = {"time": iso_times(time[ends]).tolist()}
    for name, returns in series.items():
        with np.errstate(over="ignore", invalid="ignore"):
            equity = wealth(returns)[ends]
            deepest = np.minimum.reduceat(drawdowns(returns), np.r_[0, ends[:-1] + 1])
        drawn[name] = [float(f"{value:.5g}") for value in np.nan_to_num(equity).clip(max=1e300)]
        drawn[f"{name}_drawdown"] = np.nan_to_num(deepest).round(4).tolist()
    return drawn


def at_volatility(returns: Floats, of: Floats) -> Floats:
    """Scales returns to the deviation of others, so that the higher curve has the higher Sharpe."""
    return returns * (of.std() / returns.std() if of.any() and returns.any() else 1)


def run_test(task: MarketProblem, work: FinalTest, stopping: Callable[[], bool]) -> dict[str, Any]:
    """Tests the policy, and returns the figures under `test` and the report's `curves`."""
    forget_market()
    test = HoldoutTest(task, work, stopping)
    found = test.verdict() | test.figures() | test.parts() | test.reruns()
    if champion := work.inputs.get("champion"):
        with suppress(BadZipFile):  # A damaged copy of another study's policy must not fail ours.
            found["champion"] = champion_record(champion, work.inputs["bars"])
    if work.folder:
        rows = rows_of(test.portfolio, test.books, {}, since=test.starts[0])
        with replacing(work.folder / TEST_ROWS) as temporary:
            rows.to_parquet(temporary, index=False)
    return {"test": found, "curves": test.curves(), "compared": test.compared()}


class HoldoutTest:
    """Trades the test segment window by window. Without refits, it is one window."""

    def __init__(self, task: MarketProblem, work: FinalTest, stopping: Callable[[], bool]) -> None:
        self._task, self._work, self._stopping = task, work, stopping
        self._trading, self._yearly = TradingConfig.model_validate(work.params), task.yearly("test")
        self._history = Basket.load(work.inputs["bars"])
        fitted = [task.refitted(index) for index in range(task.refits - 1)]
        self._config, firsts = zip(*fitted or [(task.config, task.test_start)], strict=True)
        self.starts = [int(self._history.calendar.time[first]) for first in firsts]
        trained = read_finalists(work, market_shape(task.config))
        refits = work.refits or [0] * len(trained)
        self._seeds = [
            [seed for seed, refit in zip(trained, refits, strict=True) if refit == index]
            for index in range(len(firsts))
        ]
        self._policy = self._seeds if task.pools_seeds else [[trained[work.chosen]]]
        self.portfolio = self._portfolio(self._history)
        self.books = self._run(self._policy, self.portfolio)

    def _portfolio(self, history: Basket) -> Portfolio:
        """Gives each window the observations of its own config, with its windows of bars full."""
        first = self._config[0]
        basket = history.since(self.starts[0], first.lead)
        portfolio = Portfolio(basket, first)
        ends = [*self.starts[1:], None]
        for config, start, end in zip(self._config, self.starts, ends, strict=True):
            if config != first:
                _rewrite(portfolio, config, start, end)
        return portfolio

    def _run(self, seeds: Sequence[Sequence[Trained]], portfolio: Portfolio) -> Books:
        policies = [self._acting(each, self._trading) for each in seeds]
        timed = list(zip(self.starts, policies, strict=True))
        return portfolio.run(timed, self._trading, self._stopping)

    def _acting(self, seeds: Sequence[Trained], trading: TradingConfig) -> Policy:
        return with_kept_tilt(together(seeds), self._task.config, trading)

    def _sharpe(self, returns: Floats, dates: slice = slice(None)) -> float:
        return self.books.sharpe(returns, self._yearly, dates)

    @cached_property
    def _rules(self) -> dict[str, Floats]:
        found = simple_rules(self.portfolio, self._history, self.starts[0])
        return {name: books.net for name, books in found.items()}

    @cached_property
    def _held(self) -> Floats:
        """Returns what holding earns: one instrument's own returns, or a basket's equal shares'."""
        if not self._history.alone:
            return self._rules["buy_and_hold"]
        return np.r_[0.0, self._history.calendar.returns[self._task.test_start + 1 :]]

    def _passive(self) -> Floats:
        """Returns what each instrument's mean exposure over all earlier bars would earn.

        Before the test, the exposure is that which the test's first policy would have had.
        """
        path, config, trading = self._work.inputs["search_bars"], self._config[0], self._trading
        searched = Portfolio.stored(path, config)
        policy = self._acting(self._policy[0], trading)
        before = searched.run(
            [(int(self._history.calendar.time[0]), policy)], trading, self._stopping
        )
        return self.portfolio.passive(self.books, searched.exposures(before, trading), trading)

    def _without_features(self, names: Collection[str]) -> Floats:
        means = {each.name: each.mean for each in self._config[0].features if each.name in names}

        def blanked(bars: Bars) -> Bars:
            blank = {name: np.full(len(bars), mean) for name, mean in means.items()}
            return replace(bars, features=bars.features | blank)

        return self._run(self._policy, self._portfolio(self._history.changed(blanked))).net

    def verdict(self) -> dict[str, Any]:
        passive, long = self._passive(), self._rules["scaled_long"]
        judgement = judge(
            net=self.books.net,
            passive=passive,
            long=long,
            bars_per_year=self._yearly,
            seed=self._work.seed,
            overlaps=self.books.overlaps,
        )
        passed = PassedTest(
            self._history,
            self._config[0],
            self.books,
            passive,
            long,
            judgement,
            self._yearly,
            self._without_features,
        )
        tested = self._history.since(self.starts[0]).instruments
        at_close = [copies_last_close(tested[symbol]) for symbol in self.books.runs]
        return {
            "passed": judgement.edge,
            "doubts": passed.doubts() if judgement.edge else [],
            "fills_at_close": any(at_close),
            "score": judgement.net.score,
            "low": judgement.net.low,
            "high": judgement.net.high,
            "timing": judgement.timing.score,
            "timing_low": judgement.timing.low,
            "timing_high": judgement.timing.high,
            "alpha": judgement.alpha.score,
            "alpha_low": judgement.alpha.low,
            "alpha_high": judgement.alpha.high,
            "p_value": judgement.p_value,
        }

    def figures(self) -> dict[str, Any]:
        books, net, calendar = self.books, self.books.net, self._history.calendar
        gross = books.total_of(lambda run: run.gross)
        cost, profit, ratio = gross - net, float(gross.sum()), variance_ratio(net, books.overlaps)
        return {
            "buy_and_hold": self._sharpe(self._held),
            "baselines": {name: self._sharpe(returns) for name, returns in self._rules.items()},
            "start": calendar.timestamp(self._task.test_start),
            "end": calendar.timestamp(-1),
            "bars": len(net),
            "average_position": float(self.portfolio.held(books, lambda p: p)[1:].mean()),
            "largest_exposure": float(self.portfolio.held(books, np.abs).max()),
            "annual_return": float(net.mean() * self._yearly),
            "volatility": float(net.std(ddof=1) * (self._yearly * ratio) ** 0.5),
            "max_drawdown": float(drawdowns(net).min()),
            "turnover": float(books.total_of(lambda run: run.turnover).mean() * self._yearly),
            "trades": books.trades,
            "cost_share": float(cost.sum()) / profit if profit > 0 else None,
            "at_costs": {f"{n}x": self._sharpe(net - (n - 1) * cost) for n in _COST_MULTIPLES},
        }

    def parts(self) -> dict[str, list[dict[str, Any]]]:
        """Scores each window, year and instrument by itself."""
        calendar, net = Bars.at(self.books.time), self.books.net

        def part(first: int, end: int) -> dict[str, Any]:
            return {
                "score": self._sharpe(net, slice(first, end)),
                "start": calendar.timestamp(first),
                "end": calendar.timestamp(end - 1),
                "bars": int(end - first),
                "baselines": {
                    name: self._sharpe(r, slice(first, end)) for name, r in self._rules.items()
                },
            }

        years = calendar.time.astype("datetime64[ns]").astype("datetime64[Y]").astype(int) + 1970
        numbers, firsts = np.unique(years, return_index=True)
        yearly = zip(numbers.tolist(), pairwise([*firsts, len(net)]), strict=True)
        windows = pairwise([*map(calendar.row_at, self.starts), len(net)])
        own = self._config[0].each()
        return {
            "windows": [part(*rows) for rows in windows],
            "years": [{"year": year, **part(*rows)} for year, rows in yearly],
            "instruments": [
                {
                    "symbol": symbol or self._task.symbol,
                    "score": sharpe(run.net, own[symbol].bars_per_year)
                    if symbol
                    else self._sharpe(net),
                    "bars": len(run.net),
                    "annual_return": float(run.net.sum() * self._yearly / len(net)),
                }
                for symbol, run in self.books.runs.items()
            ],
        }

    def reruns(self) -> dict[str, Any]:
        """Repeats the test with each seed alone, with orders a bar late, and with late features."""
        portfolio, tables = self.portfolio, self.portfolio.tables
        alone = [[[seed] for seed in windows] for windows in zip(*self._seeds, strict=False)]
        found: dict[str, Any] = {
            "seeds": [self._sharpe(self._run(seed, portfolio).net) for seed in alone],
            "pooled_seeds": len(alone) if self._task.pools_seeds else None,
            "late_features": None,
        }
        late = tables._replace(features=previous(tables.features))
        late_books = self._run(self._policy, Portfolio(portfolio.basket, portfolio.config, late))
        if self._task.config.features:
            delayed = self._portfolio(self._history.changed(Bars.with_late_features))
            found["late_features"] = self._sharpe(self._run(self._policy, delayed).net)
        return found | {"late_orders": self._sharpe(late_books.net)}

    def compared(self) -> dict[str, Any] | None:
        """Trades the test with each rerun of the winner and of the defaults, never refitted."""
        if not self._work.compared:
            return None
        portfolio, config = self.portfolio, self._task.config
        if self._task.refits:
            portfolio = Portfolio(portfolio.basket, config)
        sides = []
        for side in map(self._work.of, self._work.compared):
            trading = TradingConfig.model_validate(side.params)
            seeds = read_finalists(side, market_shape(config))
            alone = ([(self.starts[0], self._acting([seed], trading))] for seed in seeds)
            sides.append([portfolio.run(each, trading, self._stopping).net for each in alone])
        first, second = (np.stack(side, axis=1) for side in sides)
        seed, overlaps = self._work.seed, self.books.overlaps
        yearly = self._yearly / variance_ratio(first.mean(axis=1), overlaps)
        return {
            "winner": [self._sharpe(net) for net in sides[0]],
            "defaults": [self._sharpe(net) for net in sides[1]],
            "error": paired_error(first=first, second=second, bars_per_year=yearly, seed=seed),
            "where": "in Sharpe on the same test bars"
            + ", without refits" * bool(self._task.refits),
        }

    def curves(self) -> dict[str, Any]:
        time, net = self.books.time, self.books.net
        matched = {name: at_volatility(returns, net) for name, returns in self._rules.items()}
        earlier = {} if self._task.pools_seeds or self._task.config.scaled else self._searched()
        return earlier | {
            "test": curve(time, policy=net, buy_and_hold=self._held),
            "rules": curve(time, policy=net, **matched),
        }

    def _searched(self) -> dict[str, Any]:
        """Draws one instrument's training and validation segments, as a trial would score them."""
        task, bars, curves = self._task, self._history.calendar, {}
        market = Market(load_tables(self._work.inputs["search_bars"], task.config), task.config)
        for name, span in (
            ("train", (LOOKBACK, task.validation_start)),
            ("validation", (task.validation_start, task.test_start)),
        ):
            placed = stretch_bars(*span)
            walked = walk(self._policy[0][0], market, placed, self._stopping)
            net = joined_books(market, self._trading, placed, *walked).net
            rows = placed.T.flatten().numpy() + 1
            curves[name] = curve(
                bars.time[np.r_[rows[0] - 1, rows]],
                policy=np.r_[0.0, net],
                buy_and_hold=np.r_[0.0, bars.returns[rows]],
            )
        return curves


def _rewrite(portfolio: Portfolio, config: MarketConfig, start: int, end: int | None) -> None:
    """Works out the tables of one window again, under that window's config."""
    own = config.each()
    for symbol, span in portfolio.spans(start, end).items():
        if span:
            bars, first = (
                portfolio.basket.instruments[symbol],
                span.start - portfolio.offsets[symbol],
            )
            lead = min(first, config.lead)
            fresh = build_tables(
                bars[first - lead : first + len(span) + 1], own[symbol], np.float64
            )
            stale = portfolio.tables.rows(span.start, span.stop)
            for old, new in zip(stale, fresh.rows(lead, lead + len(span)), strict=True):
                old[:] = new
