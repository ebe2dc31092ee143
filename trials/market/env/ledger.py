"""Does all of the accounting, for training, scoring and prediction alike.

Everything is in units of the position limit: exposure runs from -1 to 1.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from trials.market.data.series import Bars, Mask
from trials.market.env import orders
from trials.market.env.config import MarketConfig
from trials.market.env.tables import Tables, build_tables

DUST = 0.02
"""Less exposure than this is flat, and a smaller change is no trade, though it still pays."""


class Trade(NamedTuple):
    """Holds what an order placed at one close comes to at the next."""

    slot: Tensor
    size: Tensor
    gain: Tensor
    """The return on `size` from the fill price to the close."""
    cost: Tensor


class Market:
    """Holds bars as tensors: an observation for each, and the fill of every order placed at it."""

    def __init__(
        self, tables: Tables, config: MarketConfig, device: torch.device | str = "cpu"
    ) -> None:
        self.config = config
        self.features, fills, self.next_return, self.size = (
            torch.from_numpy(table).to(device) for table in tables
        )
        self._fills, self._slots = fills.view(-1, 3), fills.shape[1]
        self._selling = self._slots - config.styles
        self.actions = actions = torch.tensor(config.actions)
        """The public number of each of the policy's outputs."""
        self._styles = (actions % orders.STYLES).to(device)
        targets = torch.tensor(orders.TARGETS, dtype=fills.dtype)
        self._targets = targets[actions // orders.STYLES].to(device)
        # A scaled order goes out as one with its rescaling, so `keep_books` applies the band.
        self._least_gaps = None
        if config.no_trade_band and not config.scaled:
            shares = torch.tensor(orders.SHARES, dtype=fills.dtype)
            self._least_gaps = (config.no_trade_band / shares).to(device)

    @classmethod
    def of(cls, bars: Bars, config: MarketConfig, dtype: DTypeLike = np.float32) -> Self:
        return cls(build_tables(bars, config, dtype), config)

    def observe(self, bar: Tensor, exposure: Tensor) -> Tensor:
        """Returns the observations, shaped [B, observation size]. `bar` and `exposure` are [B]."""
        seen = self.features.index_select(0, bar)
        seen.select(1, -1).copy_(exposure)
        return seen

    def trade(self, *, bar: Tensor, exposure: Tensor, action: Tensor) -> Trade:
        gap = self._targets.index_select(0, action) - exposure
        style = self._styles.index_select(0, action)
        if self._least_gaps is not None:
            gap = gap * (gap.abs() >= self._least_gaps.index_select(0, style))
        return self.place(bar=bar, gap=gap, style=style)

    def place(self, *, bar: Tensor, gap: Tensor, style: Tensor) -> Trade:
        """Places an order at the close of `bar` to change exposure by `gap`.

        All tensors are [B].
        """
        slot = torch.add(style, gap.signbit(), alpha=self._selling)
        row = self._fills.index_select(0, torch.add(slot, bar, alpha=self._slots))
        share, gain, cost_rate = row.unbind(1)
        size = gap * share
        return Trade(slot, size, size * gain, size.abs() * cost_rate)

    def can_fill(self, bar: Tensor) -> Mask:
        """Says whether anything trades in the bar after each of these."""
        return self._fills[bar * self._slots + orders.FULL_MARKET_ORDER, 0].numpy() > 0

    def taker_rate(self, bar: int) -> Tensor:
        return self._fills[bar * self._slots + orders.FULL_MARKET_ORDER, 2]

    def gross_return(self, *, bar: Tensor, exposure: Tensor, trade: Trade) -> Tensor:
        """Returns the return of the bar after `bar`, before costs.

        `exposure` is held into that bar, and `trade` fills within it.
        """
        return torch.addcmul(trade.gain, exposure, self.next_return.index_select(0, bar))
