"""Does all of the accounting, for training, scoring and prediction alike.

Everything is in units of the position limit: exposure runs from -1 to 1.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from trials.bars.series import Bars
from trials.tasks.market import orders
from trials.tasks.market.tables import Tables, build_tables
from trials.tasks.market.terms import MarketTerms

DUST = 0.02
"""Less exposure than this is flat, and a smaller change is no trade, though it still pays."""


class Trade(NamedTuple):
    """Holds what an order placed at one close comes to at the next."""

    slot: Tensor
    size: Tensor
    gain: Tensor
    """It is the return on `size` from the fill price to the close."""
    cost: Tensor


class Market:
    """Holds bars as tensors: an observation for each, and the fill of every order placed at it."""

    def __init__(
        self, tables: Tables, terms: MarketTerms, device: torch.device | str = "cpu"
    ) -> None:
        self.terms = terms
        self.features, fills, self.next_return = (torch.from_numpy(t).to(device) for t in tables)
        self._fills = fills.view(-1, 3)
        actions = torch.arange(orders.ACTIONS)
        self._styles = (actions % orders.STYLES).to(device)
        targets = torch.tensor(orders.TARGETS, dtype=fills.dtype)
        self._targets = targets[actions // orders.STYLES].to(device)

    @classmethod
    def of(cls, bars: Bars, terms: MarketTerms, dtype: DTypeLike = np.float32) -> Self:
        return cls(build_tables(bars, terms, dtype), terms)

    def observe(self, bar: Tensor, exposure: Tensor) -> Tensor:
        """Returns the observations, shaped [B, observation size]. `bar` and `exposure` are [B]."""
        seen = self.features.index_select(0, bar)
        seen.select(1, -1).copy_(exposure)
        return seen

    def trade(self, *, bar: Tensor, exposure: Tensor, action: Tensor) -> Trade:
        gap = self._targets.index_select(0, action) - exposure
        return self.place(bar=bar, gap=gap, style=self._styles.index_select(0, action))

    def place(self, *, bar: Tensor, gap: Tensor, style: Tensor) -> Trade:
        """Places an order at the close of `bar` to change exposure by `gap`.

        All tensors are [B].
        """
        slot = torch.add(style, gap.signbit(), alpha=orders.STYLES)
        row = self._fills.index_select(0, torch.add(slot, bar, alpha=orders.SLOTS))
        share, gain, cost_rate = row.unbind(1)
        size = gap * share
        return Trade(slot, size, size * gain, size.abs() * cost_rate)

    def gross_return(self, *, bar: Tensor, exposure: Tensor, trade: Trade) -> Tensor:
        """Returns the return of the bar after `bar`, before costs.

        `exposure` is held into that bar, and `trade` fills within it.
        """
        return torch.addcmul(trade.gain, exposure, self.next_return.index_select(0, bar))
