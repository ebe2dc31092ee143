"""Measures what in a stretch of bars could pass for an edge, though nobody could trade it.

These look at the whole stretch at once, so they serve warnings and doubts, and never a fill.
Each finds nothing unless its evidence is far beyond chance.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from trials.market.data.prices import bad_wicks, untraded
from trials.market.data.series import Bars, Floats, Mask, previous

LEAST_BARS = 200
"""With fewer bars than this, these measures are too noisy to use."""

_DEVIATIONS = 3.0
_LONGEST_AVERAGE = 30
_COMPUTED = 0.8
# Traded prices seldom have returns that are this strongly correlated with the last.
_STRONG = 0.15
_WILD_MOVE, _SPIKE = 6, 2.25


class Foretold(NamedTuple):
    share: float
    """Earlier bars explain this share of the variance of the gaps from a close to the next open."""
    gaps: Floats
    """Each is the expected gap into that bar's open, as a return."""


def copies_last_close(bars: Bars) -> bool:
    """Says whether an order at the open mostly gets the close that it was decided on."""
    moved = bars.close[1:] != bars.close[:-1]
    return bool((bars.open[1:] == bars.close[:-1])[moved].sum() > 0.9 * moved.sum())


def has_wicks(bars: Bars) -> bool:
    return bool((bars.high - bars.low > np.abs(bars.close - bars.open)).mean() > 0.1)


def _moves(bars: Bars) -> Floats:
    """Gives log returns in units of their local size, so that no wild spell outweighs the rest."""
    returns = np.diff(np.log(bars.close))
    return np.clip(returns / _local_size(returns), -_WILD_MOVE, _WILD_MOVE)


def _local_size(returns: Floats) -> Floats:
    """Estimates the deviation around each return, from a mean that leaves the wildest out."""
    sizes = np.abs(returns)
    cap = 3 * ndimage.percentile_filter(sizes, 90, size=101) + 1e-12
    usual = ndimage.uniform_filter1d(np.minimum(sizes, cap), 101) * math.sqrt(math.pi / 2)
    return np.maximum(usual, max(0.05 * float(sizes.mean()), 1e-12))


def _autocorrelation(values: Floats, lag: int) -> float:
    centred = values - values.mean()
    return float(centred[lag:] @ centred[:-lag] / max(centred @ centred, 1e-300))


def memory(bars: Bars) -> float:
    """Returns the correlation of each return with the last, or 0 where it could be chance."""
    first = _autocorrelation(_moves(bars), 1)
    return first if abs(first) > _DEVIATIONS / math.sqrt(len(bars)) else 0.0


def _ends_abruptly(bars: Bars) -> bool:
    """Says whether returns remember one bar and no more, as noise and averaging make them do.

    Momentum and reversal fade instead, which leaves no partial correlation at the second lag.
    """
    first, second = (_autocorrelation(_moves(bars), lag) for lag in (1, 2))
    partial = (second - first**2) / max(1 - first**2, 1e-12)
    # Without highs and lows this is the only evidence, so less of it has to do.
    deviations = _DEVIATIONS if has_wicks(bars) else _DEVIATIONS - 0.5
    return abs(first) > _STRONG and partial < -deviations / math.sqrt(len(bars))


def _beyond_chance(samples: Floats) -> float:
    """Returns the mean of independent samples if it is surely positive, and otherwise 0."""
    if len(samples) < 2:
        return 0.0
    mean, error = samples.mean(), samples.std(ddof=1) / math.sqrt(len(samples))
    return float(mean) if mean > _DEVIATIONS * error else 0.0


def wick_profit(bars: Bars) -> float:
    """Returns what a blind limit order near the open earns by the close, for each fill.

    Where the price really went to its high and low, that is nothing, or a small loss.
    """
    high, low, close = (np.log(each / bars.open) for each in (bars.high, bars.low, bars.close))
    found = [0.0]
    for offset in np.median(high - low) * np.array([0.2, 0.4]):
        bought, sold = low < -offset, high > offset
        if gain := _beyond_chance(bought * (close + offset) + sold * (offset - close)):
            found.append(gain / float(bought.mean() + sold.mean()))
    return max(found)


def _gaps_bounce(bars: Bars) -> bool:
    """Tells a bounce from a true reversal, which raises an estimate of the spread too.

    Either makes a gap undo the bar before it. Only after a bounce does the next bar undo the gap.
    """
    middle, gap = np.log(bars.high * bars.low) / 2, np.log(bars.open[1:] / bars.close[:-1])
    sides = np.array([(np.log(bars.close) - middle)[:-1], (middle - np.log(bars.open))[1:]])
    undone = -gap * (sides - sides.mean(1, keepdims=True))
    limit = np.quantile(np.abs(undone), 0.99)
    before, after = undone.clip(-limit, limit)
    return bool(_beyond_chance(before + after) and after.mean() > before.mean() / 3)


