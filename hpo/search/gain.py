"""Estimates what tuning gained: the winner's score less that of the defaults."""

import math
import statistics
from collections.abc import Sequence

from hpo.schemas.documents import Gain
from trials.common.objectives import bounded

_TAIL = 0.05  # Each end of a 90% interval.
_FALSE_GAINS = 0.075
"""The finalists share this chance that luck alone lifts one of them clear of the defaults."""


def estimate_gain(
    *, winner: Sequence[float], defaults: Sequence[float], data_error: float = 0.0, best_of: int = 1
) -> Gain:
    """Takes each side's score on each of its seeds, with higher better.

    The interval is Student's, for the spread between seeds, widened by `data_error`: the standard
    error that comes from the episodes or bars on which all of them were scored. Where these very
    seeds made the winner the `best_of` several finalists, the lower end allows for that choice.
    """
    from scipy.special import stdtrit  # It is slow to load.

    winner, defaults = ([bounded(score) for score in side] for side in (winner, defaults))
    score = statistics.fmean(winner) - statistics.fmean(defaults)
    below = above = statistics.NormalDist().inv_cdf(1 - _TAIL) * data_error
    if freedom := len(winner) + len(defaults) - 2:
        squares = sum(len(side) * statistics.pvariance(side) for side in (winner, defaults))
        error = math.sqrt(squares / freedom * (1 / len(winner) + 1 / len(defaults)))
        tails = min(_TAIL, _FALSE_GAINS / best_of), _TAIL
        below, above = (math.hypot(above, float(stdtrit(freedom, 1 - t)) * error) for t in tails)
    return Gain(score=score, low=score - below, high=score + above)
