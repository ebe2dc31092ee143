"""Estimates what tuning gained: the winner's score less that of the defaults."""

import math
import statistics
from collections.abc import Sequence

from hpo.domain.documents import Gain

_LEVEL = 0.95  # Each end of a 90% interval.


def estimate_gain(
    *, winner: Sequence[float], defaults: Sequence[float], data_error: float = 0.0
) -> Gain:
    """Takes each side's score on each of its seeds, with higher better.

    The interval is Student's, for the spread between seeds, widened by `data_error`: the standard
    error that comes from the episodes or bars on which all of them were scored.
    """
    from scipy.special import stdtrit  # It is slow to load.

    score = statistics.fmean(winner) - statistics.fmean(defaults)
    margin = statistics.NormalDist().inv_cdf(_LEVEL) * data_error
    if freedom := len(winner) + len(defaults) - 2:
        squares = sum(len(side) * statistics.pvariance(side) for side in (winner, defaults))
        error = math.sqrt(squares / freedom * (1 / len(winner) + 1 / len(defaults)))
        margin = math.hypot(margin, float(stdtrit(freedom, _LEVEL)) * error)
    return Gain(score=score, low=score - margin, high=score + margin)
