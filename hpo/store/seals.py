"""Remembers which price bars have served as a test set, whatever file or study they came in."""

import zlib

import numpy as np
from sqlalchemy import Connection, func, insert, select

from hpo.store.schema import seals
from trials.bars.series import Bars

_BAR = np.dtype([("time", "<i8"), ("close", "<f4")])
# Covers an export that rounds to fewer digits.
_SAME_CLOSE = 5e-6
_CONVINCING_RUN = 10
_ADVISORY_LOCK = 0x7365616C


def break_seal(connection: Connection, test: Bars) -> int:
    """Records a use of the `test` bars, and returns how many earlier tests saw any of them."""
    if connection.dialect.name == "postgresql":  # Two studies may finish at the same moment.
        connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
    bars = np.empty(len(test), _BAR)
    bars["time"], bars["close"] = test.time, test.close / test.adjustment
    first, last = int(test.time[0]), int(test.time[-1])
    overlapping = select(seals.c.bars).where(seals.c.first_time <= last, seals.c.last_time >= first)
    earlier = sum(
        _share_bars(bars, np.frombuffer(zlib.decompress(packed), _BAR))
        for packed in connection.scalars(overlapping)
    )
    row = {"first_time": first, "last_time": last, "bars": zlib.compress(bars.tobytes(), 1)}
    connection.execute(insert(seals), row)
    return earlier


def _share_bars(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Says whether two test sets have bars in common, judging by their times and closes.

    Two instruments can cross at one price now and then, so a stray match is not enough.
    """
    _, here, there = np.intersect1d(ours["time"], theirs["time"], True, return_indices=True)
    same = np.isclose(ours["close"][here], theirs["close"][there], rtol=_SAME_CLOSE, atol=0)
    if not same.any():
        return False
    longest_run = np.diff(np.flatnonzero(np.r_[True, ~same, True])).max() - 1
    return bool(same.mean() >= 0.5 or longest_run >= _CONVINCING_RUN)
