"""Computes what the agent sees at a bar's close. Every window trails, so no later bar can show."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trials.bars.series import NANOSECONDS, Bars, Floats
from trials.tasks.market.terms import LOOKBACK, MarketTerms

RECENT_RETURNS = 5
_MOMENTUM_BARS = (10, 20, 60)
_SHORT_WINDOW = 16
_FIXED_COLUMNS = 18
_CLIP = 5.0
_DAY = 86_400


def _trailing_mean(values: Floats, window: int) -> Floats:
    return pd.Series(values).rolling(window, min_periods=1).mean().to_numpy()


def _lagged(values: Floats, lag: int) -> Floats:
    return np.r_[np.full(lag, values[0]), values][: len(values)]


def trailing_deviation(bars: Bars, terms: MarketTerms, window: int = LOOKBACK) -> Floats:
    """Returns the standard deviation of one bar's return over the trailing `window`, for each bar.

    A floor keeps a stale stretch from magnifying the next move.
    """
    deviation = pd.Series(bars.returns).rolling(window, min_periods=2).std().to_numpy()
    return np.fmax(deviation, 0.01 * terms.return_deviation)


def observation_size(terms: MarketTerms) -> int:
    return _FIXED_COLUMNS + len(terms.features)


def observations(bars: Bars, terms: MarketTerms) -> NDArray[np.float32]:
    """Returns the observations, [bars, size]. The last column is left at 0 for the exposure."""
    returns, deviation = bars.returns, trailing_deviation(bars, terms)
    span = np.maximum(bars.high - bars.low, 0)
    relative_span = span / bars.close / deviation
    place = np.divide(
        2 * bars.close - bars.high - bars.low, span, np.zeros(len(bars)), where=span > 0
    )
    volume = np.maximum(bars.volume, 0)
    usual_volume = _trailing_mean(volume, _SHORT_WINDOW)
    relative_volume = np.divide(volume, usual_volume, np.ones(len(bars)), where=usual_volume > 0)
    days = (bars.time // NANOSECONDS) % (7 * _DAY) / _DAY
    columns = [
        *(_lagged(returns, lag) / deviation for lag in range(RECENT_RETURNS)),
        *(
            np.log(bars.close / _lagged(bars.close, lag)) / (deviation * lag**0.5)
            for lag in _MOMENTUM_BARS
        ),
        np.log(deviation / terms.return_deviation),
        np.log(trailing_deviation(bars, terms, _SHORT_WINDOW) / deviation),
        relative_span - _trailing_mean(relative_span, _SHORT_WINDOW),
        place,
        np.log(np.maximum(relative_volume, 0.05)),
        *(wave(2 * np.pi * days / period) for period in (1, 7) for wave in (np.sin, np.cos)),
        *((bars.features[each.name] - each.mean) / each.deviation for each in terms.features),
    ]
    assert len(columns) + 1 == observation_size(terms)
    table = np.zeros((len(bars), len(columns) + 1), dtype=np.float32)
    for index, column in enumerate(columns):
        table[:, index] = np.clip(column, -_CLIP, _CLIP)
    return table
