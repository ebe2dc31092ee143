"""Applies Kelly sizing, a risk overlay on scoring and prediction that the agent never sees."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trials.bars.series import Floats
from trials.tasks.market.dimensions import TradingConfig


def kelly_scales(returns: Floats, traded: NDArray[np.bool_], config: TradingConfig) -> Floats:
    """Returns the Kelly scale of each order, with one entry more than `returns` has.

    Entry i scales the order placed when `returns[:i]` are known. `returns` and `traded` are those
    of the strategy without sizing.
    """
    floor, window = config.kelly_floor, config.kelly_window
    if floor >= 1:
        return np.ones(len(returns) + 1)
    recent = pd.Series(returns).rolling(window, min_periods=2)
    mean, variance = recent.mean().to_numpy(), recent.var().to_numpy()
    trades = pd.Series(traded, dtype=float).rolling(window, min_periods=1).sum().to_numpy()
    counts = (trades >= config.kelly_min_trades) & (variance > 0)
    kelly = np.divide(mean, variance, np.zeros(len(returns)), where=counts)
    scales = np.clip(config.kelly_fraction * kelly, floor, 1)
    return np.r_[1.0, np.where(counts, scales, 1.0)]
