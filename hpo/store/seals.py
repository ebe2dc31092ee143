"""Remembers which bars a test or a search has seen, whatever file or study they came in."""

import zlib
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, func, insert, select

from hpo.store.schema import seals
from trials.bars.series import Bars

_BAR = np.dtype([("time", "<i8"), ("close", "<f4")])
# This covers an export that rounds to fewer digits.
_SAME_CLOSE = 5e-6
_SAME_RETURNS = 0.995
_CONVINCING_RUN = 10
_MOST_SEARCHED = 200_000
_ADVISORY_LOCK = 0x7365616C


class EarlierLooks(NamedTuple):
    tests: int
    searches: int
    bars: int
    """This many of the test's bars were seen by at least one of them."""


def break_seal(connection: Connection, test: Bars, lineage: Collection[str] = ()) -> EarlierLooks:
    """Records a look at `test`, and counts the earlier looks at any of the same bars.

    Every earlier test counts, and so does the search of each study whose uid is in `lineage`.
    """
    if connection.dialect.name == "postgresql":  # Two studies may finish at the same moment.
        connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
    ours, span = _quoted(test), (int(test.time[0]), int(test.time[-1]))
    overlapping = select(seals).where(seals.c.first_time <= span[1], seals.c.last_time >= span[0])
    tests, searches, seen = 0, set(), np.zeros(len(ours), bool)
    for row in connection.execute(overlapping):
        if row.searched_by is not None and row.searched_by not in lineage:
            continue
        theirs = np.frombuffer(zlib.decompress(row.bars), _BAR)
        within = (ours["time"] >= row.first_time) & (ours["time"] <= row.last_time)
        # Where the bars were lost, their dates alone have to count.
        if within.any() and (not theirs.size or _same_instrument(ours, theirs)):
            seen |= within
            tests += row.searched_by is None
            searches |= {row.searched_by} - {None}
    _add(connection, ours, span, None)
    return EarlierLooks(tests, len(searches), int(seen.sum()))


def has_search(connection: Connection, uid: str) -> bool:
    return connection.scalar(select(seals.c.id).filter_by(searched_by=uid).limit(1)) is not None


def record_search(
    connection: Connection, uid: str, searched: Bars | None, span: tuple[int, int]
) -> None:
    """Keeps the bars that a study trained and validated on, or without them their `span` alone."""
    bars = _quoted(searched) if searched else np.empty(0, _BAR)
    if (
        len(bars) > 2 * _MOST_SEARCHED
    ):  # A later test usually meets the latest, so those stay whole.
        earlier, latest = bars[:-_MOST_SEARCHED], bars[-_MOST_SEARCHED:]
        bars = np.concatenate([earlier[:: len(bars) // _MOST_SEARCHED], latest])
    _add(connection, bars, span, uid)


def _quoted(bars: Bars) -> np.ndarray:
    quoted = np.empty(len(bars), _BAR)
    quoted["time"], quoted["close"] = bars.time, bars.close / bars.adjustment
    return quoted


def _add(connection: Connection, bars: np.ndarray, span: tuple[int, int], uid: str | None) -> None:
    row = {"first_time": span[0], "last_time": span[1], "searched_by": uid}
    connection.execute(insert(seals), row | {"bars": zlib.compress(bars.tobytes(), 1)})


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
