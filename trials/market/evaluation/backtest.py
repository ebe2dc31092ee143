"""Runs a policy over bars and keeps its books."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from trials.common.contract import Stopped
from trials.market.data.series import Floats
from trials.market.env.config import MAX_STRETCHES, STRETCH_BARS, MarketConfig
from trials.market.env.dimensions import TradingConfig
from trials.market.env.ledger import DUST, Market
from trials.market.env.orders import FULL_MARKET_ORDER
from trials.rl.environments import Policy

LEGS_FROM_BARS = 50_000
LEG_BARS = 1_024


def kelly_scales(returns: Floats, traded: NDArray[np.bool_], trading: TradingConfig) -> Floats:
    """Returns the Kelly scale of each order, with one entry more than `returns` has.

    Entry i scales the order placed when `returns[:i]` are known. `returns` and `traded` are those
    of the strategy without sizing.
    """
    floor, window = trading.kelly_floor, trading.kelly_window
    if floor >= 1:
        return np.ones(len(returns) + 1)
    recent = pd.Series(returns).rolling(window, min_periods=2)
    mean, variance = recent.mean().to_numpy(), recent.var().to_numpy()
    trades = pd.Series(traded, dtype=float).rolling(window, min_periods=1).sum().to_numpy()
    counts = (trades >= trading.kelly_min_trades) & (variance > 0)
    kelly = np.divide(mean, variance, np.zeros(len(returns)), where=counts)
    scales = np.clip(trading.kelly_fraction * kelly, floor, 1)
    return np.r_[1.0, np.where(counts, scales, 1.0)]


@dataclass(frozen=True)
class Backtest:
    """Holds a run's record. Entry i is an order placed at one close, and its result by the next."""

    action: NDArray[np.int64]
    slot: NDArray[np.int64]
    exposure: Floats
    """What the agent observes: the position without sizing, in units of the limit."""
    position: Floats
    """The position with sizing, as a multiple of equity."""
    ordered: Floats
    """The part of the change in position that filled apart from any rescaling."""
    resized: Floats
    """The rest of that change, which is traded at the open."""
    gross: Floats
    cost: Floats
    trades: int
    next_scale: float
    carry: Floats | float = 0.0
    """The cost of holding the position: interest on cash, and the fee for a short."""

    @property
    def net(self) -> Floats:
        return self.gross - self.cost - self.carry

    @property
    def turnover(self) -> Floats:
        return np.abs(self.ordered) + np.abs(self.resized)

    def with_carry(self, config: MarketConfig, longs: Floats | None = None) -> "Backtest":
        """Charges for holding. `longs` is the sum of the account's long positions at each entry.

        Whatever they exceed the equity by is borrowed, and each pays its share of the interest.
        """
        if not (config.funding_bps or config.borrow_bps):
            return self
        long, short = self.position.clip(min=0), -self.position.clip(max=0)
        borrowed = long * (1 - 1 / np.maximum(long if longs is None else longs, 1))
        yearly = borrowed * config.funding_bps + short * config.borrow_bps
        return replace(self, carry=yearly / 1e4 / config.bars_per_year)


class Walk(NamedTuple):
    """Holds one instrument's orders: each one's row in the market, and the exposure before it."""

    bar: Tensor
    action: Tensor
    exposure: Tensor


