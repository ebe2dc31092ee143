"""Trades three simple rules on a policy's own bars and costs, for its test to be read against."""

import numpy as np
import torch

from trials.market.data.basket import Basket
from trials.market.data.series import DAY, Bars, Floats
from trials.market.env import dimensions
from trials.market.env.allocation import allocate, own_sizes
from trials.market.env.dimensions import TradingConfig
from trials.market.env.orders import FULL_MARKET_ORDER
from trials.market.evaluation.backtest import Walk
from trials.market.evaluation.portfolio import Books, Portfolio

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
