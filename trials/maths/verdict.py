"""Judges whether a series of test returns shows an edge."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from arch.bootstrap import StationaryBootstrap, optimal_block_length
from numpy.typing import NDArray

from trials.maths.performance import sharpe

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
    """It is the share of resamples that show no gain."""


@dataclass(frozen=True)
class Judgement:
    net: Estimate
    timing: Estimate
    """It is for what is left after taking out the policy's average exposure to the instrument."""

    @property
    def edge(self) -> bool:
        return self.net.low > 0 and self.timing.low > 0


def judge(
    *,
    net: NDArray[np.float64],
    position: NDArray[np.float64],
    instrument: NDArray[np.float64],
    bars_per_year: float,
    seed: int,
    resamples: int = _RESAMPLES,
) -> Judgement:
    """Estimates the Sharpe ratios of a policy's net returns and of its timing.

    `net` holds the policy's returns after costs, and `instrument` those of what it trades. All
    arrays are [bars]. Intervals come from the stationary bootstrap (Politis and Romano).
    """
    assert net.shape == position.shape == instrument.shape
    series = np.stack([net, net - position.mean() * instrument], axis=1)
    ratios = _resampled_ratios(series, seed, resamples)
    estimates = []
    for values, drawn in zip(series.T, ratios.T, strict=True):
        low, high = (np.quantile(drawn, [0.05, 0.95]) * math.sqrt(bars_per_year)).tolist()
        estimates.append(Estimate(sharpe(values, bars_per_year), low, high, _p_value(drawn)))
    return Judgement(*estimates)


def paired_error(
    *, first: NDArray[np.float64], second: NDArray[np.float64], bars_per_year: float, seed: int
) -> float:
    """Returns the standard error of the mean Sharpe ratio of `first` less that of `second`.

    Both hold returns on the same bars, as [bars, policies], and are resampled by the same dates.
    """
    ratios, count = _resampled_ratios(np.c_[first, second], seed, _RESAMPLES), first.shape[1]
    gaps = ratios[:, :count].mean(axis=1) - ratios[:, count:].mean(axis=1)
    return float(gaps.std()) * math.sqrt(bars_per_year)


def _resampled_ratios(
    series: NDArray[np.float64], seed: int, resamples: int
) -> NDArray[np.float64]:
    """Turns returns, as [bars, series], into Sharpe ratios a bar, as [resamples, series]."""
    # A long series is resampled in cells of consecutive bars, each reduced to its sums.
    bars, split = len(series), 1 + series.shape[1]
    starts = np.arange(0, bars, math.ceil(bars / _MOST_CELLS))
    cells = np.add.reduceat(np.c_[np.ones(bars), series, series**2], starts)
    bootstrap = StationaryBootstrap(_block_length(cells[:, 1:split]), cells, seed=seed)
    draws = (bootstrap.update_indices() for _ in range(resamples))
    sums = np.array([np.bincount(rows, minlength=len(cells)) @ cells for rows in draws])
    count, means, squares = sums[:, :1], sums[:, 1:split] / sums[:, :1], sums[:, split:]
    deviations = np.sqrt(np.maximum(squares - count * means**2, 0) / (count - 1))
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
