"""Scores a policy on the validation segment, and measures the health of its network."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from trials.bars.terms import LOOKBACK
from trials.contract import MarketTask, Params
from trials.maths.performance import sharpe, skew_and_kurtosis
from trials.tasks.base import Policy
from trials.tasks.market.backtest import run_backtest, stretches
from trials.tasks.market.ledger import Market

_PROBES = 64


@dataclass(frozen=True)
class Validation:
    score: float
    trades: int
    bars: int
    skew: float
    kurtosis: float


def validate(
    policy: Policy, market: Market, task: MarketTask, params: Params, stopping: Callable[[], bool]
) -> Validation:
    firsts, length = stretches(task.validation_start, task.test_start)
    backtest = run_backtest(policy, market, params, firsts=firsts, length=length, stopping=stopping)
    net = backtest.net
    score = sharpe(net, task.terms.bars_per_year)
    return Validation(score, backtest.trades, len(net), *skew_and_kurtosis(net))


def probe_observations(market: Market, task: MarketTask) -> Tensor:
    """Unlike observations from the training segment, for a look at the network's outputs."""
    device = market.features.device
    bars = torch.linspace(LOOKBACK, task.validation_start - 1, _PROBES, device=device).long()
    return market.observe(bars, torch.linspace(-1, 1, _PROBES, device=device))


def input_dependence(values: Tensor) -> float:
    """values: [heads, observations, actions]. 0 where the output ignores the observation."""
    exact = values.double()
    return float(exact.std(1).max() / exact.abs().max().clamp(min=1e-30))
