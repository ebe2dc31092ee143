"""Tells a market's tick, and which prices could have been traded at, from earlier bars alone.

Exchanges change their ticks, and adjustment for splits and dividends moves prices off the round
numbers. So two things are sought: a round grid that the prices lie on, and a step that separates
them, wherever they lie. The tick is the larger. No bar's tick depends on more than 128 bars.
"""

import numpy as np

from trials.market.data.series import (
    Bars,
    Floats,
    Mask,
    previous,
    trailing_mean,
    trailing_rank,
    trailing_sum,
)

PRICE_ERROR = 1.2e-7
"""Many exports pass through single precision, so that 2208.05 is saved as 2208.050049."""

_WINDOW = 32
# A few prints between the ticks, such as trades at the midpoint, change nothing.
_STRAYS = 3
_LEAST_MOVES = 8
_OFF_STEP = 0.15
_QUARTER, _WEEK = 64, 5
_LONG_RUN = 10
# A bar that spans this many ticks is not flat, nor the same as the last, by chance.
_MANY_TICKS = 8
# Small volumes, such as one round lot, repeat by chance.
_FEW_LOTS = 1_000
_WICK_RANGES = 4

_ROUND_TICKS = sorted(
    {float(f"{size}e{power}") for size in (1, 2, 2.5, 5) for power in range(-10, 4)}
    | {2.0**-power for power in range(3, 9)},
    reverse=True,
)


def trailing_ticks(bars: Bars, fallback: float = 0.0) -> Floats:
    """Returns each bar's tick in the bars' own prices, or 0 where they lie on no grid.

    `fallback` is the quoted tick to assume where the price has hardly moved.
    """
    opens, highs, lows, closes = (
        each / bars.adjustment for each in (bars.open, bars.high, bars.low, bars.close)
    )
    top, bottom = np.maximum(opens, closes), np.minimum(opens, closes)
    gaps = np.abs([highs - top, top - bottom, bottom - lows, opens - previous(closes)])
    # A factor that drifts from day to day parts prices that were quoted as equal.
    dust = np.maximum(0.01 * trailing_mean(gaps.sum(0), _WINDOW // 2), 4 * PRICE_ERROR * closes)
    smallest = np.where(gaps > dust, gaps, np.inf).min(0)
    step = trailing_rank(smallest, _WINDOW, _STRAYS, before=np.inf)
    grid, steps = _round_ticks((closes, highs, lows), step), _steps(gaps, smallest, step)
    ticks = np.where(steps > (1 + _OFF_STEP) * grid, steps, grid)  # The grid is the more exact.
    return np.where(np.isfinite(step) | (ticks > 0), ticks, fallback) * bars.adjustment


def _round_ticks(prices: tuple[Floats, ...], step: Floats) -> Floats:
    """Finds the coarsest round grid that nearly all prices lie on, and that is within `step`."""
    ticks, undecided = np.zeros(len(step)), np.isfinite(step)
    # Every price is close to a grid as fine as its own rounding.
    finest, coarsest = 4 * PRICE_ERROR * prices[0], (1 + _OFF_STEP) * step
    for tick in _ROUND_TICKS:
        if not (possible := undecided & (finest <= tick) & (tick <= coarsest)).any():
            continue
        off = np.any([np.abs(p - np.round(p / tick) * tick) > PRICE_ERROR * p for p in prices], 0)
        found = possible & (trailing_sum(off, _WINDOW) <= _STRAYS)
        ticks[found] = tick
        undecided &= ~found
    return ticks


def _steps(gaps: Floats, smallest: Floats, step: Floats) -> Floats:
    """Keeps `step` where nearly all gaps are multiples of it."""
    multiples, moved = gaps / step, np.isfinite(smallest) & np.isfinite(step)
    off = moved & (np.abs(multiples - np.round(multiples)) > _OFF_STEP).any(0)
    moves = trailing_sum(moved, _WINDOW)
    holds = (moves >= _LEAST_MOVES) & (trailing_sum(off, _WINDOW) <= 0.15 * moves)
    found = np.where(holds & np.isfinite(step), step, 0)
    # A lapse would make the spread free for a while, so a step stands until it is long gone.
    lately = trailing_rank(found, _WINDOW, _WINDOW - _LEAST_MOVES, before=0)
    return np.where(found > 0, found, lately)


def untraded(bars: Bars, ticks: Floats) -> Mask:
    """Marks the bars that were locked at a limit, halted, or filled in from the bar before."""
    span, move = bars.high - bars.low, np.abs(bars.close - previous(bars.close))
    flat, no_volume = span <= 0, bars.volume <= 0
    ranged = trailing_sum(~flat, _QUARTER)
    usual_span = trailing_sum(np.maximum(span, 0), _QUARTER) / np.maximum(ranged, 1)
    has_wicks = trailing_mean(span > np.abs(bars.close - bars.open), _QUARTER) >= 0.25
    wide = has_wicks & (usual_span >= _MANY_TICKS * ticks)
    # Volume is evidence only in a file that records it, and only beside a price that stood still.
    silent = no_volume & (trailing_sum(~no_volume, _QUARTER) >= _QUARTER // 8)
    long_still = trailing_sum(move == 0, _LONG_RUN) == _LONG_RUN
    halted = flat & (move == 0) & (silent | (no_volume & (wide | long_still)))
    jumped = move >= np.maximum(0.75 * usual_span, 3 * ticks)
    locked = flat & (move > 0) & has_wicks & (silent | jumped)
    prices = (bars.open, bars.high, bars.low, bars.close)
    repeated = np.all([each == previous(each) for each in prices], 0)
    same_volume = bars.volume == previous(bars.volume)
    varies = trailing_mean(same_volume, _QUARTER) < 0.5
    copied = repeated & (silent | (same_volume & (wide | (varies & (bars.volume > _FEW_LOTS)))))
    found = halted | locked | copied
    found[:1] = False
    return found


def bad_wicks(bars: Bars, ticks: Floats) -> tuple[Mask, Mask]:
    """Marks the highs, and the lows, that lie further from their bar than its market ever moves."""
    top, bottom = np.maximum(bars.open, bars.close), np.minimum(bars.open, bars.close)
    spans = np.log(bars.high / bars.low)
    usual = trailing_rank(spans, _QUARTER, _QUARTER // 2, before=np.inf)
    moves = np.abs(np.log(bars.close / previous(bars.close)))
    # The short window lets real wicks grow in a wild week that follows a calm quarter.
    lately = [trailing_mean(moves, window) for window in (_QUARTER, _WEEK)]
    scale = np.max([usual, *lately, ticks / bars.close, np.log(top / bottom) / 2], axis=0)
    return (
        np.log(bars.high / top) > _WICK_RANGES * scale,
        np.log(bottom / bars.low) > _WICK_RANGES * scale,
    )
