"""Remembers which bars a test or a search has seen, whatever file or study they came in."""

import zlib
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, func, insert, select

from hpo.storage.schema import holdout_ledger
from trials.market.data.basket import Basket
from trials.market.data.series import Bars

_BAR = np.dtype([("time", "<i8"), ("close", "<f4")])
# This covers an export that rounds to fewer digits.
_SAME_CLOSE = 5e-6
_SAME_RETURNS = 0.995
_CONVINCING_RUN = 10
_MOST_SEARCHED = 200_000
_SHORTLISTED, _COMPARED = 3, 60
_ADVISORY_LOCK = 0x7365616C


class EarlierLooks(NamedTuple):
    tests: int
    searches: int
    bars: int
    """How many of the test's bars at least one of them saw."""


def record_test(
    connection: Connection, test: Basket, lineage: Collection[str] = ()
) -> EarlierLooks:
    """Records a look at each instrument of `test`, and counts the earlier looks at the same bars.

    Every earlier test counts, and so does the search of each study whose uid is in `lineage`. The
    count of tests is that of the instrument which has had the most.
    """
    if connection.dialect.name == "postgresql":  # Two studies may finish at the same moment.
        connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
    ours, dates = [_quoted(bars) for bars in test.instruments.values() if len(bars)], test.calendar
    first, last = int(dates.time[0]), max(_span(each)[1] for each in ours)
    overlapping = select(holdout_ledger).where(
        holdout_ledger.c.first_time <= last, holdout_ledger.c.last_time >= first
    )
    tests, searches, seen = np.zeros(len(ours), int), set(), np.zeros(len(dates), bool)
    shortlist = _Shortlist(ours)
    for row in connection.execute(overlapping):
        if row.searched_by is not None and row.searched_by not in lineage:
            continue
        theirs = np.frombuffer(zlib.decompress(row.bars), _BAR)
        for index in shortlist.like(theirs):
            times = ours[index]["time"]
            within = times[(times >= row.first_time) & (times <= row.last_time)]
            # Where the bars were lost, their dates alone have to count.
            if within.size and (not theirs.size or _same_instrument(ours[index], theirs)):
                seen[np.searchsorted(dates.time, within, side="right") - 1] = True
                tests[index] += row.searched_by is None
                searches |= {row.searched_by} - {None}
    for bars in ours:
        _add(connection, bars, _span(bars), None)
    return EarlierLooks(int(tests.max()), len(searches), int(seen.sum()))


class _Shortlist:
    """Finds which of many instruments another could be, without comparing every pair in full."""

    def __init__(self, ours: list[np.ndarray]) -> None:
        self._count = len(ours)
        if self._count > _SHORTLISTED:
            self._times = np.unique(np.concatenate([each["time"] for each in ours]))
            self._logs = np.full((len(self._times), len(ours)), np.nan, np.float32)
            for index, each in enumerate(ours):
                self._logs[np.searchsorted(self._times, each["time"]), index] = np.log(
                    each["close"]
                )

    def like(self, theirs: np.ndarray) -> Iterable[int]:
        """Returns those whose ratio to `theirs` changes least from bar to bar."""
        if self._count <= _SHORTLISTED or not theirs.size:
            return range(self._count)
        _, here, there = np.intersect1d(self._times, theirs["time"], True, return_indices=True)
        some = slice(None, None, max(1, len(here) // _COMPARED))
        gaps = self._logs[here[some]] - np.log(theirs["close"][there[some]])[:, None]
        changes = np.abs(np.diff(gaps, axis=0) if len(gaps) > 1 else gaps)
        known = np.isfinite(changes).sum(0)
        unlike = np.where(known, np.nansum(changes, 0) / np.maximum(known, 1), np.inf)
        return np.argsort(unlike)[:_SHORTLISTED].tolist()


def _span(bars: np.ndarray) -> tuple[int, int]:
    return int(bars["time"][0]), int(bars["time"][-1])


def has_search(connection: Connection, uid: str) -> bool:
    return (
        connection.scalar(select(holdout_ledger.c.id).filter_by(searched_by=uid).limit(1))
        is not None
    )


def record_search(
    connection: Connection, uid: str, searched: Basket | None, span: tuple[int, int]
) -> None:
    """Keeps the bars that a study trained and validated on, or without them their `span` alone."""
    if searched is None:
        return _add(connection, np.empty(0, _BAR), span, uid)
    for bars in (_quoted(each) for each in searched.instruments.values() if len(each)):
        # A later test usually meets the latest bars, so those stay whole.
        earlier, latest = bars[:-_MOST_SEARCHED], bars[-_MOST_SEARCHED:]
        kept = np.concatenate([earlier[:: max(1, len(bars) // _MOST_SEARCHED)], latest])
        _add(connection, kept, _span(bars), uid)


def _quoted(bars: Bars) -> np.ndarray:
    quoted = np.empty(len(bars), _BAR)
    quoted["time"], quoted["close"] = bars.time, bars.close / bars.adjustment
    return quoted


def _add(connection: Connection, bars: np.ndarray, span: tuple[int, int], uid: str | None) -> None:
    row = {"first_time": span[0], "last_time": span[1], "searched_by": uid}
    connection.execute(insert(holdout_ledger), row | {"bars": zlib.compress(bars.tobytes(), 1)})


def _same_instrument(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Compares the closes at their common times, where two instruments may cross now and then."""
    _, here, there = np.intersect1d(ours["time"], theirs["time"], True, return_indices=True)
    closes = np.array([ours["close"][here], theirs["close"][there]], float)
    same = np.isclose(closes[0], closes[1], rtol=_SAME_CLOSE, atol=0)
    longest_run = np.diff(np.flatnonzero(np.r_[True, ~same, True])).max() - 1
    if same.any() and (same.mean() >= 0.5 or longest_run >= _CONVINCING_RUN):
        return True
    # Each new dividend or split rescales an adjusted file's whole history, but not its returns.
    returns = np.diff(np.log(closes))
    varied = len(here) >= _CONVINCING_RUN and returns.std(axis=1).all()
    return bool(varied and np.corrcoef(returns)[0, 1] > _SAME_RETURNS)
