"""Generates random walks, spoilt in the ways that real files are. None has an edge to trade."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

PRICES = ["Open", "High", "Low", "Close"]
_MOVES, _DEVIATION = 64, 0.01
Random = np.random.Generator


def _trades(random: Random, count: int, level: float = 100.0) -> np.ndarray:
    """Draws the true price at each of a bar's trades: [bars, trades]."""
    moves = random.normal(0, _DEVIATION / _MOVES**0.5, count * _MOVES)
    return level * np.exp(moves.cumsum()).reshape(count, _MOVES)


def _bars(random: Random, trades: np.ndarray) -> pd.DataFrame:
    prices = (trades[:, 0], trades.max(1), trades.min(1), trades[:, -1])
    volume = random.lognormal(13, 0.3, len(trades)).round()
    return pd.DataFrame(dict(zip(PRICES, prices, strict=True))).assign(Volume=volume)


def walk(random: Random, count: int) -> pd.DataFrame:
    return _bars(random, _trades(random, count))


def _bouncing(random: Random, trades: np.ndarray, tick: np.ndarray | float) -> np.ndarray:
    return (np.floor(trades / tick) + random.integers(0, 2, trades.shape)) * tick


def _near(random: Random, count: int, level: float) -> np.ndarray:
    """Draws a walk that is too slow to leave its level, so that a tick keeps its weight."""
    trades = _trades(random, count)
    return level * trades / pd.Series(trades[:, 0]).ewm(span=4_000).mean().to_numpy()[:, None]


def heikin_ashi(random: Random, count: int, weight: float) -> pd.DataFrame:
    bars = walk(random, count)
    close = bars[PRICES].mean(axis=1)
    opening = close.shift().fillna(close[0]).ewm(alpha=weight, adjust=False).mean()
    every = pd.concat([bars["High"], bars["Low"], opening, close], axis=1)
    return bars.assign(Open=opening, High=every.max(axis=1), Low=every.min(axis=1), Close=close)


def renko(random: Random, count: int, deviations: float) -> pd.DataFrame:
    brick, bricks, top = deviations * _DEVIATION, [], 0
    steps = random.normal(0, _DEVIATION, int(6 * count * max(1, deviations**2))).cumsum() / brick
    for price in steps:
        while not top - 2 < price < top + 1:
            top += 1 if price > top else -1
            bricks.append((top - 1, top) if price >= top else (top, top - 1))
    opening, close = 100 * np.exp(brick * np.array(bricks[:count]).T)
    return _bars(random, np.column_stack([opening, close]))


def moving_average(random: Random, count: int, bars: float) -> pd.DataFrame:
    table = walk(random, count)
    return table.assign(**table[PRICES].rolling(int(bars), min_periods=1).mean())


def smoothed(random: Random, count: int, weight: float) -> pd.DataFrame:
    table = walk(random, count)
    return table.assign(**table[PRICES].ewm(alpha=weight).mean())


def stale_opens(random: Random, count: int, lag: float) -> pd.DataFrame:
    """Each open is left part of the way back to the open before."""
    bars = walk(random, count)
    blur = np.exp(random.normal(0, 0.4 * _DEVIATION, count))
    opening = (lag * bars["Open"].shift().bfill() + (1 - lag) * bars["Open"]) * blur
    return bars.assign(
        Open=opening, High=np.maximum(bars["High"], opening), Low=np.minimum(bars["Low"], opening)
    )


def adjusted_tick(random: Random, count: int, level: float) -> pd.DataFrame:
    """A stock with a tick of one cent is scaled for its quarterly dividends."""
    trades = _bouncing(random, _near(random, count, level), 0.01)
    trades[1:, 0] = trades[:-1, -1]
    return _bars(random, trades * 0.998 ** (np.arange(count)[::-1, None] // 63))


def tick_change(random: Random, count: int, tick: float) -> pd.DataFrame:
    ticks = np.where(np.arange(count) < 0.3 * count, 0.0001, tick)[:, None]
    return _bars(random, _bouncing(random, _near(random, count, 10), ticks)).round(4)


def hidden_spread(random: Random, count: int, deviations: float) -> pd.DataFrame:
    """Trades print on either side of a spread, and on no grid."""
    sides = random.choice([-0.5, 0.5], (count, _MOVES))
    return _bars(random, _trades(random, count) * (1 + deviations * _DEVIATION * sides))


def locked_limits(random: Random, count: int, chance: float) -> pd.DataFrame:
    """News moves the true price by more than the daily limit of 5%, and the bars catch up."""
    news = random.choice([-0.2, 0.2], count) * (random.random(count) < chance)
    true, rows = np.log(_trades(random, count)) + news.cumsum()[:, None], []
    for day in true:
        last = rows[-1][-1] if rows else day[0]
        rows.append(day.clip(last - 0.05, last + 0.05))
    bars = _bars(random, np.exp(rows))
    return bars.assign(Volume=bars["Volume"] * (bars["High"] > bars["Low"]))


def bad_wicks(random: Random, count: int, deviations: float) -> pd.DataFrame:
    """A fifth of the highs and of the lows lie beyond any trade."""
    bars = walk(random, count)
    high, low = np.exp(deviations * _DEVIATION * (random.random((2, count)) < 0.2))
    return bars.assign(High=bars["High"] * high, Low=bars["Low"] / low)


def bad_closes(random: Random, count: int, deviations: float) -> pd.DataFrame:
    """In a file of closes, one in thirty is misprinted."""
    errors = random.choice([-1, 1], count) * (random.random(count) < 1 / 30)
    return walk(random, count)[["Close"]].mul(np.exp(deviations * _DEVIATION * errors), axis=0)


def filled_forward(random: Random, count: int, share: float) -> pd.DataFrame:
    """Days without data repeat the whole row before."""
    bars, missing = walk(random, count), random.random(count) < share
    return bars[~missing].reindex(bars.index).ffill().bfill()


def leaking_feature(random: Random, count: int, bars: float) -> pd.DataFrame:
    """The column `signal` is a return that ends some bars after its own."""
    table = walk(random, count)
    return table.assign(signal=np.log(table["Close"]).diff(-int(bars)).fillna(0))


class Kind(NamedTuple):
    make: Callable[[Random, int, float], pd.DataFrame]
    strengths: tuple[float, ...]


KINDS = {
    each.make.__name__: each
    for each in (
        Kind(heikin_ashi, (0.3, 0.5, 0.7, 0.9)),
        Kind(renko, (0.5, 1, 2, 3)),
        Kind(moving_average, (2, 3, 5, 10)),
        Kind(smoothed, (0.3, 0.5, 0.7, 0.8)),
        Kind(stale_opens, (0.2, 0.4, 0.7, 1)),
        Kind(adjusted_tick, (0.4, 0.6, 1, 1.5)),
        Kind(tick_change, (0.05, 0.1, 0.2, 0.25)),
        Kind(hidden_spread, (0.5, 0.75, 1, 2)),
        Kind(locked_limits, (0.01, 0.02, 0.03, 0.05)),
        Kind(bad_wicks, (2, 4, 10, 100)),
        Kind(bad_closes, (4, 6, 10, 20)),
        Kind(filled_forward, (0.1, 0.2, 0.3, 0.4)),
        Kind(leaking_feature, (1, 2, 5, 10)),
    )
}


def edgeless_market(kind: str, strength: float, seed: int, count: int = 6_000) -> pd.DataFrame:
    bars = KINDS[kind].make(np.random.default_rng(seed), count, strength)
    return bars.assign(Date=pd.bdate_range(end="2025-12-31", periods=len(bars)))
