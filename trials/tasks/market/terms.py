"""Fits a market's terms to its training bars, so that no later price shapes them."""

import numpy as np

from trials.bars.series import Bars, Floats
from trials.contract import Message

LOOKBACK = 64
"""An observation looks back over this many bars. No order is placed before they have passed."""

LEAD = 2 * LOOKBACK
"""No observation or fill depends on more than this many bars before its own."""

_TICK_SAMPLE = 1_000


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
    follows_tick: bool = False
    """The tick is read from the latest bars, and `tick_size` serves only where they stand still."""
    counts_bars: bool = False
    """Each stretch of bars is annualised by its own, and `bars_per_year` is the whole file's."""

    def ticks(self, bars: Bars) -> Floats:
        from trials.bars.ticks import trailing_ticks  # It loads SciPy.

        if self.follows_tick:
            return trailing_ticks(bars, self.tick_size)
        return self.tick_size * bars.adjustment

    def yearly(self, bars: Bars) -> float:
        """Returns how many bars like these make a year."""
        if not self.counts_bars:
            return self.bars_per_year
        return bars.yearly(usual=self.bars_per_year, usual_seconds=self.bar_seconds)


def infer_tick_size(bars: Bars) -> float:
    """Returns the usual quoted tick of the latest bars, or 0 where their prices lie on no grid."""
    from trials.bars.ticks import trailing_ticks

    latest = bars[-_TICK_SAMPLE:]
    ticks = trailing_ticks(latest, fallback=np.nan) / latest.adjustment
    known = ticks[~np.isnan(ticks)]
    return float(f"{np.quantile(known, 0.5, method='higher'):.6g}") if known.size else 0.0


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
        follows_tick=tick_size is None,
        counts_bars=bars_per_year is None,
        features=tuple(
            FeatureScale(name=name, mean=float(values.mean()), deviation=float(values.std()) or 1)
            for name, values in training.features.items()
        ),
    )
