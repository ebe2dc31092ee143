"""Works out the orders that a policy would place at the last closes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from trials.market.data.basket import Basket
from trials.market.env import orders
from trials.market.env.config import MarketConfig
from trials.market.env.dimensions import TradingConfig
from trials.market.evaluation.backtest import walk_spans
from trials.market.evaluation.portfolio import Books, Portfolio
from trials.rl.environments import Policy


@dataclass(frozen=True)
class Order:
    """Describes what the policy would do at the last bar's close. Sizes are multiples of equity."""

    time: str
    action: int
    side: str
    """`buy` or `sell`, or `hold` where the position is at its target."""
    size: float
    order_type: str
    """`market`, `limit` or `ioc` (immediate or cancel)."""
    urgency: str
    price: float | None
    position: float
    target: float
    warnings: tuple[str, ...] = ()
    """Why the order may not be the one to place, such as too short a history."""
    symbol: str | None = None
    units: float | None = None
    """Given an account, it is the order's `size` in whole lots, which may be none."""
    target_units: float | None = None
    """The signed position, in whole lots, that is held once the order has filled."""

    @property
    def filled(self) -> float:
        """Returns the position that is held once the order has filled."""
        return self.position + (self.size if self.side == "buy" else -self.size)


def live_orders(
    policy: Policy,
    basket: Basket,
    config: MarketConfig,
    trading: TradingConfig,
    start: int,
    positions: Mapping[str, float] | None,
) -> list[Order]:
    """Works from each instrument's latest bars alone, so that no earlier bar can change an order.

    Without `positions`, the policy holds what it would after starting flat on those bars, or at
    the time `start` if that is later.
    """
    history = config.history_bars + trading.sizing_bars
    portfolio = Portfolio(basket.changed(lambda bars: bars[-history:]), config)
    spans = portfolio.spans(start)
    for symbol, bars in portfolio.basket.instruments.items():
        if len(bars) == history:
            span, settled = spans[symbol], portfolio.offsets[symbol] + config.lead
            spans[symbol] = range(max(span.start, settled), span.stop)
    books = portfolio.books(walk_spans(policy, portfolio.market, spans, {}), trading, start)
    return closing_orders(policy, portfolio, books, trading, positions)


@torch.inference_mode()
def closing_orders(
    policy: Policy,
    portfolio: Portfolio,
    books: Books,
    trading: TradingConfig,
    positions: Mapping[str, float] | None = None,
) -> list[Order]:
    """Returns the orders that follow `books`. An instrument that `positions` omits is flat."""
    basket, sizes, placed = portfolio.basket, portfolio.sizes(trading.position_limit), []
    for symbol, config in portfolio.config.each().items():
        bars, run = basket.instruments.get(symbol), books.runs.get(symbol)
        if bars is None or len(bars) <= config.lookback or symbol in basket.delisted:
            continue
        limit = trading.position_limit * (run.next_scale if run else 1)
        last, full = (limit * float(size) for size in sizes[symbol][-2:])
        position, exposure = (run.position[-1], run.exposure[-1]) if run else (0.0, 0.0)
        if positions is not None:
            position = positions.get(symbol, 0.0)
            # A position may trail the policy's own exposure by as much as the band.
            held, slack = position / (last or full or 1), config.no_trade_band * config.scaled
            exposure = np.clip(exposure, held - slack, held + slack)
            exposure = np.clip(exposure, config.long_only - 1, 1) if full else 0.0
        row = torch.tensor([portfolio.offsets[symbol] + len(bars) - 1])
        seen = portfolio.market.observe(row, torch.tensor([float(exposure)]))
        action = config.actions[int(policy(seen))]
        target, order_type, urgency = orders.decode(action)
        share = orders.SHARES[action % orders.STYLES]
        if config.scaled:  # The step toward the target and the rescaling make one order.
            target, share = exposure + share * (target - exposure), 1
        target *= full
        if abs(target - position) * share < config.no_trade_band * full:
            target = position
        gap = float(target - position)
        side, price = 1 if gap > 0 else -1, None
        if order_type != "market":
            quotes = orders.Quotes(bars, config)
            prices = quotes.order_prices(order_type=order_type, urgency=urgency, side=side)
            price = float(f"{prices[-1] / bars.adjustment[-1]:.10g}")
        placed.append(
            Order(
                time=bars.timestamp(-1),
                action=action,
                side="hold" if abs(gap) * share < 1e-6 else "buy" if side > 0 else "sell",
                size=abs(gap) * share,
                order_type=order_type,
                urgency=orders.URGENCIES[urgency],
                price=price,
                position=float(position),
                target=float(target),
                symbol=symbol or None,
            )
        )
    return placed
