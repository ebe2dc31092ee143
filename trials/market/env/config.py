"""Fits a market's config to its training bars, so that no later price shapes them."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from trials.common.contract import Message
from trials.market.data.basket import ALONE
from trials.market.data.series import Bars, Floats

# The validation is walked in pieces side by side: stretches of one instrument, or a basket's legs.
STRETCH_BARS, MAX_STRETCHES = 128, 512
VALIDATION_LEG_BARS, SETTLING_BARS = 224, 32
RECENT_RETURNS = 5
LOOKBACK = 64
"""An observation looks back over this many bars. No order is placed before they have passed."""

LEAD = 2 * LOOKBACK
"""No observation or fill depends on more than this many bars before its own."""

YEAR_OF_DAYS = 260
_TICK_SAMPLE = 1_000


class FeatureScale(Message):
    name: str
    mean: float
    deviation: float


class Instrument(Message):
    """Holds the settings in which one instrument of a basket differs from the others."""

    symbol: str
    fee_bps: float
    spread_bps: float
    tick_size: float
    follows_tick: bool
    bars_per_year: float


class Scaling(Message):
    """Holds the settings that are fitted to training bars, and so fitted again for each refit."""

    return_deviation: float
    tick_size: float
    features: tuple[FeatureScale, ...]


class MarketConfig(Message):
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
    long_only: bool = False
    leverage: float | None = None
    funding_bps: float = 0.0
    borrow_bps: float = 0.0
    no_trade_band: float = 0.0
    """A change of position below this share of its full size is not traded."""
    volatility_target: float | None = None
    """With one, `return_deviation` is that of a bar's return at full exposure."""
    lookback: int = LOOKBACK
    """The longest window of an observation. No order is placed before it has passed."""
    instruments: tuple[Instrument, ...] = ()

    @property
    def scaled(self) -> bool:
        """Says whether positions are sized by volatility.

        Such a policy also sees longer windows and its costs, and places only market orders.
        """
        return self.volatility_target is not None

    @property
    def observation_size(self) -> int:
        return 18 + 4 * self.scaled + len(self.features)

    @property
    def styles(self) -> int:
        """Counts the ways of placing an order. The first three are the market orders."""
        return 3 if self.scaled else 9

    @property
    def actions(self) -> list[int]:
        """Lists those of the 45 actions that the policy may take, in the order of its outputs."""
        targets = range(2 * self.long_only, 5)
        return [9 * target + style for target in targets for style in range(self.styles)]

    @property
    def lead(self) -> int:
        """Counts the earlier bars that an observation or a fill can depend on."""
        return self.lookback + LOOKBACK + 4 * self.scaled

    @property
    def history_bars(self) -> int:
        """Counts the bars that fill every window, and then let a position settle from flat."""
        return self.lead + self.lookback + 1

    def each(self) -> dict[str, Self]:
        """Returns the config of each instrument, by its symbol."""
        shared = self.model_copy(update={"instruments": ()})
        own = {i.symbol: i.model_dump(exclude={"symbol"}) for i in self.instruments}
        return {s: shared.model_copy(update=keys) for s, keys in own.items()} or {ALONE: self}

    def rescaled(self, scaling: Scaling) -> Self:
        return self.model_copy(update=dict(scaling))

    def sized_to(self, volatility_target: float) -> Self:
        return self.model_copy(
            update={
                "volatility_target": volatility_target,
                "return_deviation": volatility_target / self.bars_per_year**0.5,
                "lookback": min(YEAR_OF_DAYS, max(LOOKBACK, round(self.bars_per_year))),
            }
        )

    def ticks(self, bars: Bars) -> Floats:
        from trials.market.data.prices import trailing_ticks  # It loads SciPy.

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
    from trials.market.data.prices import trailing_ticks

    latest = bars[-_TICK_SAMPLE:]
    ticks = trailing_ticks(latest, fallback=np.nan) / latest.adjustment
    known = ticks[~np.isnan(ticks)]
    return float(f"{np.quantile(known, 0.5, method='higher'):.6g}") if known.size else 0.0


def feature_scales(training: Iterable[Bars]) -> tuple[FeatureScale, ...]:
    """Measures each feature over all the instruments together."""
    columns = [bars.features for bars in training]
    pooled = {name: np.concatenate([each[name] for each in columns]) for name in columns[0]}
    return tuple(
        FeatureScale(name=name, mean=float(values.mean()), deviation=float(values.std()) or 1)
        for name, values in pooled.items()
    )


def fit_config(
    bars: Bars,
    *,
    validation_start: int,
    fee_bps: float = 0.5,
    spread_bps: float = 1.0,
    tick_size: float | None = None,
    bars_per_year: float | None = None,
    adjusted: bool = False,
) -> MarketConfig:
    training = bars[:validation_start]
    return MarketConfig(
        fee_bps=fee_bps,
        spread_bps=spread_bps,
        tick_size=infer_tick_size(training) if tick_size is None else tick_size,
        bars_per_year=bars_per_year or bars.bars_per_year,
        bar_seconds=training.bar_seconds,
        return_deviation=float(training.returns[1:].std(ddof=1)),
        adjusted=adjusted,
        follows_tick=tick_size is None,
        counts_bars=bars_per_year is None,
        features=feature_scales([training]),
    )
