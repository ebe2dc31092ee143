"""Tells which of a bar's prices could have been traded at, from that bar and the 64 before it."""

import numpy as np

from trials.bars.series import Bars, Floats, Mask
from trials.bars.windows import previous, trailing_mean, trailing_rank, trailing_sum

_WINDOW, _WEEK = 64, 5
_LONG_RUN = 10
# A bar that spans this many ticks is not flat, nor the same as the last, by chance.
_MANY_TICKS = 8
# Small volumes, such as one round lot, repeat by chance.
_FEW_LOTS = 1_000
_WICK_RANGES = 4


def untraded(bars: Bars, ticks: Floats) -> Mask:
    """Marks the bars that were locked at a limit, halted, or filled in from the bar before."""
    span, move = bars.high - bars.low, np.abs(bars.close - previous(bars.close))
    flat, no_volume = span <= 0, bars.volume <= 0
    ranged = trailing_sum(~flat, _WINDOW)
    usual_span = trailing_sum(np.maximum(span, 0), _WINDOW) / np.maximum(ranged, 1)
    has_wicks = trailing_mean(span > np.abs(bars.close - bars.open), _WINDOW) >= 0.25
    wide = has_wicks & (usual_span >= _MANY_TICKS * ticks)
    # Volume is evidence only in a file that records it, and only beside a price that stood still.
    silent = no_volume & (trailing_sum(~no_volume, _WINDOW) >= _WINDOW // 8)
    long_still = trailing_sum(move == 0, _LONG_RUN) == _LONG_RUN
    halted = flat & (move == 0) & (silent | (no_volume & (wide | long_still)))
    jumped = move >= np.maximum(0.75 * usual_span, 3 * ticks)
    locked = flat & (move > 0) & has_wicks & (silent | jumped)
    prices = (bars.open, bars.high, bars.low, bars.close)
    repeated = np.all([each == previous(each) for each in prices], 0)
    same_volume = bars.volume == previous(bars.volume)
    varies = trailing_mean(same_volume, _WINDOW) < 0.5
    copied = repeated & (silent | (same_volume & (wide | (varies & (bars.volume > _FEW_LOTS)))))
    found = halted | locked | copied
    found[:1] = False
    return found


def bad_wicks(bars: Bars, ticks: Floats) -> tuple[Mask, Mask]:
    """Marks the highs, and the lows, that lie further from their bar than its market ever moves."""
    top, bottom = np.maximum(bars.open, bars.close), np.minimum(bars.open, bars.close)
    spans = np.log(bars.high / bars.low)
    usual = trailing_rank(spans, _WINDOW, _WINDOW // 2, before=np.inf)
    moves = np.abs(np.log(bars.close / previous(bars.close)))
    # The short window lets real wicks grow in a wild week that follows a calm quarter.
    lately = [trailing_mean(moves, window) for window in (_WINDOW, _WEEK)]
    scale = np.max([usual, *lately, ticks / bars.close, np.log(top / bottom) / 2], axis=0)
    return (
        np.log(bars.high / top) > _WICK_RANGES * scale,
        np.log(bottom / bars.low) > _WICK_RANGES * scale,
    )
