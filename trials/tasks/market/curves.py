"""Thins a test's returns into the curves that the report draws."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trials.bars.series import Floats, iso_times
from trials.maths.performance import drawdowns, wealth

_POINTS = 700


def curve(time: NDArray[np.int64], **series: Floats) -> dict[str, list[Any]]:
    """Returns each series' equity and drawdown. Each point keeps the deepest since the last."""
    ends = np.unique(np.linspace(0, len(time) - 1, _POINTS).astype(int))
    drawn: dict[str, list[Any]] = {"time": iso_times(time[ends]).tolist()}
    for name, returns in series.items():
        with np.errstate(over="ignore", invalid="ignore"):
            equity = wealth(returns)[ends]
            deepest = np.minimum.reduceat(drawdowns(returns), np.r_[0, ends[:-1] + 1])
        drawn[name] = [float(f"{value:.5g}") for value in np.nan_to_num(equity).clip(max=1e300)]
        drawn[f"{name}_drawdown"] = np.nan_to_num(deepest).round(4).tolist()
    return drawn


def at_volatility(returns: Floats, of: Floats) -> Floats:
    """Scales returns to the deviation of others, so that the higher curve has the higher Sharpe."""
    return returns * (of.std() / returns.std() if of.any() and returns.any() else 1)
