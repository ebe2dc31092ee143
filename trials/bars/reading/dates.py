"""Tells times that only name a day, at some zone's midnight, from times of day."""

import re

import numpy as np
from numpy.typing import NDArray

from trials.bars.reading.columns import most, sample_texts
from trials.bars.reading.table import Table
from trials.bars.series import DAY

_NO_TIME = re.compile(r"^(?!\d{9})[^:]*$|[ T]00:00(:00(\.0+)?)?\s*(Z|[+-][\d:]+)?$")
_HOUR = DAY // 24
_FRIDAY, _SUNDAY = 1, 3  # Counted from 1 January 1970, a Thursday.


def name_days(table: Table, columns: list[int], times: NDArray[np.int64]) -> bool:
    """Goes by how the times are written, or by weeks that UTC makes run from Sunday to Thursday."""
    if len(times) < 2 or np.median(np.abs(np.diff(times))) < 20 * _HOUR:
        return False
    if len(columns) == 1 and most(
        [_NO_TIME.search(each) for each in sample_texts(table, columns[0])]
    ):
        return True
    weekdays = times // DAY % 7
    shifted = (weekdays == _SUNDAY).mean() > 0.08 and (weekdays == _FRIDAY).mean() < 0.12
    return bool(
        shifted and not (times % (_HOUR // 2)).any() and (times % DAY > 10 * _HOUR).mean() > 0.5
    )


def as_days(times: NDArray[np.int64]) -> NDArray[np.int64]:
    """Moves each local midnight, from Alaska's to New Zealand's, to that of its day in UTC."""
    return (times + 14 * _HOUR) // DAY * DAY