def shown_spread(bars: Bars) -> float:
    """Estimates the spread that the prices bounce across, as a share of the price.

    It uses EDGE (Ardia, Guidotti and Kroencke 2024), which is blind where each open copies the
    last close. Roll's estimate serves there, if something tells the bounce from a true reversal.
    """
    if has_wicks(bars) and not copies_last_close(bars):
        from bidask import edge

        spread = np.nan_to_num(edge(bars.open, bars.high, bars.low, bars.close, True))
        return max(0.0, float(spread)) if _gaps_bounce(bars) else 0.0
    first = memory(bars)
    if first < 0 and (_ends_abruptly(bars) or (has_wicks(bars) and wick_profit(bars))):
        return 2 * math.sqrt(-first) * float(np.diff(np.log(bars.close)).std())
    return 0.0


def foretold_opens(bars: Bars) -> Foretold:
    """Regresses the gap into each open on the shape and the returns of the two bars before."""
    log_close = np.log(bars.close)
    gaps, moves = np.log(bars.open) - previous(log_close), np.diff(log_close, prepend=log_close[0])
    shape = [np.log(each) - log_close for each in (bars.open, bars.high, bars.low)]
    earlier = np.column_stack([previous(each) for each in (*shape, moves, previous(moves), gaps)])
    limit = _WILD_MOVE * float(np.quantile(np.abs(np.r_[moves, gaps]), 0.9))
    inputs, wanted = (np.clip(each, -limit, limit) for each in (earlier, gaps))
    inputs, wanted = inputs - inputs.mean(0), wanted - wanted[2:].mean()
    if wanted[2:].std() <= 0.05 * np.clip(moves, -limit, limit).std():
        return Foretold(0.0, np.zeros(len(bars)))
    expected = inputs @ np.linalg.lstsq(inputs[2:], wanted[2:], rcond=1e-6)[0]
    share = float(expected[2:].var() / wanted[2:].var())
    # By chance it would be about 6 / bars, and more where some spells are wilder than others.
    return Foretold(share, expected) if share > 60 / len(bars) else Foretold(0.0, 0 * expected)


def computed_prices(bars: Bars) -> str | None:
    """Says why these look like prices that were computed from others, and never traded."""
    if _are_bricks(bars):
        return "nearly every close is one or two equal steps from the last, as Renko bricks are"
    if (share := foretold_opens(bars).share) > _COMPUTED:
        return (
            f"earlier bars foretell {share:.0%} of the gap to each open, as they do in Heikin-Ashi "
            "candles and in bars that overlap"
        )
    margin = 0.05 * np.abs(bars.high - bars.low) + 1e-6 * bars.close
    outside = (bars.open > bars.high + margin) | (bars.open < bars.low - margin)
    if not memory(bars) > 0:
        return None
    if outside.mean() > 0.05:
        return f"{outside.mean():.0%} of the opens lie outside their own bars, so they are stale"
    changes = np.diff(_moves(bars))
    for lag in range(2, min(_LONGEST_AVERAGE, len(bars) // 10) + 1):
        if _autocorrelation(changes, lag) < -0.3:  # Momentum gives no less than -0.125.
            return f"the returns have the signature of an average over {lag} bars"
    if copies_last_close(bars) and _ends_abruptly(bars):
        return "each return is tied to the last one and to no other, as in averages over each bar"
    if memory(bars) > _STRONG and has_wicks(bars) and wick_profit(bars):
        return "the closes move too smoothly for the highs and lows, as smoothed prices do"
    return None


def _are_bricks(bars: Bars) -> bool:
    """Bricks move on every bar, which prices on a coarse tick do not."""
    for prices in (bars.close, np.log(bars.close)):
        moves = np.abs(np.diff(prices))
        bricks = moves / max(float(np.quantile(moves, 0.25)), 1e-300)
        if (np.abs(bricks - np.round(bricks).clip(1, 2)) < 0.05).mean() > 0.95:
            return True
    return False


def suspect_bars(bars: Bars, ticks: Floats) -> Mask:
    """Marks wild moves, spikes that spring back, bad wicks, and bars that were filled in."""
    changes = np.diff(bars.close, prepend=bars.close[0])
    returns = np.log(bars.close / previous(bars.close))
    size = _local_size(returns)
    moves, gaps = returns / size, np.log(bars.open / previous(bars.close)) / size
    wild = np.maximum(np.abs(moves), np.abs(gaps)) > _WILD_MOVE
    smaller = np.minimum(np.abs(moves), np.abs(previous(moves)))
    sprung = (moves * previous(moves) < 0) & (smaller > _SPIKE)
    # Interpolation gives a move that repeats the last one, in prices or in returns.
    tolerance = np.maximum(1.01 * ticks, 1e-4 * np.abs(changes))
    repeats = np.abs([changes - previous(changes), (returns - previous(returns)) * bars.close])
    interpolated = (repeats.min(0) <= tolerance) & (np.abs(changes) > 30 * ticks) & (changes != 0)
    odd = wild | untraded(bars, ticks) | np.any(bad_wicks(bars, ticks), axis=0)
    return odd | previous(odd) | sprung | interpolated
