"""Provides the datasets that need no file: `nasdaq` and `planted`."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

_PLANTED_BARS = 20_000
_PLANTED_MEMORY = 0.2
_DAILY_DEVIATION = 0.01
_MOVES_A_BAR = 64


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


BUILTIN: dict[str, Callable[[], pd.DataFrame]] = {"nasdaq": nasdaq, "planted": planted}
