"""Shares a portfolio's risk among its instruments. No size depends on a later bar."""

from collections.abc import Mapping

import numpy as np

from trials.market.data.basket import Basket
from trials.market.data.series import Bars, Floats, trailing_sum
from trials.market.env.config import LOOKBACK, MarketConfig
from trials.market.env.features import stale, trailing_deviation

_LEAST_VOLATILITY = 0.002


def own_sizes(bars: Bars, config: MarketConfig) -> Floats:
    """Returns the position at full exposure that each close would get with all of the equity."""
    if config.volatility_target is None or not len(bars):
        return np.ones(len(bars))
    volatility = trailing_deviation(bars, config) * config.bars_per_year**0.5
    measured = trailing_sum(stale(bars), LOOKBACK) < LOOKBACK // 2
    return measured * config.volatility_target / np.maximum(volatility, _LEAST_VOLATILITY)


def allocate(
    basket: Basket, config: MarketConfig, own: Mapping[str, Floats], limit: float
) -> dict[str, Floats]:
    """Gives each live instrument an equal share of its `own` sizes, within the cap on leverage.

    The result will be multiplied by `limit`, the policy's position limit.
    """
    times = {symbol: bars.time for symbol, bars in basket.instruments.items()}
    traded = {symbol: time for symbol, time in times.items() if len(time) > config.lookback}
    starts = np.sort([time[config.lookback] for time in traded.values()])
    ends = np.sort([time[-1] for symbol, time in traded.items() if symbol in basket.delisted])
    sizes = {}
    for symbol, time in times.items():
        live = np.searchsorted(starts, time, "right") - np.searchsorted(ends, time, "left")
        sizes[symbol] = own[symbol] / np.maximum(live, 1)
        sizes[symbol][: config.lookback] = 0
    if config.leverage is None:
        return sizes
    # The band lets a position outgrow a size that shrinks, and the cap must hold even then.
    cap = config.leverage / limit / (1 + config.no_trade_band * config.scaled)
    if len(sizes) == 1:
        return {symbol: size.clip(max=cap) for symbol, size in sizes.items()}
    return _capped(basket, sizes, cap)


def _capped(basket: Basket, sizes: dict[str, Floats], cap: float) -> dict[str, Floats]:
    """Shrinks all sizes alike, so that full exposure in every instrument stays within `cap`.

    An instrument whose market is shut keeps its size, and the others make do with the rest.
    """
    lengths = [len(size) for size in sizes.values()]
    ends = np.cumsum(lengths)
    time = np.concatenate([bars.time for bars in basket.instruments.values()])
    flat, owner = np.concatenate(list(sizes.values())), np.repeat(np.arange(len(sizes)), lengths)
    flat[ends[[symbol in basket.delisted for symbol in sizes]] - 1] = 0
    order = np.argsort(time, kind="stable")
    wanted, held = np.zeros((2, len(sizes)))
    for rows in np.split(order, np.flatnonzero(np.diff(time[order])) + 1):
        closing, asked = owner[rows], flat[rows]
        wanted[closing], held[closing] = asked, 0
        if total := asked.sum():
            share = min(1, cap / wanted.sum(), max(0, cap - held.sum()) / total)
            flat[rows] = held[closing] = asked * share
    return dict(zip(sizes, np.split(flat, ends[:-1]), strict=True))
