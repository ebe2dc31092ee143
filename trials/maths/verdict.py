"""Judges whether a series of test returns shows an edge."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from arch.bootstrap import StationaryBootstrap, optimal_block_length
from numpy.typing import NDArray

from trials.maths.performance import Overlaps, sharpe, variance_ratio

_RESAMPLES = 2_000
_MOST_CELLS = 5_000
_FLAT = 1e-14


@dataclass(frozen=True)
class Estimate:
    """Holds an annualised Sharpe ratio with its 90% interval."""

    score: float
    low: float
    high: float
    p_value: float
    """The share of resamples that show no gain."""


@dataclass(frozen=True)
class Judgement:
    net: Estimate
    timing: Estimate
    """What is left after taking out the exposure that was known beforehand."""
    alpha: Estimate
    """What is left after a regression on the scaled long."""

    @property
    def edge(self) -> bool:
        return min(self.net.low, self.timing.low, self.alpha.low) > 0

    @property
    def p_value(self) -> float:
        return max(self.net.p_value, self.timing.p_value, self.alpha.p_value)


def judge(
    *,
    net: NDArray[np.float64],
    passive: NDArray[np.float64],
    long: NDArray[np.float64],
    bars_per_year: float,
    seed: int,
    resamples: int = _RESAMPLES,
    overlaps: Overlaps = None,
) -> Judgement:
    """Estimates the Sharpe ratios of a policy's net returns, of its timing and of its alpha.

    `passive` holds the returns of its usual exposure, and `long` those of the scaled long. All
    arrays are [bars]. Intervals come from the stationary bootstrap (Politis and Romano).
    """
    assert net.shape == passive.shape == long.shape
    series = np.stack([net, net - passive, residual(net, long)], axis=1)
    count, sums, squares, longs = _resampled_sums(
        series, seed, resamples, np.c_[long, long**2, long * series[:, 2]]
    )
    means, scatter = sums / count, squares - sums**2 / count
    # The slope is fitted again in each resample, since its error counts where the long gains.
    long_sum, long_squares, products = longs.T
    spread, shared = long_squares - long_sum**2 / count[:, 0], products - long_sum * means[:, 2]
    slope = np.divide(shared, spread, np.zeros(resamples), where=spread > _FLAT**2)
    means[:, 2] -= slope * long_sum / count[:, 0]
    scatter[:, 2] -= slope * shared
    estimates = []
    for values, drawn in zip(series.T, _ratios(count, means, scatter).T, strict=True):
        yearly = bars_per_year / variance_ratio(values, overlaps)
        low, high = (np.quantile(drawn, [0.05, 0.95]) * math.sqrt(yearly)).tolist()
        estimates.append(Estimate(sharpe(values, yearly), low, high, _p_value(drawn)))
    return Judgement(*estimates)


def residual(returns: NDArray[np.float64], long: NDArray[np.float64]) -> NDArray[np.float64]:
    """Takes out of `returns` their regression on `long`, and leaves in the intercept."""
    if long.std() <= _FLAT:
        return returns
    return returns - np.mean((long - long.mean()) * returns) / long.var() * long


def paired_error(
    *, first: NDArray[np.float64], second: NDArray[np.float64], bars_per_year: float, seed: int
) -> float:
    """Returns the standard error of the mean Sharpe ratio of `first` less that of `second`.

    Both hold returns on the same bars, as [bars, policies], and are resampled by the same dates.
    """
    count, sums, squares = _resampled_sums(np.c_[first, second], seed, _RESAMPLES)
    ratios, split = _ratios(count, sums / count, squares - sums**2 / count), first.shape[1]
    gaps = ratios[:, :split].mean(axis=1) - ratios[:, split:].mean(axis=1)
    return float(gaps.std()) * math.sqrt(bars_per_year)


def _resampled_sums(
    series: NDArray[np.float64], seed: int, resamples: int, *others: NDArray[np.float64]
) -> list[NDArray[np.float64]]:
    """Sums returns, shaped [bars, series], over each resample of the bars.

    It gives the count of bars, and then the sums of `series`, of their squares and of `others`.
    """
    # A long series is resampled in cells of consecutive bars, each reduced to its sums.
    bars = len(series)
    parts = [np.ones((bars, 1)), series, series**2, *others]
    starts = np.arange(0, bars, math.ceil(bars / _MOST_CELLS))
    cells = np.hstack([np.add.reduceat(part, starts) for part in parts])
    length = _block_length(cells[:, 1 : 1 + series.shape[1]])
    bootstrap = StationaryBootstrap(length, cells, seed=seed)
    draws = (bootstrap.update_indices() for _ in range(resamples))
    sums = np.array([np.bincount(rows, minlength=len(cells)) @ cells for rows in draws])
    return np.split(sums, np.cumsum([part.shape[1] for part in parts[:-1]]), axis=1)


def _ratios(
    count: NDArray[np.float64], means: NDArray[np.float64], scatter: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Returns Sharpe ratios a bar. `scatter` holds the sums of squares about the `means`."""
    deviations = np.sqrt(np.maximum(scatter, 0) / (count - 1))
    return np.divide(means, deviations, np.zeros_like(means), where=deviations > _FLAT)


def _p_value(drawn: NDArray[np.float64]) -> float:
    """Returns the share of the resampled ratios that show no gain.

    Beyond the last resample it follows a normal tail, since a large sweep needs tiny values.
    """
    if (losing := float((drawn <= 0).mean())) or not drawn.std():
        return losing
    return min(1 / len(drawn), NormalDist().cdf(-float(drawn.mean() / drawn.std())))


def _block_length(series: NDArray[np.float64]) -> int:
    """Returns the bootstrap's block length, by Politis and White's estimate.

    It is the longest of the series' estimates, but never so long that few blocks are left.
    """
    varying = series[:, series.std(axis=0) > _FLAT]
    if not varying.size:
        return 1
    with np.errstate(all="ignore"):
        lengths = np.nan_to_num(optimal_block_length(varying)["stationary"].to_numpy(), nan=1)
    return int(np.clip(np.ceil(lengths.max()), 1, max(1, len(series) // 10)))
