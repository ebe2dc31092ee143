"""Generates markets whose edge is known, with the Sharpe ratio of the rule that knows it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from trials.market.io.builtin import bars_along
from trials.maths.performance import sharpe

_DEVIATION, _MOVES, _COST, _DAYS_A_YEAR = 0.01, 64, 1e-4, 261

EDGES: dict[str, Callable[[np.ndarray, float], float]] = {
    # Each turns the last returns, in deviations, and a user's feature into a signal of size 1.
    "momentum": lambda recent, feature: recent[-1],
    "reversal": lambda recent, feature: -recent[-2],
    "trend": lambda recent, feature: recent[-10:].sum() / 10**0.5,
    "non-linear": lambda recent, feature: (abs(recent[-1]) - 0.8) / 0.6,
    "feature": lambda recent, feature: feature,
}


def _walks(random: np.random.Generator, count: int) -> np.ndarray:
    """Draws the path inside each bar, in deviations of a bar's return: [bars, moves]."""
    return random.normal(0, _MOVES**-0.5, (count, _MOVES)).cumsum(axis=1)


def _daily_bars(random: np.random.Generator, walks: np.ndarray, pull: np.ndarray) -> pd.DataFrame:
    """Spreads each bar's expected return, `pull`, evenly along its walk."""
    paths = 1 + _DEVIATION * (walks + pull[:, None] * np.arange(1, _MOVES + 1) / _MOVES)
    return bars_along(paths, random.lognormal(13, 0.3, len(walks)).round(), end="2025-12-31")


def _informed_returns(signal: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """The rule holds half of the signal, up to its equity, and pays for market orders."""
    position = (signal / 2).clip(-1, 1)
    return position * returns * _DEVIATION - np.abs(np.diff(position, prepend=0)) * _COST


def edged_market(kind: str, strength: float, count: int, seed: int) -> tuple[pd.DataFrame, float]:
    """Returns daily bars with the columns `signal` and `decoy`, and the reference Sharpe ratio."""
    random = np.random.default_rng(seed)
    walks = _walks(random, count)
    feature, decoy = random.normal(size=(2, count))
    signal, returns = np.zeros(count), walks[:, -1].copy()
    for bar in range(10, count):
        signal[bar] = EDGES[kind](returns[bar - 10 : bar], feature[bar - 1])
        returns[bar] += strength * signal[bar]
    bars = _daily_bars(random, walks, strength * signal).assign(signal=feature, decoy=decoy)
    return bars, sharpe(_informed_returns(signal, returns), _DAYS_A_YEAR)


def write_market(
    path: Path, seed: int, *, phi: float = 0.0, drift: float = 0.0, count: int = 20_000
) -> dict[str, float]:
    """Writes daily bars in which each return is `drift`, plus `phi` of the last one, plus noise.

    It returns the reference Sharpe ratio on the default validation and test segments.
    """
    random = np.random.default_rng(seed)
    walks = _walks(random, count)
    returns = lfilter([1], [1, -phi], walks[:, -1] + drift / _DEVIATION)
    _save(_daily_bars(random, walks, returns - walks[:, -1]), path)
    net = _informed_returns(np.sign(phi) * np.r_[0, returns[:-1]], returns)
    _, validation, test = np.split(net, [int(0.6 * count), int(0.8 * count)])
    return {"validation": sharpe(validation, _DAYS_A_YEAR), "test": sharpe(test, _DAYS_A_YEAR)}


def write_bouncing_market(path: Path, seed: int, *, tick: float, count: int = 20_000) -> None:
    """Writes minute bars of a random walk whose trades print at the bid or one tick above it."""
    random = np.random.default_rng(seed)
    moves = random.normal(0, 1.2 * _MOVES**-0.5, count * _MOVES)
    ticks = np.floor(20_000 + moves.cumsum()) + random.integers(0, 2, len(moves))
    minutes = pd.date_range(end="2025-12-31", periods=count, freq="min", name="Date")
    bars = pd.Series(tick * ticks, minutes.repeat(_MOVES)).resample("min").ohlc()
    _save(bars.assign(volume=random.integers(100, 2_000, count)).reset_index(), path)


def _save(bars: pd.DataFrame, path: Path) -> None:
    bars.to_csv(path, index=False, float_format="%.8g")
