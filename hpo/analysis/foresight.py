"""Learns from a study's own trials how far an early score foretells the later ones."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from hpo.analysis.ranking import Rank

# Only the better trials go on, which weakens the agreement that can be seen among them.
_USUAL_AGREEMENT = 0.3
_PRIOR_TRIALS = 8
_SIGNIFICANT = 1.9
_SLOPE = 0.8
_LEAST_KEPT = 0.5


def kept_share(
    usual: float, early: Mapping[int, Rank], later: Sequence[Mapping[int, Rank]]
) -> float:
    """Returns the share of trials that should go on from a rung: more, the less it foretells.

    `early` maps trials to their score at the rung, and `later` does so for each rung after it.
    The last of those is a trial's end, which counts double. A rung that misleads stops nobody.
    """
    if later and misleads(early, later[-1]):
        return 1.0
    weights = [1] * (len(later) - 1) + [2] * bool(later)
    total = count = 0.0
    for weight, rung in zip(weights, later, strict=True):
        shared = [number for number in rung if number in early]
        if len(shared) > 2:
            agreement = rank_agreement([early[n] for n in shared], [rung[n] for n in shared])
            count += (evidence := weight * (len(shared) - 2) / 2)
            total += evidence * agreement
    found = (total + _PRIOR_TRIALS * _USUAL_AGREEMENT) / (count + _PRIOR_TRIALS)
    return min(1.0, max(min(usual, _LEAST_KEPT), usual + _SLOPE * (_USUAL_AGREEMENT - found)))


def misleads(early: Mapping[int, Rank], final: Mapping[int, Rank]) -> bool:
    """Says whether the trials that led early have ended behind, more than chance would have it."""
    shared = [number for number in final if number in early]
    if (count := len(shared)) < 2:
        return False
    deviation = math.sqrt(2 * (2 * count + 5) / (9 * count * (count - 1)))  # Kendall's, by chance.
    agreement = rank_agreement([early[n] for n in shared], [final[n] for n in shared])
    return agreement < -_SIGNIFICANT * deviation


def rank_agreement(first: Sequence[Rank], second: Sequence[Rank]) -> float:
    """Returns Somers' D: the net share of the pairs apart in `second` that `first` foretold."""
    return _agreement(tuple(first), tuple(second))


@lru_cache(maxsize=64)  # Most reports change no rung but one.
def _agreement(first: tuple[Rank, ...], second: tuple[Rank, ...]) -> float:
    before, after = _order(first), _order(second)
    told_apart = np.count_nonzero(after)
    return float((before * after).sum() / told_apart) if told_apart else _USUAL_AGREEMENT


def _order(scores: Sequence[Rank]) -> np.ndarray:
    places = {each: place for place, each in enumerate(sorted(set(scores)))}
    ranks = np.array([places[each] for each in scores], np.int32)
    return np.sign(ranks[:, None] - ranks).astype(np.int8)
