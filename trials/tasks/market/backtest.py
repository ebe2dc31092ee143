"""Runs a policy over bars and keeps its books."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trials.bars.series import Floats
from trials.contract import Params, Stopped
from trials.tasks.base import Policy
from trials.tasks.market.ledger import DUST, Market, position_limit
from trials.tasks.market.orders import FULL_MARKET_ORDER
from trials.tasks.market.sizing import kelly_scales

STRETCH_BARS = 128
MAX_STRETCHES = 512


@dataclass(frozen=True)
class Backtest:
    """Entry i is an order placed at one close, and what came of it by the next."""

    action: NDArray[np.int64]
    slot: NDArray[np.int64]
    exposure: Floats
    """Without sizing, in units of the limit: what the agent observes."""
    position: Floats
    """With sizing, as a multiple of equity."""
    ordered: Floats
    """The part of the change in position that the agent's order filled."""
    resized: Floats
    """The part that sizing traded, at the open."""
    gross: Floats
    cost: Floats
    trades: int
    next_scale: float

    @property
    def net(self) -> Floats:
        return self.gross - self.cost


def stretches(start: int, end: int) -> tuple[list[int], int]:
    """Cuts bars [start, end) into equal stretches: their first bars, and the orders in each."""
    orders = end - 1 - start
    count = -(-orders // STRETCH_BARS)
    length = orders // count
    firsts = end - 1 - length * np.arange(count, 0, -1)
    kept = np.linspace(0, count - 1, min(count, MAX_STRETCHES)).round().astype(int)
    return firsts[kept].tolist(), length


@torch.inference_mode()
def run_backtest(
    policy: Policy,
    market: Market,
    params: Params,
    *,
    firsts: list[int],
    length: int,
    stopping: Callable[[], bool] = bool,
) -> Backtest:
    """Runs stretches side by side, each from flat, and joins them in the order given."""
    device = market.features.device
    bars = torch.tensor(firsts, device=device) + torch.arange(length, device=device)[:, None]
    actions = torch.empty_like(bars)
    exposures = market.next_return.new_zeros((length + 1, len(firsts)))
    for step in range(length):
        if stopping():
            raise Stopped
        bar, held = bars[step], exposures[step]
        actions[step] = action = policy(market.observe(bar, held))
        size = market.trade(bar=bar, exposure=held, action=action).size
        torch.add(held, size, out=exposures[step + 1])
    joined = (each.T.flatten() for each in (bars, actions, exposures[:-1]))
    return _keep_books(market, params, *joined)


def _keep_books(
    market: Market, params: Params, bar: Tensor, action: Tensor, exposure: Tensor
) -> Backtest:
    limit = position_limit(params)
    order = market.trade(bar=bar, exposure=exposure, action=action)
    gross = market.gross_return(bar=bar, exposure=exposure, trade=order)
    traded = _numbers(order.size.abs()) >= DUST
    scales = kelly_scales(limit * _numbers(gross - order.cost), traded, params)
    scale = torch.from_numpy(limit * scales[:-1]).to(exposure)
    held = exposure * torch.cat([scale[:1], scale[:-1]])
    style = torch.full_like(action, FULL_MARKET_ORDER)
    resize = market.place(bar=bar, gap=exposure * scale - held, style=style)
    sized_gross = market.gross_return(bar=bar, exposure=held, trade=resize) + scale * order.gain
    return Backtest(
        action=action.cpu().numpy(),
        slot=order.slot.cpu().numpy(),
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
    return tensor.cpu().double().numpy()
