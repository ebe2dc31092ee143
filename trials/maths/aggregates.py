"""Sums up scores over seeds and environments, after Agarwal et al. (2021).

Every table of scores is shaped [seeds, environments].
"""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

_RESAMPLES = 2_000


def _middle_mean(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    cut = (count := rows.shape[-1]) // 4
    return np.sort(rows)[..., cut : count - cut].mean(-1)


def interquartile_mean(scores: ArrayLike) -> float:
    """Returns the mean of all scores but the lowest and the highest quarter, rounded down."""
    return float(_middle_mean(np.ravel(scores)))


def student_margin(values: ArrayLike, *, level: float = 0.9) -> float:
    """Returns the half-width of Student's interval of their mean. It takes two or more."""
    from scipy.special import stdtrit  # It is slow to load.

    count = (sample := np.asarray(values, float)).size
    return float(stdtrit(count - 1, (1 + level) / 2) * sample.std(ddof=1)) / math.sqrt(count)


def stratified_interval(scores: ArrayLike, *, level: float = 0.9) -> tuple[float, float]:
    """Returns a bootstrap interval of the IQM, drawing seeds anew within each environment.

    It is Student's around the bootstrap's standard error. The percentiles of three seeds could not
    reach beyond those seeds, and would cover only three times in four.
    """
    from scipy.special import stdtrit  # It is slow to load.

    seeds, environments = (table := np.asarray(scores, float)).shape
    assert seeds > 1
    picks = np.random.default_rng(0).integers(seeds, size=(_RESAMPLES, seeds, environments))
    drawn = _middle_mean(np.take_along_axis(table[None], picks, 1).reshape(_RESAMPLES, -1))
    error = float(drawn.std()) * math.sqrt(seeds / (seeds - 1))
    margin = float(stdtrit(environments * (seeds - 1), (1 + level) / 2)) * error
    return interquartile_mean(table) - margin, interquartile_mean(table) + margin


def probability_of_improvement(*, scores: ArrayLike, baseline: ArrayLike) -> float:
    """Returns the chance that a run beats one of the baseline in a random environment.

    A tie counts as half.
    """
    ours, theirs = np.asarray(scores)[:, None], np.asarray(baseline)[None]
    return float(np.mean((ours > theirs) + (ours == theirs) / 2))


def improvement_interval(
    *, scores: ArrayLike, baseline: ArrayLike, level: float = 0.9
) -> tuple[float, float]:
    """Returns Newcombe's (2006) interval of that chance, his fifth method.

    A bootstrap's would shrink to a point whenever a few seeds all beat the baseline's.
    """
    (ours, environments), theirs = np.shape(scores), np.shape(baseline)[0]
    found = probability_of_improvement(scores=scores, baseline=baseline)
    p = np.linspace(0, 1, 10_001)
    overlap = 1 + ((ours + theirs) / 2 - 1) * ((1 - p) / (2 - p) + p / (1 + p))
    error = np.sqrt(p * (1 - p) * overlap / (ours * theirs * environments))
    inside = p[np.abs(p - found) <= NormalDist().inv_cdf((1 + level) / 2) * error]
    return round(float(inside[0]), 4), round(float(inside[-1]), 4)
