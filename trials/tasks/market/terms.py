"""Fits a market's terms to its training bars, so that no later price shapes them."""

import numpy as np

from trials.bars.series import Bars
from trials.contract import Message

LOOKBACK = 64
"""An observation looks back over this many bars. No order is placed before they have passed."""

_TICK_SAMPLE = 5_000
# Many exports pass through single precision: 2208.05 is saved as 2208.050049.
_PRICE_ERROR = 1.2e-7
_TICKS = sorted(
    {float(f"{size}e{power}") for size in (1, 2, 2.5, 5) for power in range(-10, 4)}
    | {2.0**-power for power in range(3, 9)},
    reverse=True,
)


class FeatureScale(Message):
    name: str
    mean: float
    deviation: float


class MarketTerms(Message):
    """Holds all that turns bars into observations, fills and a score.

    Whatever depends on prices or features is fitted on the training bars only.
    """

    fee_bps: float
    spread_bps: float
    tick_size: float
    bars_per_year: float
    bar_seconds: float
    return_deviation: float
    adjusted: bool = False
    features: tuple[FeatureScale, ...] = ()


def infer_tick_size(bars: Bars) -> float:
    """Returns the coarsest grid that nearly all prices lie on, or 0 where they lie on none."""
    stride = max(1, len(bars) // _TICK_SAMPLE)
    quoted = [prices[::stride] / bars.adjustment[::stride] for prices in (bars.close, bars.high)]
    prices = np.concatenate(quoted)
    tolerance = _PRICE_ERROR * prices
    gaps = np.diff(np.unique(prices))
    if not gaps.size:
        return 0.0
    # Back-adjusted futures keep their steps but leave the round numbers.
    step = float(np.min(gaps, where=gaps > 4 * tolerance.max(), initial=gaps.max()))
    stepped = (np.abs(gaps / step - np.round(gaps / step)) < 0.02).mean() >= 0.99
    coarsest = float(f"{step:.4g}") if stepped else 0.0
    for tick in _TICKS:
        # Every price is close to a grid as fine as its own rounding.
        if tick < max(4 * np.median(tolerance), 0.9 * coarsest):
            break
        if (np.abs(prices - np.round(prices / tick) * tick) <= tolerance).mean() >= 0.99:
            return tick
    return coarsest


def fit_terms(
    bars: Bars,
    *,
    validation_start: int,
    fee_bps: float = 0.5,
    spread_bps: float = 1.0,
    tick_size: float | None = None,
    bars_per_year: float | None = None,
    adjusted: bool = False,
) -> MarketTerms:
    training = bars[:validation_start]
    return MarketTerms(
        fee_bps=fee_bps,
        spread_bps=spread_bps,
        tick_size=infer_tick_size(training) if tick_size is None else tick_size,
        bars_per_year=bars_per_year or bars.bars_per_year,
        bar_seconds=training.bar_seconds,
        return_deviation=float(training.returns[1:].std(ddof=1)),
        adjusted=adjusted,
        features=tuple(
            FeatureScale(name=name, mean=float(values.mean()), deviation=float(values.std()) or 1)
            for name, values in training.features.items()
        ),
    )
