"""The one look at the sealed test segment."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from trials.bars.series import Bars, Floats, iso_times
from trials.bars.terms import LOOKBACK
from trials.contract import Examination
from trials.maths.performance import drawdowns, sharpe, wealth
from trials.maths.verdict import judge
from trials.policy.weights import read_policy
from trials.runtime import tune_process
from trials.tasks.base import Policy
from trials.tasks.market.backtest import Backtest, run_backtest, stretches
from trials.tasks.market.environments import market_shape
from trials.tasks.market.ledger import Market

_COST_MULTIPLES = (0, 1, 2, 5)
_CURVE_POINTS = 700


def examine(examination: Examination, stopping: Callable[[], bool] = bool) -> dict[str, Any]:
    """Returns `edge`, the figures under `test`, and `curves` for the report."""
    tune_process()
    task, params = examination.task, examination.params
    bars, start, per_year = Bars.load(task.bars), task.test_start, task.terms.bars_per_year
    market = Market(bars, task.terms, dtype=torch.float64)
    shape = market_shape(market.features.shape[1])
    policies = [
        read_policy(each, params, shape, examination.width) for each in examination.checkpoints
    ]

    def straight_through(policy: Policy, market: Market) -> Backtest:
        length = len(bars) - 1 - start
        return run_backtest(
            policy, market, params, firsts=[start], length=length, stopping=stopping
        )

    def from_flat(values: Floats) -> Floats:
        """The test's first bar passes before any order is placed, and is one of its bars."""
        return np.r_[0.0, values]

    runs = [straight_through(policy, market) for policy in policies]
    policy, run = policies[examination.chosen], runs[examination.chosen]
    net, instrument = from_flat(run.net), from_flat(bars.returns[start + 1 :])
    judgement = judge(
        net=net,
        position=from_flat(run.position),
        instrument=instrument,
        bars_per_year=per_year,
        seed=examination.seed,
    )
    late = None
    if task.terms.features:
        delayed = Market(bars.with_late_features(), task.terms, dtype=torch.float64)
        late = sharpe(from_flat(straight_through(policy, delayed).net), per_year)
    profit = float(run.gross.sum())
    test = {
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
    }
    curves = {}
    spans = {
        "train": (LOOKBACK, task.validation_start),
        "validation": (task.validation_start, start),
    }
    for name, span in spans.items():
        firsts, length = stretches(*span)
        earlier = run_backtest(
            policy, market, params, firsts=firsts, length=length, stopping=stopping
        )
        rows = (np.array(firsts)[:, None] + np.arange(1, length + 1)).ravel()
        curves[name] = _curve(bars, rows, earlier.net)
    curves["test"] = _curve(bars, np.arange(start + 1, len(bars)), run.net)
    return {"edge": judgement.edge, "test": test, "curves": curves}


def _curve(bars: Bars, rows: np.ndarray, net: Floats) -> dict[str, list[Any]]:
    """Thinned for a chart; each point keeps the deepest drawdown since the one before."""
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
