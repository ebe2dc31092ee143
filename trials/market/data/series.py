"""Holds one instrument's bars, and summarises trailing windows of them."""

import hashlib
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save

from trials.common.errors import InputError
from trials.common.files import write_atomically

Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

FORMAT_VERSION = "1"
NANOSECONDS = 1_000_000_000
DAY = 86_400 * NANOSECONDS
_SECONDS_A_YEAR = 365.25 * 86_400
_FOUR_WEEKS = 28 * DAY
_FEATURE_PREFIX = "feature:"


@dataclass(frozen=True)
class Bars:
    """Holds price bars, oldest first. `time` is in nanoseconds since 1970 in UTC."""

    time: NDArray[np.int64]
    open: Floats
    high: Floats
    low: Floats
    close: Floats
    volume: Floats
    adjustment: Floats
    """What each bar's prices were multiplied by, which is 1 unless they are adjusted."""
    features: dict[str, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice) -> "Bars":
        prices = (values[rows] for name, values in vars(self).items() if name != "features")
        features = {name: self.features[name][rows] for name in sorted(self.features)}
        return Bars(*prices, features=features)  # type: ignore[misc]

    @property
    def returns(self) -> Floats:
        """Returns the simple returns from close to close, with 0 for the first bar."""
        return np.diff(self.close, prepend=self.close[0]) / np.r_[self.close[0], self.close[:-1]]

    @property
    def bars_per_year(self) -> float:
        seconds = (int(self.time[-1]) - int(self.time[0])) / NANOSECONDS
        return (len(self) - 1) * _SECONDS_A_YEAR / seconds

    @property
    def bar_seconds(self) -> float:
        return float(np.median(np.diff(self.time))) / NANOSECONDS

    def yearly(self, *, usual: float, usual_seconds: float) -> float:
        """Counts how many bars like these make a year, given their file's count and bar length."""
        if len(self) < 2:
            return usual
        # A few days hold too many or too few nights and weekends to count by.
        brief = self.time[-1] - self.time[0] < _FOUR_WEEKS
        if brief and math.isclose(self.bar_seconds, usual_seconds, rel_tol=0.1):
            return usual
        # Nor should a holiday more or less give a regular file three ways of counting.
        alike = math.isclose(self.bars_per_year, usual, rel_tol=0.01)
        return usual if alike else self.bars_per_year

    def row_at(self, time: int) -> int:
        """Counts the bars before `time`, which gives the row of the first at or after it."""
        return int(np.searchsorted(self.time, time))

    def timestamp(self, index: int) -> str:
        return str(iso_times(self.time[[index]])[0])

    @classmethod
    def at(cls, time: NDArray[np.int64]) -> "Bars":
        """Returns bars that have times but no prices, and so take no more memory."""
        ones = np.broadcast_to(1.0, len(time))
        return cls(time, ones, ones, ones, ones, ones, ones)

    def times_only(self) -> "Bars":
        return self.at(self.time.copy())

    def with_late_features(self) -> "Bars":
        late = {name: np.r_[values[:1], values[:-1]] for name, values in self.features.items()}
        return replace(self, features=late)

    def content_hash(self) -> str:
        digest = hashlib.sha256()
        for name, values in self.arrays().items():
            digest.update(name.encode())
            digest.update(values.tobytes())
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        write_atomically(path, save(self.arrays(), {"bars_version": FORMAT_VERSION}))

    @classmethod
    def load(cls, path: Path) -> "Bars":
        with safe_open(path, framework="numpy") as file:
            version = (file.metadata() or {}).get("bars_version")
            if version != FORMAT_VERSION:
                raise InputError(f"{path} holds bars in format {version}. Upgrade rainbow-hpo.")
            return cls.from_arrays({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118

    def arrays(self) -> dict[str, NDArray[Any]]:
        arrays = {name: values for name, values in vars(self).items() if name != "features"}
        arrays |= {_FEATURE_PREFIX + name: self.features[name] for name in sorted(self.features)}
        return {name: np.ascontiguousarray(values) for name, values in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> "Bars":
        names = [name for name in arrays if name.startswith(_FEATURE_PREFIX)]
        features = {name.removeprefix(_FEATURE_PREFIX): arrays.pop(name) for name in names}
        return cls(**arrays, features=features)


def iso_times(nanoseconds: NDArray[np.int64]) -> NDArray[np.str_]:
    moments = nanoseconds.astype("datetime64[ns]")
    if (nanoseconds % NANOSECONDS).any():
        return np.datetime_as_string(moments, unit="us", timezone="UTC")
    return np.datetime_as_string(moments, unit="s", timezone="UTC")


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
