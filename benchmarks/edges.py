"""Synthetic markets with several kinds of edge, and the Sharpe of the rule that knows each."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from trials.bars.builtin import bars_along

_DEVIATION, _MOVES, _COST = 0.01, 64, 1e-4

EDGES: dict[str, Callable[[np.ndarray, float], float]] = {
    # Each turns the last returns, in deviations, and a user's feature into a signal of size 1.
    "momentum": lambda recent, feature: recent[-1],
    "reversal": lambda recent, feature: -recent[-2],
    "trend": lambda recent, feature: recent[-10:].sum() / 10**0.5,
    "non-linear": lambda recent, feature: (abs(recent[-1]) - 0.8) / 0.6,
    "feature": lambda recent, feature: feature,
}


def edged_market(kind: str, strength: float, count: int, seed: int) -> tuple[pd.DataFrame, float]:
    """Daily bars with the columns `signal` and `decoy`, and the reference Sharpe on them."""
    random = np.random.default_rng(seed)
    walks = random.normal(0, _MOVES**-0.5, (count, _MOVES)).cumsum(axis=1)
    feature, decoy = random.normal(size=(2, count))
    signal, returns = np.zeros(count), walks[:, -1].copy()
    for bar in range(10, count):
        signal[bar] = EDGES[kind](returns[bar - 10 : bar], feature[bar - 1])
        returns[bar] += strength * signal[bar]
    ramp = np.arange(1, _MOVES + 1) / _MOVES
    paths = 1 + _DEVIATION * (walks + strength * signal[:, None] * ramp)
    volume = random.lognormal(13, 0.3, count).round()
    bars = bars_along(paths, volume, end="2025-12-31").assign(signal=feature, decoy=decoy)
    position = (signal / 2).clip(-1, 1)
    net = position * returns * _DEVIATION - np.abs(np.diff(position, prepend=0)) * _COST
    return bars, float(net.mean() / net.std() * 261**0.5)
