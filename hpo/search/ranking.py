"""The orders in which trials are ranked. In each, a policy that trades beats one that does not."""

import statistics

from hpo.domain.plan import Plan
from hpo.domain.trial import Trial, counted_epoch


def result_rank(trial: Trial, plan: Plan) -> tuple[bool, bool, float]:
    """For naming the best of the usable trials."""
    assert trial.score is not None
    return trial.active, trial.state == "complete", plan.sign * trial.score


def standing(trial: Trial, epoch: int, plan: Plan) -> tuple[bool, float] | None:
    """How a trial stood after `epoch`, for comparison with others then; None if it had no score.

    Where the last epoch counts, the last two are averaged, since one score alone is noisy.
    """
    epochs = [each for each in trial.epochs if each.epoch <= epoch]
    counted = counted_epoch(epochs, plan.spec.score, plan.sign)
    if counted is None:
        return None
    if plan.spec.score == "last":
        return counted.active, plan.sign * statistics.fmean(each.score for each in epochs[-2:])
    return counted.active, plan.sign * counted.score


def sampling_rank(trial: Trial, plan: Plan) -> tuple[bool, bool, float, float]:
    """For the sampler: a broken trial is worse than any healthy one, however late it broke."""
    if not trial.usable:
        return trial.state != "failed", False, 0, 0
    active, complete, score = result_rank(trial, plan)
    return True, active, float("inf") if complete else trial.last_epoch, score
