"""Defines the 45 actions, and how each order would fill in the bar after it is placed.

The agent does not move prices, so every fill can be worked out before training starts.
An action is `9 * target + 3 * order type + urgency`; the last two make its *style*.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trials.market.data.prices import PRICE_ERROR, bad_wicks, untraded
from trials.market.data.series import Bars, Floats, Mask, previous, trailing_mean
from trials.market.env.config import MarketConfig
from trials.market.env.features import taker_rates, trailing_deviation

TARGETS = (-1.0, -0.5, 0.0, 0.5, 1.0)
ORDER_TYPES = ("market", "limit", "ioc")
URGENCIES = ("patient", "normal", "aggressive")
STYLES = len(ORDER_TYPES) * len(URGENCIES)
SLOTS = 2 * STYLES
"""A slot is a style to buy with, or `STYLES` more to sell with."""
FULL_MARKET_ORDER = 2

MARKET_SHARES = (1 / 3, 2 / 3, 1.0)
SHARES = (*MARKET_SHARES, *[1.0] * (STYLES - len(MARKET_SHARES)))
"""An order of each style asks for this share of the way to its target."""
_DEVIATIONS_WORSE = {"limit": (-0.5, -0.25, -0.1), "ioc": (0.0, 0.25, 0.5)}
_ANCHORS = 16


class Fill(NamedTuple):
    """Holds one slot's fills. Row t is the order placed at bar t's close; the last bar has none."""

    share: Floats
    """The share of the way to the target that is traded, or 0 if the order does not fill."""
    price: Floats
    cost_rate: Floats


def decode(action: int) -> tuple[float, str, int]:
    """Returns an action's target exposure, its order type and the index of its urgency."""
    target, style = divmod(action, STYLES)
    order_type, urgency = divmod(style, len(URGENCIES))
    return TARGETS[target], ORDER_TYPES[order_type], urgency


def slots(config: MarketConfig) -> int:
    """Counts the slots in use. A market order fills alike on either side, so one slot does."""
    return len(MARKET_SHARES) if config.scaled else SLOTS


def is_limit_order(slots: NDArray[np.int64]) -> Mask:
    return slots % STYLES // len(URGENCIES) == ORDER_TYPES.index("limit")


class Quotes:
    """Holds what decides the prices and the fills of orders: the tick, and what really traded."""

    def __init__(self, bars: Bars, config: MarketConfig) -> None:
        self._bars, self._config = bars, config
        self._deviation, self._ticks = trailing_deviation(bars, config), config.ticks(bars)
        # Adjusted prices keep their steps but leave the round numbers, so the close anchors them.
        self._steps = np.where(self._ticks > 0, self._ticks, bars.close)
        offset = bars.close - np.round(bars.close / self._steps) * self._steps
        shifted = trailing_mean(np.abs(offset) > 2 * PRICE_ERROR * bars.close, _ANCHORS) > 0.5
        self._offset = offset * shifted

    def order_prices(self, *, order_type: str, urgency: int, side: int) -> Floats:
        """Prices an order at each close. `side` is 1 to buy and -1 to sell.

        Buys round down to the tick, and sells up.
        """
        worse = _DEVIATIONS_WORSE[order_type][urgency] * self._deviation
        price, step = self._bars.close * (1 + side * worse), self._steps
        slack = np.minimum(PRICE_ERROR * price / step, 0.25)
        rounded = side * np.floor(side * (price - self._offset) / step + slack) * step
        return np.where(self._ticks > 0, rounded + self._offset, price)

    def fills(self) -> Iterator[Fill]:
        """Yields one `Fill` for each slot, in order."""
        bars, ticks = self._bars, self._ticks
        closed = untraded(bars, ticks)
        # After a locked bar, an open that copies the close is the price that nobody could get.
        # Sizing by volatility orders at every close, so for it a halt counts too.
        locked = closed & (self._config.scaled | (bars.close != previous(bars.close)))
        traded = ~closed[1:] & ~(locked[:-1] & (bars.open[1:] == bars.close[:-1]))
        opening, taker = bars.open[1:], taker_rates(bars, self._config, ticks)[:-1]
        if self._config.scaled:
            yield from (Fill(traded * share, opening, taker) for share in MARKET_SHARES)
            return
        bad_high, bad_low = bad_wicks(bars, ticks)
        highs = np.where(bad_high, np.maximum(bars.open, bars.close), bars.high)
        lows = np.where(bad_low, np.minimum(bars.open, bars.close), bars.low)
        fee = np.full(len(opening), self._config.fee_bps / 1e4)
        for side in (1, -1):
            for style in range(STYLES):
                _, order_type, urgency = decode(style)
                if order_type == "market":
                    yield Fill(traded * MARKET_SHARES[urgency], opening, taker)
                    continue
                price = self.order_prices(order_type=order_type, urgency=urgency, side=side)[:-1]
                # A tick that was measured is a little off, which must not pass for a better price.
                same = np.maximum(PRICE_ERROR * price, ticks[:-1] / 4)
                if order_type == "limit":
                    through = side * (price - (lows if side > 0 else highs)[1:]) > same
                    yield Fill((traded & through).astype(float), price, fee)
                else:
                    filled = side * (opening - price) <= same
                    yield Fill((traded & filled).astype(float), opening, taker)
