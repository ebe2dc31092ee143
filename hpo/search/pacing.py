"""Shares a time budget among trials, and keeps some back for the finalists and the refits."""

import math
import statistics
from dataclasses import dataclass

from hpo.config.plan import Plan
from hpo.schemas.run import Ending, Trial
from hpo.search.cost import full_seconds, timed
from hpo.search.finalists import choose_finalists
from hpo.search.history import History

_MOST_FOR_REFITS = 0.6
_RACE_SHARE = 0.3
_USUAL_SEEDS = 3
_MARGIN = 1.15
_LEAST_TRIALS_A_WORKER = 6


@dataclass(frozen=True)
class Pace:
    """Holds a study's deadlines, in seconds of its running time.

    They are infinite without a time budget.
    """

    search_ends: float = math.inf
    finalists_end: float = math.inf
    refits_end: float = math.inf
    trial_share: float = math.inf
    """It is the most seconds that one trial may take without crowding out the others."""


def set_pace(history: History, plan: Plan, workers: int) -> Pace:
    time = plan.spec.budget.time
    if time is None:
        return Pace()
    tested = plan.kind.uses_agent and plan.finalist_runs > 0
    policies = 2 * plan.spec.finalists.seeds / _USUAL_SEEDS
    refits_end = time - min(tested * max(1, policies) * plan.task.test_seconds(), time / 5)
    reruns = plan.finalist_runs + plan.defaults_runs
    if plan.races and reruns:  # The leader gets its seeds, and each rival at least one.
        reruns = plan.spec.finalists.seeds + plan.spec.finalists.count - 1 + plan.defaults_runs
    waves, refit_waves = (math.ceil(n / max(1, workers)) for n in (reruns, plan.refit_runs))
    longest = plan.spec.budget.trial_time or math.inf
    leaders = [min(full_seconds(each, plan), longest) for each in choose_finalists(history, plan)]
    wave = _MARGIN * statistics.fmean(leaders) if leaders else time
    finalists_end = refits_end - min(refit_waves * wave, _MOST_FOR_REFITS * time)
    racing = (
        round(_RACE_SHARE * finalists_end * _MARGIN / wave) if plan.races and reruns and wave else 0
    )
    reserve = max(waves * wave, (racing + _MARGIN - 1) * wave / _MARGIN * bool(racing))
    reserve = min(reserve, (time - refits_end + finalists_end) / 2)
    share = time / max(_LEAST_TRIALS_A_WORKER, 3 * waves + 1.5 * refit_waves)
    share = max(share, time / 2 / math.ceil(plan.trials / max(1, workers)))
    known = [full_seconds(trial, plan) for trial in timed(history) if trial.epochs]
    # Where even a modest trial needs more than its share, stopping them all would gain nothing.
    share = max(share, 2 * sorted(known)[len(known) // 4]) if known else time / 2
    return Pace(finalists_end - reserve, finalists_end, refits_end, share)


def epochs_left(seconds: float, history: History, workers: int) -> float:
    """Estimates how many epochs the workers can train in the `seconds` that the search has left."""
    if seconds == math.inf:
        return math.inf
    measured = [trial for trial in history if trial.usable and trial.reason != "too_slow"]
    spent = sum(trial.seconds for trial in measured)
    if seconds <= 0 or not spent:
        return 0 if seconds <= 0 else math.inf
    return seconds * max(1, workers) * sum(trial.last_epoch for trial in measured) / spent


def overrun(trial: Trial, seconds: float, pace: Pace, plan: Plan) -> Ending | None:
    """Decides whether to prune a trial as too slow.

    `seconds` is the trial's time so far, including the epoch in progress.
    """
    limit = plan.spec.budget.trial_time
    where = f"{trial.last_epoch} of {plan.training.epochs} epochs"
    if limit is not None and seconds > limit:
        return Ending("too_slow", f"it finished {where} in budget.trial_time, {limit:g} s")
    if trial.role != "search" or plan.spec.search.pruner == "none":
        return None
    # A trainer's first epoch includes its start-up, so it says little about the rest.
    foreseeable = trial.last_epoch >= (1 if plan.kind.uses_agent else 2)
    hopeless = foreseeable and full_seconds(trial, plan) > 1.5 * pace.trial_share
    if (
        hopeless
        or seconds > 1.5 * pace.trial_share
        or (seconds > pace.trial_share and not trial.epochs)
    ):
        return Ending(
            "too_slow",
            f"it finished {where} in {seconds:.1f} s, and budget.time leaves about "
            f"{pace.trial_share:.1f} s for a whole trial",
        )
    return None
