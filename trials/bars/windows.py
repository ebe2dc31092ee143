"""Summarises trailing windows. Entry t covers entry t and those before it, and no later one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trials.bars.series import Floats


def trailing_sum(values: NDArray[Any], window: int) -> NDArray[Any]:
    totals = np.cumsum(values)
    totals[window:] -= totals[:-window].copy()
    return totals


def trailing_mean(values: NDArray[Any], window: int) -> Floats:
    return trailing_sum(values, window) / np.arange(1, len(values) + 1).clip(max=window)


def trailing_rank(values: Floats, window: int, rank: int, *, before: float) -> Floats:
    """Gives the value at `rank`, from 0 for the smallest. `before` stands for earlier entries."""
    from scipy import ndimage  # It is slow to load, and a worker seldom comes here.

    padded = np.r_[np.full(window - 1, before), values]
    return ndimage.rank_filter(padded, rank, window)[window // 2 :][: len(values)]


def previous(values: NDArray[Any]) -> NDArray[Any]:
    """Shifts the values one place later. The first stands for the one before itself."""
    return np.concatenate([values[:1], values[:-1]])
