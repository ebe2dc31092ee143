"""Defines the 45 actions, and how each order would fill in the bar after it is placed.

The agent does not move prices, so every fill can be worked out before training starts.
An action is `9 * target + 3 * order type + urgency`; the last two make its *style*.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trials.bars.series import Bars, Floats
from trials.tasks.market.features import trailing_deviation
from trials.tasks.market.terms import MarketTerms

TARGETS = (-1.0, -0.5, 0.0, 0.5, 1.0)
ORDER_TYPES = ("market", "limit", "ioc")
URGENCIES = ("patient", "normal", "aggressive")
STYLES = len(ORDER_TYPES) * len(URGENCIES)
ACTIONS = len(TARGETS) * STYLES
SLOTS = 2 * STYLES
"""A slot is a style to buy with, or `STYLES` more to sell with."""
FULL_MARKET_ORDER = 2

MARKET_SHARES = (1 / 3, 2 / 3, 1.0)
_DEVIATIONS_WORSE = {"limit": (-0.5, -0.25, -0.1), "ioc": (0.0, 0.25, 0.5)}
# Prices that differ by less are one price, spelt with the rounding of single precision.
_SAME_PRICE = 1.2e-7


class Fill(NamedTuple):
    """Holds one slot's fills. Row t is the order placed at bar t's close; the last bar has none."""

    share: Floats
    """It is the share of the way to the target that is traded, or 0 if the order does not fill."""
    price: Floats
    cost_rate: Floats


def decode(action: int) -> tuple[float, str, int]:
    """Returns an action's target exposure, its order type and the index of its urgency."""
    target, style = divmod(action, STYLES)
    order_type, urgency = divmod(style, len(URGENCIES))
    return TARGETS[target], ORDER_TYPES[order_type], urgency


def order_prices(
    bars: Bars, terms: MarketTerms, deviation: Floats, *, order_type: str, urgency: int, side: int
) -> Floats:
    """Returns the price of a limit or IOC order placed at each bar's close.

    `side` is 1 to buy and -1 to sell. Buys round down to the tick, and sells up.
    """
    price = bars.close * (1 + side * _DEVIATIONS_WORSE[order_type][urgency] * deviation)
    if not terms.tick_size:
        return price
    tick = terms.tick_size * bars.adjustment
    slack = np.minimum(_SAME_PRICE * price / tick, 0.25)
    rounded: Floats = side * np.floor(side * price / tick + slack) * tick
    return rounded


def fills(bars: Bars, terms: MarketTerms) -> Iterator[Fill]:
    """Yields one `Fill` for each slot, in the order of the slots."""
    deviation = trailing_deviation(bars, terms)
    opening = bars.open[1:]
    fee = np.full(len(opening), terms.fee_bps / 1e4)
    tick_rate = (terms.tick_size * bars.adjustment / bars.close)[:-1]
    taker = fee + np.maximum(terms.spread_bps / 1e4, tick_rate) / 2
    for side in (1, -1):
        for style in range(STYLES):
            _, order_type, urgency = decode(style)
            if order_type == "market":
                yield Fill(np.full(len(opening), MARKET_SHARES[urgency]), opening, taker)
                continue
            price = order_prices(
                bars, terms, deviation, order_type=order_type, urgency=urgency, side=side
            )[:-1]
            if order_type == "limit":
                reach = (bars.low if side > 0 else bars.high)[1:]
                through = side * (price - reach) > _SAME_PRICE * price
                yield Fill(through.astype(float), price, fee)
            else:
                filled = side * (opening - price) <= _SAME_PRICE * price
                yield Fill(filled.astype(float), opening, taker)
