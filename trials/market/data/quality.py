"""Warns about bars that read cleanly but could mislead a study."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trials.market.data.series import NANOSECONDS, Bars, Floats, Mask

_SPLIT_SIZED = np.log(1.4)
_GAP_DEVIATIONS = 12
_LEAST_GAP = 0.02
_STALE_BARS = 5
_COPIED_SHARE = 0.3
_DAY = 86_400 * NANOSECONDS
_SAMPLE = 200_000
# Real predictors of the next return stay far below this.
_FORESIGHT = 0.3
# The same holds for this, against the return of the next few bars.
_FURTHER_FORESIGHT, _HORIZONS = 0.5, (3, 10, 30, 100)


def flagged_warning(bars: Bars, flagged: Mask, what: str, advice: str) -> list[str]:
    """Counts the flagged bars in a warning, if there are any. `flagged` may omit the first bar."""
    if not (count := int(flagged.sum())):
        return []
    first = bars.timestamp(int(flagged.argmax()) + len(bars) - len(flagged))
    return [f"{what} at {count:,} {'bar' if count == 1 else 'bars'}, first at {first}. {advice}"]


def data_warnings(bars: Bars, unused_adjustment: Floats | None, *, has_open: bool) -> list[str]:
    """Returns warnings about jumps, gaps, and inconsistent, stale or copied prices.

    `unused_adjustment` is Adj Close over Close, where the study trades the plain closes. `has_open`
    says whether the file gave the opens.
    """
    if len(bars) < 2:
        return []
    found = []

    def warn(flagged: Mask, what: str, advice: str) -> None:
        found.extend(flagged_warning(bars, flagged, what, advice))

    moves, waits = _distance(bars.close[1:], bars.close[:-1]), np.diff(bars.time)
    outsized = _GAP_DEVIATIONS * 1.4826 * np.median(_sample(moves))
    if unused_adjustment is not None:
        steps = _distance(unused_adjustment[1:], unused_adjustment[:-1])
        advice = "Set task.adjusted to true."
        warn(steps > _SPLIT_SIZED, "Close and Adj Close part by a split-sized jump", advice)
    jumps = moves > max(_SPLIT_SIZED, outsized / 2)
    warn(jumps, "The close makes a split-sized jump", "Check for splits and mistyped prices.")
    gaps = _distance(bars.open[1:], bars.close[:-1])
    warn(
        (gaps > max(outsized, _LEAST_GAP)) & ~jumps,
        "The open is far from the last close",
        "Check for splits or contract rolls: futures must be back-adjusted, by ratio.",
    )
    warn(bars.high < bars.low, "The high is below the low", "Check task.columns.")
    outside = (bars.close > bars.high) | (bars.close < bars.low)
    if outside.any():
        outside = (bars.close > 1.01 * bars.high) | (bars.close < bars.low / 1.01)
    warn(outside & (bars.high >= bars.low), "The close is outside its bar", "Check task.columns.")
    warn(_long(waits), "A long gap in time ends", "Its whole move counts as one bar's return.")
    warn(_stale(moves == 0), "The close is stale", "Check for a halt, or for filled-in prices.")
    if has_open:
        warn(
            _copied(gaps == 0, moves == 0, waits),
            "The open merely copies the last close",
            "Unless the market never shuts, orders at the open get a price that nobody could.",
        )
    return found


def _distance(one: Floats, other: Floats) -> NDArray[np.float32]:
    """Returns |log(one / other)|, which is 0 exactly where the two are equal.

    It works in single precision, which is enough for a warning.
    """
    change = np.subtract(one, other, out=np.empty(len(one), np.float32))
    np.log1p(np.divide(change, other, out=change), out=change)
    return np.abs(change, out=change)


def _sample(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // _SAMPLE + 1]


def _long(waits: NDArray[np.int64]) -> Mask:
    """Flags the unusually long waits between bars.

    Nights and weekends recur, so the yardstick is the wait that comes about every other week.
    """
    place = min(max(3, int(waits.sum(dtype=float) / (14 * _DAY))), len(waits) // 2 + 1)
    usual = np.median(_sample(waits))
    longer = np.sort(waits[waits > usual])
    recurring = longer[-place] if len(longer) >= place else usual
    return waits > int(max(2.5 * recurring, 5 * usual))


def _stale(unchanged: Mask) -> Mask:
    """Flags the runs of unchanged closes that are too long to be chance.

    On a coarse tick a close often repeats, so a short run shows nothing.
    """
    if not unchanged.any():
        return unchanged
    edges = np.flatnonzero(np.diff(np.r_[False, unchanged, False]))
    lengths = edges[1::2] - edges[::2]
    chance = min(len(lengths) / max(1, (~unchanged).sum()), 0.9)
    stale = (lengths >= _STALE_BARS) & (len(unchanged) * chance**lengths < 0.01)
    flagged = unchanged.copy()
    flagged[unchanged] = np.repeat(stale | (unchanged.mean() > 0.5), lengths)
    return flagged


def _copied(same: Mask, unchanged: Mask, waits: NDArray[np.int64]) -> Mask:
    """Flags the opens that equal the last close, if suspiciously many do.

    Within a session the two are rightly equal, so only bars that follow a break count.
    """
    after_break = (waits > min(0.9 * _DAY, 10 * np.median(_sample(waits)))) & ~unchanged
    copied = same & after_break
    return copied & (copied.sum() > max(10, _COPIED_SHARE * after_break.sum()))


def foresight_warnings(bars: Bars, features: dict[str, Floats]) -> dict[str, str]:
    """Warns, by name, of each feature that follows later returns too closely to be true."""
    if not features or len(bars) < 30:
        return {}
    returns, logs = bars.returns, np.log(bars.close)
    following = returns[2:]
    usual = max(
        _FORESIGHT, 5 / len(following) ** 0.5, 1.5 * _rank_correlation(returns[1:-1], following)
    )
    later = {"the next bar's return": (following, usual)}
    for ahead in (each for each in _HORIZONS if len(bars) > 30 * each):
        # Overlapping returns hold fewer independent figures, and a price alone seems to know them.
        bar = max(_FURTHER_FORESIGHT, 5 * (ahead / len(bars)) ** 0.5)
        later[f"the next {ahead} bars' return"] = (logs[1 + ahead :] - logs[1:-ahead], bar)
    found: dict[str, str] = {}
    for name, values in features.items():
        for what, (future, bar) in later.items():
            views = (values[1:], np.diff(values))
            strength = max(_rank_correlation(each[: len(future)], future) for each in views)
            if strength > bar and name not in found:
                found[name] = (
                    f"{name} seems to know the future: its correlation with {what} is "
                    f"{strength:.2f}. A feature must be known at its bar's close."
                )
    return found


def _rank_correlation(one: Floats, other: Floats) -> float:
    """Returns the absolute Spearman correlation, or 0 where it is undefined."""
    size = abs(pd.DataFrame({0: _sample(one), 1: _sample(other)}).corr("spearman", 25).iloc[0, 1])
    return float(np.nan_to_num(size))
