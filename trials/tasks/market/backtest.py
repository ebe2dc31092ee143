"""Runs a policy over bars and keeps its books."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trials.bars.series import Floats
from trials.contract import Stopped
from trials.environments import Policy
from trials.tasks.market.dimensions import TradingConfig
from trials.tasks.market.ledger import DUST, Market
from trials.tasks.market.orders import FULL_MARKET_ORDER
from trials.tasks.market.sizing import kelly_scales

STRETCH_BARS = 128
MAX_STRETCHES = 512
LEGS_FROM_BARS = 50_000
LEG_BARS = 1_024


@dataclass(frozen=True)
class Backtest:
    """Holds a run's record. Entry i is an order placed at one close, and its result by the next."""

    action: NDArray[np.int64]
    slot: NDArray[np.int64]
    exposure: Floats
    """It is what the agent observes: the position without sizing, in units of the limit."""
    position: Floats
    """It is the position with sizing, as a multiple of equity."""
    ordered: Floats
    """It is the part of the change in position that the agent's order filled."""
    resized: Floats
    """It is the part of the change in position that sizing traded, at the open."""
    gross: Floats
    cost: Floats
    trades: int
    next_scale: float

    @property
    def net(self) -> Floats:
        return self.gross - self.cost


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
    market: Market, config: TradingConfig, bars: Tensor, actions: Tensor, exposures: Tensor
) -> Backtest:
    """Returns the backtest of a `walk`, with its columns joined one after another."""
    return _keep_books(market, config, *(t.T.flatten() for t in (bars, actions, exposures[:-1])))


@torch.inference_mode()
def straight_through(
    policy: Policy,
    market: Market,
    config: TradingConfig,
    first: int,
    stopping: Callable[[], bool] = bool,
) -> Backtest:
    """Backtests the policy from no position at bar `first` to the market's last bar.

    A long run is cut into legs that go side by side. Those that began with another exposure than
    the leg before ended on go again, until none does; a policy soon forgets where it began.
    """
    last = len(market.features) - 1
    count = last - first
    length = count if count < LEGS_FROM_BARS else LEG_BARS
    legs = -(-count // length) if count else 1
    bars = (first + torch.arange(legs * length).view(legs, length).T).clamp(max=last).contiguous()
    actions, exposures = walk(policy, market, bars, stopping)
    while len(stale := (exposures[0, 1:] != exposures[-1, :-1]).nonzero()[:, 0] + 1):
        again = walk(policy, market, bars[:, stale], stopping, exposures[-1, stale - 1])
        actions[:, stale], exposures[:, stale] = again
    record = (each.T.flatten()[:count] for each in (bars, actions, exposures[:-1]))
    return _keep_books(market, config, *record)


@torch.inference_mode()
def _keep_books(
    market: Market, config: TradingConfig, bar: Tensor, action: Tensor, exposure: Tensor
) -> Backtest:
    limit = config.position_limit
    order = market.trade(bar=bar, exposure=exposure, action=action)
    gross = market.gross_return(bar=bar, exposure=exposure, trade=order)
    traded = _numbers(order.size.abs()) >= DUST
    scales = kelly_scales(limit * _numbers(gross - order.cost), traded, config)
    style = torch.full_like(action, FULL_MARKET_ORDER)
    # Sizing has to wait out a bar on which nothing trades, like any other order.
    can_fill = market.place(bar=bar, gap=torch.ones_like(exposure), style=style).size.numpy() > 0
    last_filled = np.maximum.accumulate(np.arange(len(bar)) * can_fill)
    scale = torch.from_numpy(limit * scales[last_filled]).to(exposure)
    held = exposure * torch.cat([scale[:1], scale[:-1]])
    resize = market.place(bar=bar, gap=exposure * scale - held, style=style)
    sized_gross = market.gross_return(bar=bar, exposure=held, trade=resize) + scale * order.gain
    return Backtest(
        action=action.numpy(),
        slot=order.slot.numpy(),
        exposure=_numbers(exposure + order.size),
        position=_numbers(scale * (exposure + order.size)),
        ordered=_numbers(scale * order.size),
        resized=_numbers(resize.size),
        gross=_numbers(sized_gross),
        cost=_numbers(scale * order.cost + resize.cost),
        trades=int(traded.sum()),
        next_scale=float(scales[-1]),
    )


def _numbers(tensor: Tensor) -> Floats:
    return tensor.double().numpy()
