"""Averages scores without overflow, since a trainer may report the largest float as a penalty."""

import statistics
from collections.abc import Sequence

_LARGEST = 1e150
"""The sums and squares of numbers up to this size are still finite."""


def bounded(score: float) -> float:
    return max(-_LARGEST, min(score, _LARGEST))


def mean(scores: Sequence[float]) -> float:
    try:
        return statistics.fmean(scores)
    except (OverflowError, ValueError):  # The second is for infinities of both signs.
        return statistics.mean(scores)  # It is slow, but exact.
