"""Computes what the agent sees at a bar's close. Every window trails, so no later bar can show."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trials.market.data.series import NANOSECONDS, Bars, Floats, Mask, previous, trailing_sum
from trials.market.env.config import LOOKBACK, RECENT_RETURNS, MarketConfig

_MOMENTUM_BARS = (10, 20, 60)
_SHORT_WINDOW = 16
_CALMEST = 0.25
_STILL, _STALE_RUN = 1e-9, 3
_CLIP = 5.0
_DAY = 86_400


def _trailing_mean(values: Floats, window: int) -> Floats:
    return pd.Series(values).rolling(window, min_periods=1).mean().to_numpy()


def _lagged(values: Floats, lag: int) -> Floats:
    return np.r_[np.full(lag, values[0]), values][: len(values)]


def trailing_deviation(bars: Bars, config: MarketConfig, window: int = LOOKBACK) -> Floats:
    """Returns the standard deviation of one bar's return over the trailing `window`, for each bar.

    A floor keeps a stale stretch from magnifying the next move.
    """
    floor = (_CALMEST if config.scaled else 0.01) * _usual_deviation(bars, config)
    return np.maximum(_deviation(bars, config, window), floor)


def stale(bars: Bars) -> Mask:
    """Marks each close that has stood still for three bars or more."""
    return trailing_sum(bars.returns == 0, _STALE_RUN) == _STALE_RUN


def _deviation(bars: Bars, config: MarketConfig, window: int) -> Floats:
    """Where it sizes positions, it leaves stale closes out: they would pass for a calm market."""
    returns = np.where(stale(bars), np.nan, bars.returns) if config.scaled else bars.returns
    return np.fmax(pd.Series(returns).rolling(window, min_periods=2).std().to_numpy(), 0)


def _usual_deviation(bars: Bars, config: MarketConfig) -> Floats | float:
    """An instrument of a basket may have no training bars, so its own last year has to serve."""
    if config.scaled:
        return np.maximum(_deviation(bars, config, config.lookback), _STILL)
    return config.return_deviation


def taker_rates(bars: Bars, config: MarketConfig, ticks: Floats) -> Floats:
    """Returns the cost of crossing the spread at each close, as a share of what is traded."""
    return config.fee_bps / 1e4 + np.maximum(config.spread_bps / 1e4, ticks / bars.close) / 2


def _slow_columns(bars: Bars, config: MarketConfig, deviation: Floats) -> list[Floats]:
    """Gives the trend over half and all of the longest window, a fading one, and the cost.

    Each return counts in the deviations of its own time, so that a wild spell outweighs no other.
    """
    window = config.lookback
    usual = np.maximum(previous(_deviation(bars, config, LOOKBACK)), _STILL)
    moves = np.clip(bars.returns / usual, -_CLIP, _CLIP)
    fading = np.arange(window, 0, -1.0)
    weights = (np.ones(window // 2), np.ones(window), fading)
    trends = [np.convolve(moves, each / np.linalg.norm(each))[: len(bars)] for each in weights]
    return [*trends, 10 * taker_rates(bars, config, config.ticks(bars)) / deviation]


def observations(bars: Bars, config: MarketConfig) -> NDArray[np.float32]:
    """Returns the observations, [bars, size]. The last column is left at 0 for the exposure."""
    returns, deviation = bars.returns, trailing_deviation(bars, config)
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
        np.log(deviation / _usual_deviation(bars, config)),
        np.log(trailing_deviation(bars, config, _SHORT_WINDOW) / deviation),
        relative_span - _trailing_mean(relative_span, _SHORT_WINDOW),
        place,
        np.log(np.maximum(relative_volume, 0.05)),
        *(wave(2 * np.pi * days / period) for period in (1, 7) for wave in (np.sin, np.cos)),
        *(_slow_columns(bars, config, deviation) if config.scaled else ()),
        *((bars.features[each.name] - each.mean) / each.deviation for each in config.features),
    ]
    assert len(columns) + 1 == config.observation_size
    table = np.zeros((len(bars), len(columns) + 1), dtype=np.float32)
    for index, column in enumerate(columns):
        table[:, index] = np.clip(column, -_CLIP, _CLIP)
    return table


def mirror_signs(config: MarketConfig) -> list[float]:
    """Returns -1 for each column that changes its sign if every rise is made a fall, and else 1.

    A user's feature is taken for a signal of direction, and the exposure is mirrored as well.
    """
    return [
        *[-1.0] * (RECENT_RETURNS + len(_MOMENTUM_BARS)),
        *[1.0] * 3,  # Volatilities and the range.
        -1.0,  # Where the bar closed in it.
        *[1.0] * 5,  # Volume and the clock.
        *[-1.0, -1.0, -1.0, 1.0] * config.scaled,  # Trends and the cost.
        *[-1.0] * (len(config.features) + 1),
    ]
