"""Defines the orders in which runs are ranked.

In each, an active policy beats an idle one, and one within the constraints beats one outside them.
"""

import math
from collections.abc import Iterable
from typing import TypeAlias

from hpo.schemas.run import Run, Scoring, metrics_at
from trials.common.objectives import mean

_AVERAGED_SHARE = 0.4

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

    Where the last epochs count, the latest few scores are averaged, since one alone is noisy.
    """
    epochs, objectives = [each for each in run.epochs if each.epoch <= epoch], scoring.objectives
    if (counted := scoring.counted(epochs)) is None:
        return None
    score = counted.score
    if epoch >= scoring.epochs and run.score is not None and _is_settled(run, scoring):
        score = run.score
    elif scoring.rule in ("last", "tail"):
        score = mean([each.score for each in epochs[-math.ceil(_AVERAGED_SHARE * len(epochs)) :]])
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
    progress = math.inf if run.state == "complete" else run.last_epoch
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
