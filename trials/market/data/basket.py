"""Holds the bars of many instruments on one calendar, and the file in which a study keeps them."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save

from trials.common.errors import InputError
from trials.common.files import write_atomically
from trials.market.data.series import DAY, NANOSECONDS, Bars

FORMAT_VERSION = "1"
ALONE = ""
"""The symbol of a study's instrument when the study is not a basket."""

# Some exchanges shut for ten days at the new year.
_LONGEST_BREAK, _MISSED_BARS = 14 * DAY, 3
_OTHER_HOUR = DAY // 8

_Time = TypeVar("_Time", int, NDArray[np.int64])


@dataclass(frozen=True)
class Basket:
    instruments: dict[str, Bars]
    daily: bool = False
    """If it is true, bars of one day in UTC share a date, whatever the hour of their close."""

    @classmethod
    def of(cls, instruments: dict[str, Bars]) -> Self:
        if ALONE in instruments:
            return cls(instruments)
        length = np.median([bars.bar_seconds for bars in instruments.values()])
        return cls(instruments, bool(length > 20 * 3_600))

    @property
    def alone(self) -> bool:
        return ALONE in self.instruments

    @property
    def rows(self) -> int:
        return sum(map(len, self.instruments.values()))

    def date(self, time: _Time) -> _Time:
        return time - time % DAY if self.daily else time

    @cached_property
    def calendar(self) -> Bars:
        """Returns a bar for each date on which any instrument has one. Only its times count."""
        if self.alone:
            return self.instruments[ALONE]
        times = np.unique(self.date(np.concatenate([b.time for b in self.instruments.values()])))
        return Bars.at(times)

    @cached_property
    def overlaps(self) -> NDArray[np.intp] | None:
        """Counts, for each date, the earlier ones whose bars cover some of the same time.

        That happens where instruments close at different times. It is None where none do.
        """
        listed, time = [b for b in self.instruments.values() if len(b) > 1], self.calendar.time
        if len(listed) < 2:
            return None
        reach = int(np.median([bars.bar_seconds for bars in listed]) * NANOSECONDS)
        skipped = np.zeros(len(time), np.intp)
        for rows in (np.searchsorted(time, self.date(bars.time)) for bars in listed):
            skipped[rows[1:]] = np.maximum(skipped[rows[1:]], np.diff(rows) - 1)
        # A bar that follows a holiday skips dates too, but those are a whole bar away.
        near = np.arange(len(time)) - np.searchsorted(time, time - reach, "right")
        counts = np.minimum(skipped, near)
        hours = [np.median(bars.time % DAY) for bars in listed]
        if self.daily and np.ptp(hours) > _OTHER_HOUR:
            counts = counts.clip(min=1)
        return counts if counts.any() else None

    def changed(self, change: Callable[[Bars], Bars]) -> Self:
        return replace(self, instruments={s: change(bars) for s, bars in self.instruments.items()})

    def first_dates(self, count: int) -> Self:
        """Keeps the bars of the calendar's first `count` dates. An instrument may be left empty."""
        if count >= len(self.calendar):
            return self
        time = int(self.calendar.time[count])
        return self.changed(lambda bars: bars[: bars.row_at(time)])

    def since(self, time: int, lead: int = 0) -> Self:
        """Keeps the bars from `time` on, with up to `lead` of each instrument's before it."""
        return self.changed(lambda bars: bars[max(0, bars.row_at(time) - lead) :])

    @cached_property
    def delisted(self) -> frozenset[str]:
        """Names the instruments whose bars stop sooner than a holiday would explain."""
        listed = {s: bars for s, bars in self.instruments.items() if len(bars) > 1}
        end = max((bars.time[-1] for bars in listed.values()), default=0)
        return frozenset(
            symbol
            for symbol, bars in listed.items()
            if end - bars.time[-1] > longest_break(bars[-2_000:], self.daily)
        )

    def content_hash(self) -> str:
        hashes = {symbol: bars.content_hash() for symbol, bars in self.instruments.items()}
        return hashes.get(ALONE) or hashlib.sha256(json.dumps(hashes).encode()).hexdigest()

    def save(self, path: Path) -> None:
        if self.alone:
            return self.instruments[ALONE].save(path)
        arrays = [bars.arrays() for bars in self.instruments.values()]
        joined = {name: np.concatenate([each[name] for each in arrays]) for name in arrays[0]}
        lengths = {symbol: len(bars) for symbol, bars in self.instruments.items()}
        facts = {"basket_version": FORMAT_VERSION, "lengths": json.dumps(lengths)}
        return write_atomically(path, save(joined, facts | {"daily": json.dumps(self.daily)}))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Reads a study's copy of its bars, whether of a basket or of one instrument."""
        with safe_open(path, framework="numpy") as file:
            facts = file.metadata() or {}
            if "basket_version" not in facts:
                return cls({ALONE: Bars.load(path)})
            if (version := facts["basket_version"]) != FORMAT_VERSION:
                raise InputError(f"{path} holds a basket in format {version}. Upgrade rainbow-hpo.")
            joined = Bars.from_arrays({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        lengths = json.loads(facts["lengths"])
        ends = np.cumsum(list(lengths.values()))
        parts = zip(lengths.items(), ends, strict=True)
        return cls({s: joined[end - n : end] for (s, n), end in parts}, json.loads(facts["daily"]))


def longest_break(bars: Bars, daily: bool) -> int:
    """Returns the longest wait for a bar that a holiday would explain."""
    waits = np.diff(bars.time)
    return max(_LONGEST_BREAK if daily else 4 * DAY, _MISSED_BARS * int(np.median(waits)))
