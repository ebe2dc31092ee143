"""Provides the datasets that need no file: `nasdaq`, `planted` and `planted-basket`."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

_PLANTED_BARS = 20_000
_PLANTED_MEMORY = 0.2
_DAILY_DEVIATION = 0.01
_MOVES_A_BAR = 64
_COMMON = 0.2
TREND_MEMORY = 0.992
"""A planted basket's expected return keeps this share of itself from one day to the next."""


def nasdaq() -> pd.DataFrame:
    """Returns the NASDAQ Composite, daily from 1999 to 2018, as the `arch` package ships it."""
    package = find_spec("arch")  # Importing it would take over a second.
    assert package is not None and package.origin is not None
    table = pd.read_csv(Path(package.origin).parent / "data" / "nasdaq" / "nasdaq.csv.gz")
    return table.assign(Date=pd.to_datetime(table["Date"], format="%m/%d/%Y"))


def planted(
    count: int = _PLANTED_BARS, memory: float = _PLANTED_MEMORY, seed: int = 39
) -> pd.DataFrame:
    """Returns synthetic daily bars in which each return carries `memory` of the one before it.

    Highs and lows come from a path inside the bar, so limit orders get no free profit.
    """
    random = np.random.RandomState(seed)  # Its stream is frozen across NumPy versions.
    moves = random.normal(0, _DAILY_DEVIATION / _MOVES_A_BAR**0.5, (count, _MOVES_A_BAR))
    surprises = moves.sum(axis=1)
    expected = np.zeros(count)
    for bar in range(1, count):
        expected[bar] = memory * (expected[bar - 1] + surprises[bar - 1])
    paths = 1 + (moves + expected[:, None] / _MOVES_A_BAR).cumsum(axis=1)
    return bars_along(paths, random.lognormal(14, 0.25, count).round(), end="2024-12-31")


def bars_along(paths: np.ndarray, volume: np.ndarray, *, end: str) -> pd.DataFrame:
    """Returns daily bars that start at a price of 100 and end on the date `end`.

    `paths` is [bars, moves], and holds each bar's prices as multiples of its open.
    """
    closes = 100 * paths[:, -1].cumprod()
    opens = np.r_[100, closes[:-1]]
    return pd.DataFrame(
        {
            "Date": pd.bdate_range(end=end, periods=len(paths)),
            "Open": opens,
            "High": np.maximum(opens * paths.max(axis=1).clip(min=1), closes),
            "Low": np.minimum(opens * paths.min(axis=1).clip(max=1), closes),
            "Close": closes,
            "Volume": volume,
        }
    )


def planted_basket(
    dates: int = 10_000,
    instruments: int = 50,
    trend: float = 0.08,
    drift: float | np.ndarray = 0,
    seed: int = 39,
) -> pd.DataFrame:
    """Returns daily closes of instruments that each have a faint, slow trend of their own.

    `trend` is the deviation of the expected return and `drift` its mean, both in units of a day's
    noise. Instruments share a factor, have fat tails and wild spells, and list and delist.
    """
    random, shape = np.random.RandomState(seed), (dates, instruments)

    def slow(persistence: float) -> np.ndarray:
        shocks = random.normal(0, (1 - persistence**2) ** 0.5, shape)
        shocks[0] = random.normal(size=instruments)
        for day in range(1, dates):
            shocks[day] += persistence * shocks[day - 1]
        return shocks

    own = random.standard_t(6, shape) * (4 / 6) ** 0.5
    noise = _COMMON**0.5 * random.normal(size=(dates, 1)) + (1 - _COMMON) ** 0.5 * own
    deviations = np.exp(random.uniform(np.log(0.002), np.log(0.02), instruments) + slow(0.99) * 0.3)
    closes = 100 * np.cumprod(1 + deviations * (drift + trend * slow(TREND_MEMORY) + noise), axis=0)
    late, early = random.random_sample((2, instruments)) < np.array([[0.25], [0.1]])
    day = np.arange(dates)[:, None]
    listed = day >= late * random.randint(0, dates // 2, instruments)
    listed &= day < dates - early * random.randint(0, dates // 4, instruments)
    table = pd.DataFrame(np.where(listed, closes, np.nan)).rename(columns="P{:03}".format)
    return table.set_index(pd.bdate_range(end="2024-12-31", periods=dates, name="Date"))


BUILTIN: dict[str, Callable[[], pd.DataFrame]] = {
    "nasdaq": nasdaq,
    "planted": planted,
    "planted-basket": planted_basket,
}
BASKETS = ("planted-basket",)
SYNTHETIC = ("planted", *BASKETS)
