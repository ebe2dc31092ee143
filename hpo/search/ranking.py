"""Defines the orders in which trials are ranked. In each, an active policy beats an idle one."""

import math
import statistics
from typing import TypeAlias

from hpo.domain.plan import Plan
from hpo.domain.trial import Trial, counted_epoch

_AVERAGED_SHARE = 0.4

Standing: TypeAlias = tuple[bool, float]


def result_rank(trial: Trial, plan: Plan) -> tuple[bool, bool, float]:
    """Returns the sort key that picks the best of the usable trials. Higher is better."""
    assert trial.score is not None
    return trial.active, trial.state == "complete", plan.sign * trial.score


def standing(trial: Trial, epoch: int, plan: Plan) -> Standing | None:
    """Returns whether a trial was active after `epoch`, and its score then, with higher better.

    It returns None if the trial had no score yet. Where the last epoch counts, the latest few are
    averaged, since one score alone is noisy.
    """
    epochs = [each for each in trial.epochs if each.epoch <= epoch]
    counted = counted_epoch(epochs, plan.spec.score, plan.sign)
    if counted is None:
        return None
    if plan.spec.score == "last":
        latest = epochs[-math.ceil(_AVERAGED_SHARE * len(epochs)) :]
        return counted.active, plan.sign * statistics.fmean([each.score for each in latest])
    return counted.active, plan.sign * counted.score


class Standings:
    """Remembers how trials stood at the rungs, which is asked again after every report."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._known: dict[int, dict[int, Standing]] = {}

    def at(self, epoch: int, trials: list[Trial]) -> dict[int, Standing]:
        """Maps each usable trial that reached `epoch` to its standing then, or soon after."""
        known, found = self._known.get(epoch, {}), {}
        for trial in trials:
            if trial.last_epoch >= epoch and trial.usable:
                stood = known.get(trial.number)
                if stood := stood or standing(trial, max(epoch, trial.epochs[0].epoch), self._plan):
                    found[trial.number] = stood
        self._known[epoch] = found
        return found


def sampler_rank(trial: Trial, plan: Plan) -> tuple[bool, bool, float, float]:
    """Returns the sort key for the sampler and for choosing finalists. Higher is better.

    A failed trial ranks below every healthy one, however late it failed.
    """
    stood = standing(trial, trial.last_epoch, plan) if trial.usable else None
    if not trial.usable:
        return trial.state != "failed", False, 0, 0
    active, complete, score = result_rank(trial, plan)
    if stood and not plan.kind.tells_score:
        score = stood[1]
    return True, active, math.inf if complete else trial.last_epoch, score
