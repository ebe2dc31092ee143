"""Runs the final test, once, on the test segment that the search never saw."""

from collections.abc import Callable
from typing import Any

import numpy as np

from trials.bars.artefacts import copies_last_close
from trials.bars.series import Bars, Floats, iso_times
from trials.bars.windows import previous
from trials.environments import Policy
from trials.maths.performance import drawdowns, sharpe, wealth
from trials.maths.verdict import judge
from trials.policy.weights import read_finalists
from trials.tasks.market.backtest import (
    Backtest,
    joined_books,
    straight_through,
    stretch_bars,
    walk,
)
from trials.tasks.market.dimensions import TradingConfig
from trials.tasks.market.doubts import PassedTest
from trials.tasks.market.environments import market_shape
from trials.tasks.market.features import observation_size
from trials.tasks.market.kind import MarketTask
from trials.tasks.market.ledger import Market
from trials.tasks.market.tables import build_tables, load_tables
from trials.tasks.market.terms import LEAD, LOOKBACK
from trials.tasks.work import FinalTest

_COST_MULTIPLES = (0, 1, 2, 5)
_CURVE_POINTS = 700


def run_test(task: MarketTask, work: FinalTest, stopping: Callable[[], bool]) -> dict[str, Any]:
    """Tests the policies, and returns the figures under `test` and the report's `curves`."""
    config = TradingConfig.model_validate(work.params)
    bars = Bars.load(work.inputs["bars"])
    start, per_year = task.test_start, task.yearly("test")
    policies = read_finalists(work, market_shape(observation_size(task.terms)))
    # With enough before the test for every window to be full, as it is for `hpo predict`.
    lead = min(start, LEAD)

    def market_of(bars: Bars, *, late: bool = False) -> Market:
        """With `late`, the policy sees each bar only at the next one's close."""
        tables = build_tables(bars[start - lead :], task.terms, np.float64)
        seen = previous(tables.features) if late else tables.features
        return Market(tables._replace(features=seen), task.terms)

    def straight(policy: Policy, market: Market) -> Backtest:
        return straight_through(policy, market, config, lead, stopping)

    def from_flat(values: Floats) -> Floats:
        """Prepends a 0 for the test's first bar, which passes before any order is placed."""
        return np.r_[0.0, values]

    market = market_of(bars)
    runs = [straight(policy, market) for policy in policies]
    policy, run = policies[work.chosen], runs[work.chosen]
    net, instrument = from_flat(run.net), from_flat(bars.returns[start + 1 :])
    judgement = judge(
        net=net,
        position=from_flat(run.position),
        instrument=instrument,
        bars_per_year=per_year,
        seed=work.seed,
    )

    def rerun(altered: Bars, *, late: bool = False) -> Backtest:
        return straight(policy, market_of(altered, late=late))

    late = None
    if task.terms.features:
        late = sharpe(from_flat(rerun(bars.with_late_features()).net), per_year)
    passed = PassedTest(bars, task.terms, run, judgement, per_year, rerun)
    profit = float(run.gross.sum())
    test = {
        "passed": judgement.edge,
        "doubts": passed.doubts() if judgement.edge else [],
        "fills_at_close": copies_last_close(bars[start:]),
        "score": judgement.net.score,
        "low": judgement.net.low,
        "high": judgement.net.high,
        "seeds": [sharpe(from_flat(each.net), per_year) for each in runs],
        "buy_and_hold": sharpe(instrument, per_year),
        "start": bars.timestamp(start),
        "end": bars.timestamp(-1),
        "bars": len(net),
        "timing": judgement.timing.score,
        "timing_low": judgement.timing.low,
        "timing_high": judgement.timing.high,
        "p_value": max(judgement.net.p_value, judgement.timing.p_value),
        "average_position": float(run.position.mean()),
        "annual_return": float(net.mean() * per_year),
        "max_drawdown": float(drawdowns(net).min()),
        "turnover": float((np.abs(run.ordered) + np.abs(run.resized)).sum() * per_year / len(net)),
        "trades": run.trades,
        "cost_share": float(run.cost.sum()) / profit if profit > 0 else None,
        "at_costs": {
            f"{times}x": sharpe(from_flat(run.gross - times * run.cost), per_year)
            for times in _COST_MULTIPLES
        },
        "late_features": late,
        "late_orders": sharpe(from_flat(rerun(bars, late=True).net), per_year),
    }
    curves = {}
    spans = {
        "train": (LOOKBACK, task.validation_start),
        "validation": (task.validation_start, start),
    }
    searched = Market(load_tables(work.inputs["search_bars"], task.terms), task.terms)
    for name, span in spans.items():
        placed = stretch_bars(*span)
        earlier = joined_books(searched, config, placed, *walk(policy, searched, placed, stopping))
        curves[name] = _curve(bars, placed.T.flatten().numpy() + 1, earlier.net)
    curves["test"] = _curve(bars, np.arange(start + 1, len(bars)), run.net)
    return {"test": test, "curves": curves}


def _curve(bars: Bars, rows: np.ndarray, net: Floats) -> dict[str, list[Any]]:
    """Returns equity and drawdown curves, thinned for a chart.

    Each point keeps the deepest drawdown since the one before.
    """
    rows = np.r_[rows[0] - 1, rows]
    ends = np.unique(np.linspace(0, len(rows) - 1, _CURVE_POINTS).astype(int))
    curve: dict[str, list[Any]] = {"time": iso_times(bars.time[rows[ends]]).tolist()}
    for name, returns in (("policy", net), ("buy_and_hold", bars.returns[rows[1:]])):
        returns = np.r_[0.0, returns]
        with np.errstate(over="ignore", invalid="ignore"):
            equity = wealth(returns)[ends]
            deepest = np.minimum.reduceat(drawdowns(returns), np.r_[0, ends[:-1] + 1])
        curve[name] = [float(f"{value:.5g}") for value in np.nan_to_num(equity).clip(max=1e300)]
        curve[f"{name}_drawdown"] = np.nan_to_num(deepest).round(4).tolist()
    return curve
