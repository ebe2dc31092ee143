"""Defines the orders in which runs are ranked.

In each, an active policy beats an idle one, and one within the constraints beats one outside them.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from heapq import nlargest
from typing import TypeAlias

import numpy as np

from hpo.schemas.run import Run, Scoring, metrics_at
from trials.common.objectives import mean

_AVERAGED_SHARE = 0.4
# Only the better trials go on, which weakens the agreement that can be seen among them.
_USUAL_AGREEMENT = 0.3
_PRIOR_TRIALS = 8
_SIGNIFICANT = 1.9
_SLOPE = 0.8
_LEAST_KEPT = 0.5

Rank: TypeAlias = tuple[float, ...]
"""A sort key, by which higher is better."""


def result_rank(run: Run, scoring: Scoring) -> tuple[bool, float, float]:
    """Picks the best of the usable runs."""
    assert run.score is not None
    # A run that was stopped may never have measured what the constraints bound.
    soundness = (run.state == "complete") - run.violation / (1 + run.violation) / 2
    return run.active, soundness, scoring.sign * run.score


def rung_score(run: Run, epoch: int, scoring: Scoring) -> Rank | None:
    """Returns how admissible a run was after `epoch`, and its merit on each objective then.

    One score alone is noisy, so a few are averaged: the best or the latest, by the study's rule.
    """
    epochs, objectives = [each for each in run.epochs if each.epoch <= epoch], scoring.objectives
    if (counted := scoring.counted(epochs)) is None:
        return None
    score, few = counted.score, math.ceil(_AVERAGED_SHARE * len(epochs))
    if epoch >= scoring.epochs and run.score is not None and _is_settled(run, scoring):
        score = run.score
    elif scoring.rule in ("last", "tail"):
        score = mean([each.score for each in epochs[-few:]])
    elif scoring.rule == "best":
        alike = [e for e in epochs if e.admissible == counted.admissible and math.isfinite(e.score)]
        score = mean([each.score for each in nlargest(few, alike, key=objectives.rank)])
    if not objectives.several and not objectives.constraints:
        return counted.admissible, scoring.sign * score
    figures = objectives.figures(score, metrics_at(epochs, counted.epoch))
    return counted.active / (1 + objectives.violation(figures)), *objectives.merits(figures)


def _is_settled(run: Run, scoring: Scoring) -> bool:
    """Says whether its score needs no steadying by its earlier epochs."""
    return run.final or (scoring.rule == "tail" and run.state == "complete")


def search_rank(run: Run, scoring: Scoring) -> Rank:
    """Orders trials for the sampler and the finalists. A failed one is last, however late."""
    if run.score is None or not run.usable:
        return run.state != "failed", False, 0, 0
    steadied = None if _is_settled(run, scoring) else rung_score(run, run.last_epoch, scoring)
    progress = math.inf if run.state == "complete" else run.last_epoch + len(run.scored_parts)
    rank = True, run.admissible, progress, steadied[1] if steadied else scoring.sign * run.score
    if scoring.rule == "best" and steadied:
        # Where many trials touch a task's ceiling, those that stay there longest are the surest.
        return *rank, sum(scoring.sign * each.score / len(run.epochs) for each in run.epochs)
    return rank


def best_distinct(trials: Iterable[Run], scoring: Scoring, count: int) -> list[Run]:
    """Returns the trials with the best distinct configurations, best first."""
    chosen: list[Run] = []
    usable = [trial for trial in trials if trial.usable]
    # The search's best is always among them: it is the one that the result is compared with.
    best = sorted(usable, key=lambda each: result_rank(each, scoring), reverse=True)[:1]
    for trial in (*best, *sorted(usable, key=lambda t: search_rank(t, scoring), reverse=True)):
        if len(chosen) == count:
            break
        if all(trial.params != other.params for other in chosen):
            chosen.append(trial)
    return chosen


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
