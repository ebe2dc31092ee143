"""Remembers which bars a policy came from, and warns when it is given unsuitable ones."""

import math
import time
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from trials.market.data.basket import Basket
from trials.market.data.prices import untraded
from trials.market.data.series import DAY, NANOSECONDS, Bars, iso_times
from trials.market.env.config import MarketConfig

_SPREAD_OUT, _LATEST = 100, 40
_LEAST_COMMON = 12
_SAME_RETURNS, _SAME_RETURNS_AT_OTHER_PRICES = 0.8, 0.98
_RECENT = 500
_OTHER_LENGTH = 1.9
_WILDER, _DEVIATIONS = 4, 5


class Provenance(BaseModel):
    """Holds times in nanoseconds since 1970, and a few of the study's bars to know them by."""

    searched_from: int
    searched_until: int
    """The policy was trained, or chosen, on the bars from the one time to the other."""
    landmarks: list[tuple[int, float, float]]
    """Each is a bar's time, close and return."""
    columns: list[str]
    """What the study's latest bars held, beside their closes."""
    deviation: float | None = None
    """The deviation of a bar's return. Without it, the policy's market config has one."""

    @classmethod
    def of(cls, bars: Bars, searched: tuple[int, int], landmarks: int = _SPREAD_OUT) -> Self:
        spread = np.linspace(1, len(bars) - 1, landmarks).astype(int)
        rows = np.unique(np.r_[spread, np.arange(len(bars) - _LATEST, len(bars))])
        columns = (bars.time[rows], bars.close[rows], bars.returns[rows].round(6))
        return cls(
            searched_from=searched[0],
            searched_until=searched[1],
            landmarks=list(zip(*(each.tolist() for each in columns), strict=True)),
            columns=_columns(bars),
            deviation=float(bars.returns[1:].std()) or None,
        )


def provenance_fields(basket: Basket | None, searched: int) -> dict[str, Any]:
    """Returns the manifest's record of bars whose first `searched` dates shaped the policy."""
    if basket is None:
        return {"provenance": None}
    dates = basket.calendar.time
    times = int(dates[0]), int(dates[searched - 1]) + basket.daily * (DAY - 1)
    if basket.alone:
        return {"provenance": Provenance.of(basket.calendar, times)}
    each = {s: Provenance.of(bars, times, landmarks=0) for s, bars in basket.instruments.items()}
    return {"provenances": each}


def _columns(bars: Bars) -> list[str]:
    recent = bars[-_RECENT:]
    top, bottom = np.maximum(recent.open, recent.close), np.minimum(recent.open, recent.close)
    held = {
        "opens": recent.open[1:] != recent.close[:-1],
        "highs and lows": (recent.high > top) | (recent.low < bottom),
        "volumes": recent.volume > 0,
    }
    return [name for name, found in held.items() if found.any()]


def form_warnings(bars: Bars, config: MarketConfig, provenance: Provenance | None) -> list[str]:
    """Warns where the bars behind an order are not laid out as the study's were."""
    found, held = [], _columns(bars)
    if provenance and (lost := [name for name in provenance.columns if name not in held]):
        found.append(
            f"The study's bars had {', '.join(lost)}, and these have none, so the policy sees "
            "what it was not trained on. Give it the same columns."
        )
    latest = bars[-_LATEST:]
    if abs(math.log(latest.bar_seconds / config.bar_seconds)) > math.log(_OTHER_LENGTH):
        given, own = (pd.Timedelta(seconds=each.bar_seconds) for each in (latest, config))
        found.append(
            f"The latest bars have a length of {given}, but the policy was trained on bars of "
            f"{own}. Resample them before you trade the order."
        )
    return found


def mismatch(bars: Bars, config: MarketConfig, provenance: Provenance | None) -> str | None:
    """Says why the bars are plainly not those of the policy's instrument, if they are not."""
    own = bars.returns[1:][-_RECENT:].std()
    usual = (config.scaled and provenance and provenance.deviation) or config.return_deviation
    if provenance:
        times, closes, returns = map(np.array, zip(*provenance.landmarks, strict=True))
        _, here, there = np.intersect1d(bars.time[1:], times, return_indices=True)
        if len(here) >= _LEAST_COMMON:
            # Ranks, so that one split in an unadjusted file decides nothing.
            pair = pd.DataFrame({0: bars.returns[here + 1], 1: returns[there]})
            likeness = float(np.nan_to_num(pair.corr("spearman").iloc[0, 1]))
            repriced = abs(np.median(np.log(bars.close[here + 1] / closes[there]))) > 0.4
            if likeness >= (_SAME_RETURNS_AT_OTHER_PRICES if repriced else _SAME_RETURNS):
                return None
            return f"on the same dates, their returns and the study's correlate by {likeness:.2f}"
        waits = np.abs(times[:, None] - bars.time[[0, -1]])
        landmark, end = np.unravel_index(waits.argmin(), waits.shape)
        close, between = bars.close[[0, -1]][end], waits.min() / NANOSECONDS / config.bar_seconds
        reach = _DEVIATIONS * max(own, usual) * math.sqrt(between + 1)
        if abs(math.log(close / closes[landmark])) > max(reach, math.log(1.5)):
            return (
                f"they are priced at {close:.6g}, and the study's were at {closes[landmark]:.6g} "
                f"on {iso_times(times[[landmark]])[0]}"
            )
    if not 1 / _WILDER < own / usual < _WILDER:
        return f"they move {own / usual:.2g} times as much as its training bars"
    return None


def staleness_warnings(bars: Bars, config: MarketConfig) -> list[str]:
    """Warns of a file that has missed a bar by now, and of a last bar on which nothing traded."""
    recent, found = bars[-_RECENT:], []
    age = time.time() - int(bars.time[-1]) / NANOSECONDS
    longest_break = np.sort(np.diff(recent.time))[-2:][0] / NANOSECONDS
    if age > longest_break + 2 * config.bar_seconds:
        old = f"{age / 86_400:,.0f} days" if age > 2 * 86_400 else f"{age / 3_600:.1f} hours"
        found.append(
            f"The last bar, at {bars.timestamp(-1)}, is {old} old, so the order is stale. Bring "
            "the file up to date before you trade it."
        )
    if untraded(recent, config.ticks(recent))[-1]:
        found.append("Nothing seems to have traded in the last bar, so its close may be stale.")
    return found
