"""Measures the performance of a series of simple returns."""

import math
from statistics import NormalDist
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_NORMAL = NormalDist()
# Below this, a series is constant but for rounding, and its Sharpe ratio would be noise.
_LEAST_DEVIATION = 1e-14
_BEYOND_CHANCE = 3

Overlaps: TypeAlias = NDArray[np.intp] | None
"""For each return, it counts the earlier ones that cover some of the same time."""


def sharpe(returns: NDArray[np.float64], bars_per_year: float, overlaps: Overlaps = None) -> float:
    """Returns the annualised mean over the sample deviation, or 0 if the series does not vary."""
    deviation = float(returns.std(ddof=1)) if len(returns) > 1 else 0.0
    if deviation < _LEAST_DEVIATION:
        return 0.0
    yearly = bars_per_year / variance_ratio(returns, overlaps)
    return float(returns.mean()) / deviation * math.sqrt(yearly)


def variance_ratio(returns: NDArray[np.float64], overlaps: Overlaps) -> float:
    """Returns the variance of a long sum of the returns, over what independent ones would give.

    Returns that cover the same stretch of time share its moves, so their products count too
    (Hayashi and Yoshida 2005). Products that chance could explain do not.
    """
    if overlaps is None or len(returns) < 2:
        return 1.0
    centred, rows = returns - returns.mean(), np.arange(len(returns))
    sums = np.r_[0, centred.cumsum()]
    products = centred * (sums[rows] - sums[np.maximum(rows - overlaps, 0)])
    if products.sum() <= _BEYOND_CHANCE * np.linalg.norm(products):
        return 1.0
    return float(1 + 2 * products.sum() / (centred @ centred))


def sortino(returns: NDArray[np.float64], bars_per_year: float) -> float:
    """Returns the annualised mean over the root mean square of the losses, or 0 without a trade.

    A series with no loss is charged as if one bar had lost a typical bar's move.
    """
    typical = float(np.square(returns).mean()) if len(returns) else 0.0
    if math.sqrt(typical) < _LEAST_DEVIATION:
        return 0.0
    downside = float(np.square(returns.clip(max=0)).mean()) or typical / len(returns)
    return float(returns.mean()) / math.sqrt(downside / bars_per_year)


def skew_and_kurtosis(returns: NDArray[np.float64]) -> tuple[float, float]:
    """Returns the skew and the raw kurtosis, which is 3 for a normal distribution.

    A constant series counts as normal.
    """
    deviation = float(returns.std())
    if deviation < _LEAST_DEVIATION:
        return 0.0, 3.0
    standard = (returns - returns.mean()) / deviation
    return float((standard**3).mean()), float((standard**4).mean())


def wealth(returns: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns the wealth compounded from 1. An account that loses everything stays at 0."""
    return np.maximum(1 + returns, 0).cumprod(dtype=np.float64)


def drawdowns(returns: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns the fall of wealth from its running peak, as a fraction that is 0 or negative.

    The starting wealth of 1 counts as a peak.
    """
    compounded = wealth(returns)
    return compounded / np.maximum(np.maximum.accumulate(compounded), 1) - 1


def expected_best_sharpe(*, tries: int, variance: float) -> float:
    """Returns the expected best of `tries` Sharpe estimates of this variance, by luck alone."""
    if tries < 2:
        return 0.0
    first = _NORMAL.inv_cdf(1 - 1 / tries)
    second = _NORMAL.inv_cdf(1 - 1 / (tries * math.e))
    return math.sqrt(variance) * ((1 - np.euler_gamma) * first + np.euler_gamma * second)


def deflated_sharpe(
    *, per_bar: float, bars: int, skew: float, kurtosis: float, tries: int, variance: float
) -> float:
    """Returns the probability that the best of `tries` beats luck.

    It follows Bailey and López de Prado (2014). `per_bar` is the best Sharpe ratio, and `variance`
    is that of all the tries' ratios; neither is annualised.
    """
    spread = 1 - skew * per_bar + (kurtosis - 1) / 4 * per_bar**2
    margin = per_bar - expected_best_sharpe(tries=tries, variance=variance)
    return _NORMAL.cdf(margin * math.sqrt((bars - 1) / max(spread, _LEAST_DEVIATION)))


def detectable_sharpe(*, bars: int, bars_per_year: float) -> float:
    """Returns the true Sharpe ratio whose 90% interval clears zero four times in five."""
    return (_NORMAL.inv_cdf(0.95) + _NORMAL.inv_cdf(0.8)) * math.sqrt(bars_per_year / bars)