def stretches(start: int, end: int) -> tuple[list[int], int]:
    """Cuts bars [start, end) into equal stretches, and returns their first bars and length.

    The length counts the orders in a stretch.
    """
    orders = end - 1 - start
    count = -(-orders // STRETCH_BARS)
    length = orders // count
    firsts = end - 1 - length * np.arange(count, 0, -1)
    kept = np.linspace(0, count - 1, min(count, MAX_STRETCHES)).round().astype(int)
    return firsts[kept].tolist(), length


def stretch_bars(start: int, end: int) -> Tensor:
    """Returns the bars at which `stretches` place their orders, shaped [orders, stretches]."""
    firsts, length = stretches(start, end)
    return torch.tensor(firsts) + torch.arange(length)[:, None]


@torch.inference_mode()
def walk(
    policy: Policy,
    market: Market,
    bars: Tensor,
    stopping: Callable[[], bool] = bool,
    held: Tensor | float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Runs the policy down the columns of `bars` side by side, and returns actions and exposures.

    The exposures start from `held`, and so have a row more than the actions.
    """
    actions = torch.empty_like(bars)
    exposures = market.next_return.new_zeros((len(bars) + 1, bars.shape[1]))
    exposures[0].add_(held)
    for step, (bar, exposure) in enumerate(zip(bars, exposures, strict=False)):
        if stopping():
            raise Stopped
        actions[step] = action = policy(market.observe(bar, exposure))
        size = market.trade(bar=bar, exposure=exposure, action=action).size
        torch.add(exposure, size, out=exposures[step + 1])
    return actions, exposures


def joined_books(
    market: Market, trading: TradingConfig, bars: Tensor, actions: Tensor, exposures: Tensor
) -> Backtest:
    """Returns one unscaled instrument's backtest, with the columns of a `walk` joined up."""
    walked = Walk(*(each.T.flatten() for each in (bars, actions, exposures[:-1])))
    size = min(1, (market.config.leverage or np.inf) / trading.position_limit)
    return keep_books(market, trading, walked, size).with_carry(market.config)


@torch.inference_mode()
def walk_spans(
    policy: Policy,
    market: Market,
    spans: Mapping[str, range],
    held: dict[str, float],
    stopping: Callable[[], bool] = bool,
) -> dict[str, Walk]:
    """Runs the policy through each instrument's span of rows, and moves its exposure in `held` on.

    A long span is cut into legs that go side by side. Those that began with another exposure than
    the leg before ended on go again, until none does; a policy soon forgets where it began.
    """
    if not (longest := max(map(len, spans.values()), default=0)):
        return {}
    length = longest if longest < LEGS_FROM_BARS else LEG_BARS
    legs = [(symbol, first) for symbol, span in spans.items() for first in span[::length]]
    bars = torch.tensor([first for _, first in legs]) + torch.arange(length)[:, None]
    bars = bars.clamp_(max=len(market.features) - 1)
    begun = market.next_return.new_tensor([held.get(symbol, 0.0) for symbol, _ in legs])
    later = torch.tensor([first != spans[symbol].start for symbol, first in legs]).nonzero()[:, 0]
    actions, exposures = walk(policy, market, bars, stopping, begun)
    while len(stale := later[exposures[0, later] != exposures[-1, later - 1]]):
        again = walk(policy, market, bars[:, stale], stopping, exposures[-1, stale - 1])
        actions[:, stale], exposures[:, stale] = again
    walks = parted(spans, bars, actions, exposures[:-1])
    for symbol, after in parted(spans, bars, actions, exposures[1:]).items():
        held[symbol] = float(after.exposure[-1])
    return walks


def parted(
    spans: Mapping[str, range], bars: Tensor, actions: Tensor, exposures: Tensor
) -> dict[str, Walk]:
    """Joins each instrument's legs, which are the columns, and drops what overran its span."""
    walks, first = {}, 0
    for symbol, span in spans.items():
        legs = slice(first, first := first + len(span[:: len(bars)]))
        if span:
            columns = (bars, actions, exposures)
            walks[symbol] = Walk(*(each[:, legs].T.flatten()[: len(span)] for each in columns))
    return walks


def straight_through(
    policy: Policy, market: Market, trading: TradingConfig, first: int
) -> Backtest:
    """Backtests one unscaled instrument, from no position at bar `first` to the last bar."""
    (walked,) = walk_spans(
        policy, market, {"": range(first, len(market.features) - 1)}, {}
    ).values()
    return keep_books(market, trading, walked)


@torch.inference_mode()
def keep_books(
    market: Market,
    trading: TradingConfig,
    walked: Walk,
    size: Floats | float = 1.0,
    *,
    delisted: bool = False,
) -> Backtest:
    """Accounts for a walk. `size` multiplies the position limit, at each order.

    An instrument that is `delisted` is sold at the last close, and pays what a market order does.
    """
    (bar, action, exposure), limit = walked, trading.position_limit
    order = market.trade(bar=bar, exposure=exposure, action=action)
    gross = market.gross_return(bar=bar, exposure=exposure, trade=order)
    traded = _numbers(order.size.abs()) >= DUST
    own = limit * _numbers((gross - order.cost) * market.size[bar])
    scales = kelly_scales(own, traded, trading)
    style = torch.full_like(action, FULL_MARKET_ORDER)
    # Sizing has to wait out a bar on which nothing trades, like any other order.
    last_filled = np.maximum.accumulate(np.arange(len(bar)) * market.can_fill(bar))
    scale = torch.from_numpy(limit * (scales[:-1] * size)[last_filled]).to(exposure)
    held = exposure * torch.cat([scale[:1], scale[:-1]])
    position = scale * (exposure + order.size)
    # Where all orders are market orders, the agent's and the rescaling go out as one.
    apart = scale * (not market.config.scaled)
    gap = exposure * scale - held + (scale - apart) * order.size
    if band := market.config.no_trade_band:
        owed = _untraded(gap, band * scale)
        earlier = torch.cat([owed.new_zeros(1), owed[:-1]])
        gap, held = (gap + earlier) * (owed == 0), held - earlier
        traded = (traded & (not market.config.scaled)) | (gap != 0).numpy()
        # A position that is left alone stays the same to the last digit.
        moved = ((owed == 0) | (apart * order.size != 0)).numpy()
        position = (position - owed)[np.maximum.accumulate(np.arange(len(bar)) * moved)]
    resize = market.place(bar=bar, gap=gap, style=style)
    sized_gross = market.gross_return(bar=bar, exposure=held, trade=resize) + apart * order.gain
    cost = apart * order.cost + resize.cost
    if delisted:
        cost[-1] += position[-1].abs() * market.taker_rate(int(bar[-1]))
    return Backtest(
        action=market.actions[action].numpy(),
        slot=order.slot.numpy(),
        exposure=_numbers(exposure + order.size),
        position=_numbers(position),
        ordered=_numbers(apart * order.size),
        resized=_numbers(resize.size),
        gross=_numbers(sized_gross),
        cost=_numbers(cost),
        trades=int(traded.sum()),
        next_scale=float(scales[-1]),
    )


def _untraded(changes: Tensor, bands: Tensor) -> Tensor:
    """Adds up the changes of position, until they reach the band and are traded in one order."""
    owed, found = 0.0, []
    for change, band in zip(changes.tolist(), bands.tolist(), strict=True):
        owed += change
        found.append(owed := owed if abs(owed) < band else 0.0)
    return changes.new_tensor(found)


def _numbers(tensor: Tensor) -> Floats:
    return tensor.double().numpy()
