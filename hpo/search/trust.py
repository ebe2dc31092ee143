"""Learns from a study's own trials how far a score at a rung foretells the later ones."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from hpo.config.plan import Plan
from hpo.schemas.run import Trial
from hpo.search.ranking import Standing, Standings

# Only the better trials go on, which weakens the agreement that can be seen among them.
_USUAL_AGREEMENT = 0.3
_PRIOR_TRIALS = 8
_SIGNIFICANT = 1.9
_SLOPE = 0.8
_LEAST_KEPT = 0.5


def kept_share(
    usual: float, early: Mapping[int, Standing], later: Sequence[Mapping[int, Standing]]
) -> float:
    """Returns the share of trials that should go on from a rung: more, the less it foretells.

    `early` maps trials to their standing at the rung, and `later` does so for each rung after it.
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


def misleads(early: Mapping[int, Standing], final: Mapping[int, Standing]) -> bool:
    """Says whether the trials that led early have ended behind, more than chance would have it."""
    shared = [number for number in final if number in early]
    if (count := len(shared)) < 2:
        return False
    deviation = math.sqrt(2 * (2 * count + 5) / (9 * count * (count - 1)))  # Kendall's, by chance.
    agreement = rank_agreement([early[n] for n in shared], [final[n] for n in shared])
    return agreement < -_SIGNIFICANT * deviation


def reports_mislead(trials: list[Trial], plan: Plan) -> bool:
    """Says whether trials that ended with a score of their own had reported its opposite."""
    told = [t for t in trials if t.state == "complete" and t.told and t.score is not None]
    last = {t.number: (plan.sign * t.epochs[-1].score,) for t in told if t.epochs}
    return misleads(last, {t.number: (plan.sign * (t.score or 0),) for t in told})


def without_misjudged(trials: list[Trial], plan: Plan, standings: Standings) -> list[Trial]:
    """Leaves out the trials that were stopped at an epoch whose scores have proved misleading."""
    complete = [t for t in trials if t.state == "complete"]
    final = standings.at(plan.training.epochs, complete)
    stops = {t.number: t.last_epoch for t in trials if t.reason == "outperformed" and t.usable}
    wrong = {epoch for epoch in {*stops.values()} if misleads(standings.at(epoch, complete), final)}
    return [trial for trial in trials if stops.get(trial.number) not in wrong]


def rank_agreement(first: Sequence[Standing], second: Sequence[Standing]) -> float:
    """Returns Somers' D: the net share of the pairs apart in `second` that `first` foretold."""
    return _agreement(tuple(first), tuple(second))


@lru_cache(maxsize=64)  # Most reports change no rung but one.
def _agreement(first: tuple[Standing, ...], second: tuple[Standing, ...]) -> float:
    before, after = _order(first), _order(second)
    told_apart = np.count_nonzero(after)
    return float((before * after).sum() / told_apart) if told_apart else _USUAL_AGREEMENT


def _order(standings: Sequence[Standing]) -> np.ndarray:
    places = {each: place for place, each in enumerate(sorted(set(standings)))}
    ranks = np.array([places[each] for each in standings], np.int32)
    return np.sign(ranks[:, None] - ranks).astype(np.int8)
