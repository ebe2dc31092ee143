"""Defines the orders in which trials are ranked. In each, an active policy beats an idle one."""

import math
import statistics

from hpo.domain.plan import Plan
from hpo.domain.trial import Trial, counted_epoch

_AVERAGED_SHARE = 0.4


def result_rank(trial: Trial, plan: Plan) -> tuple[bool, bool, float]:
    """For naming the best of the usable trials."""
    assert trial.score is not None
    return trial.active, trial.state == "complete", plan.sign * trial.score


def standing(trial: Trial, epoch: int, plan: Plan) -> tuple[bool, float] | None:
    """How a trial stood after `epoch`, for comparison with others then; None if it had no score.

    Where the last epoch counts, the latest few are averaged: one score alone is noisy.
    """
    epochs = [each for each in trial.epochs if each.epoch <= epoch]
    counted = counted_epoch(epochs, plan.spec.score, plan.sign)
    if counted is None:
        return None
    if plan.spec.score == "last":
        latest = epochs[-math.ceil(_AVERAGED_SHARE * len(epochs)) :]
        return counted.active, plan.sign * statistics.fmean(each.score for each in latest)
    return counted.active, plan.sign * counted.score


def sampler_rank(trial: Trial, plan: Plan) -> tuple[bool, bool, float, float]:
    """For the sampler and the finalists. Broken is worse than healthy, however late it broke."""
    stood = standing(trial, trial.last_epoch, plan) if trial.usable else None
    if not trial.usable:
        return trial.state != "failed", False, 0, 0
    active, complete, score = result_rank(trial, plan)
    if stood and not plan.kind.tells_score:
        score = stood[1]
    return True, active, math.inf if complete else trial.last_epoch, score
