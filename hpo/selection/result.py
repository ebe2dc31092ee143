"""Puts a study's result together, with what tuning gained over the defaults."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpo.config.plan import Plan
from hpo.schemas.documents import Estimate, Gain, Result, ValidationResult, finite_metrics
from hpo.schemas.run import Run
from hpo.selection.race import Race, Winner
from hpo.storage.study import Study
from trials.common.contract import Metrics
from trials.common.errors import figure
from trials.common.objectives import OWN_CONSTRAINT, SCORE, Objectives, bounded, mean
from trials.maths.aggregates import (
    improvement_interval,
    interquartile_mean,
    probability_of_improvement,
    stratified_interval,
)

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


def add_tuning_gain(
    result: Result, race: Race, further: Sequence[Run], plan: Plan, compared: dict[str, Any] | None
) -> None:
    """Takes the `further` reruns, or what `Problem.final_test` has `compared`."""
    defaults, winner = race.defaults, race.winner().trial
    if defaults is None or not result.was_rerun:
        result.tuning = _why_unknown(result, plan)
    elif winner is defaults:
        result.tuning_gain = Gain(score=0, low=0, high=0)
        result.tuning = "Tuning was not worth it here: nothing beat the defaults on fresh seeds."
    elif compared:
        sides, error = (compared["winner"], compared["defaults"]), compared["error"]
        result.tuning_gain = estimate_gain(
            winner=sides[0], defaults=sides[1], data_error=error, best_of=len(race.candidates) - 1
        )
        score = result.tuning_gain.score
        result.trained_gain = estimate_gain(winner=[score], defaults=[0], data_error=error)
        result.tuning = _judgement(result, compared["where"], *map(len, sides))
        result.improvement = _improvement(**compared.get("by_environment") or _columns(*sides))
    else:
        exact, counted = race.exact, race.reruns if race.exact or plan.retrains else further
        ours, theirs = (
            [
                plan.sign * (run.score or 0)
                for run in counted
                if run.trial == each.number and run.whole
            ]
            for each in (winner, defaults)
        )
        if ours and theirs and exact:
            gain = bounded(ours[0]) - bounded(theirs[0])
            result.tuning_gain = Gain(score=gain, low=None, high=None)
            result.tuning = (
                f"The winner was {figure(abs(gain), 3)} {'worse' if gain < 0 else 'better'} than "
                "the defaults. The trainer repeats itself on any seed, so that has no interval."
            )
        elif ours and theirs and len(ours) + len(theirs) > 2:
            result.tuning_gain = estimate_gain(winner=ours, defaults=theirs)
            where = "on fresh seeds" if plan.retrains else "on further seeds"
            result.tuning = _judgement(result, where, len(ours), len(theirs))
            result.improvement = _improvement(**_columns(ours, theirs))
        else:
            result.tuning = _why_unknown(result, plan)


def _columns(winner: Sequence[float], defaults: Sequence[float]) -> dict[str, Any]:
    return {"scores": np.c_[winner], "baseline": np.c_[defaults]}


def _improvement(**sides: Any) -> Estimate:
    low, high = improvement_interval(**sides)
    return Estimate(score=probability_of_improvement(**sides), low=low, high=high)


def add_iqm(result: Result, *, seeds_matter: bool = True) -> None:
    """Takes the scores of the test, or else those of the winner's fresh seeds."""
    if not (result.was_rerun and (seeds := (result.test or result.validation).seeds)):
        return
    table = np.c_[[bounded(each) for each in seeds]]
    if suite := getattr(result.test, "environments", None):
        low, high = np.array([each.references for each in suite]).T
        table = (np.column_stack([each.seeds for each in suite]) - low) / (high - low)
    result.iqm = Estimate(score=interquartile_mean(table))
    if len(seeds) > 1 and seeds_matter:
        result.iqm.low, result.iqm.high = stratified_interval(table)


def _judgement(result: Result, where: str, winners: int, defaults: int) -> str:
    gain, trained = result.tuning_gain, result.trained_gain
    assert gain and gain.low is not None and gain.high is not None
    verdict = "Tuning has not been shown to help"
    if winners == defaults == 1:
        verdict = "One seed each cannot show whether tuning helped"
    elif gain.low > 0:
        verdict = "Tuning was worth it"
    elif gain.high < 0:
        verdict = "Tuning did harm, so prefer the defaults"
    said = (
        f"{verdict}: {where}, the winner was {figure(abs(gain.score), 3)} "
        f"{'worse' if gain.score < 0 else 'better'} than the defaults, with a 90% interval of "
        f"{figure(gain.low, 3)} to {figure(gain.high, 3)} for the gain "
        f"({winners} seed{'s' * (winners > 1)} against {defaults})."
    )
    if winners == defaults == 1:
        said += " That interval leaves out the luck of the seed."
    elif trained and (trained.low or 0) > 0 >= gain.low:
        said += " These very policies are better, but that may be the luck of their seeds."
    return said


def _why_unknown(result: Result, plan: Plan) -> str:
    if plan.retrains and not plan.has_defaults:
        return "To measure what tuning gained, retrain with the defaults beside it."
    if not plan.has_defaults:
        return (
            "What tuning gained is unknown. To measure it, give the dimensions a `default` in "
            "`space`."
        )
    entry = next((each for each in result.finalists if each.defaults), None)
    if entry and entry.failed and entry.score is None and result.was_rerun:
        return "Tuning was worth it: the defaults broke on fresh seeds, so the gain has no figure."
    return "What tuning gained is unknown: too few reruns of the winner and the defaults finished."


def result_of(
    study: Study,
    race: Race,
    further: Sequence[Run] = (),
    refitted: Sequence[Run] = (),
    compared: dict[str, Any] | None = None,
) -> Result:
    """Builds the result from the finalists' reruns, as yet without a test or a verdict.

    `refitted` are the runs of the last refit, which are then the policy. `compared` is the test's
    comparison of the winner with the defaults.
    """
    assert study.progress.leader is not None
    winner = race.winner()
    plan, best = study.plan, study.progress.leader.best
    scores, search_score = winner.scores, best.score
    if plan.problem and plan.objectives.first != SCORE:  # These stand beside the test's score.
        scores, search_score = [run.metrics[SCORE] for run in winner.runs], best.metrics[SCORE]
    seeds = [] if winner.policy.role == "search" else scores
    result = Result(
        trial=winner.trial.number,
        params=winner.trial.params,
        validation=ValidationResult(score=mean(scores), seeds=seeds),
        search_score=search_score,
        metrics=_mean_metrics(winner.runs),
        front=list(study.progress.front) if plan.objectives.several else None,
        finalists=winner.table,
        seed_noise=winner.seed_noise,
        retrains=plan.retrains,
        warnings=_rerun_warnings(study, winner, repeats=race.exact)
        + _constraint_warnings(winner.runs, plan.objectives)
        + (_refit_warnings(study, refitted) if refitted else _policy_warnings(winner.policy)),
    )
    add_tuning_gain(result, race, further, study.plan, compared)
    add_iqm(result, seeds_matter=not race.exact)
    return result


def _mean_metrics(runs: list[Run]) -> Metrics:
    measured = [finite_metrics(run.metrics) for run in runs]
    shared = [name for name in measured[0] if all(name in each for each in measured)]
    return {name: sum(each[name] / len(runs) for each in measured) for name in shared}


def _constraint_warnings(runs: list[Run], objectives: Objectives) -> list[str]:
    excesses = [objectives.excesses(run.figures(objectives)).items() for run in runs]
    broken = Counter(name for each in excesses for name, excess in each if excess > 0)
    return [
        f"The winner broke the constraint on {name.removeprefix(OWN_CONSTRAINT)} in {count} of its "
        f"{len(runs)} runs, and no finalist did better. Loosen it, or search for longer."
        for name, count in broken.items()
    ]


def _rerun_warnings(study: Study, winner: Winner, *, repeats: bool) -> list[str]:
    wanted = study.plan.spec.finalists.seeds
    if winner.policy.role == "search":
        chosen = "winner" if study.plan.refits else "policy"
        return [
            f"No finalist finished a rerun, so the {chosen} is the search's best trial, and its "
            "validation score is as lucky as the search's."
        ]
    if any(run.interrupted for run in winner.runs):
        return ["No finalist's rerun reached its last epoch, so they were compared as they stood."]
    if repeats:
        return [
            "On a fresh seed each finalist repeated its whole curve exactly, so there is no "
            "interval over seeds. If the trainer draws random numbers, seed them with the trial's "
            "seed, or the winner's score may be the luck of one."
        ]
    if len(winner.runs) < wanted:
        return [
            f"Only {len(winner.runs)} of the winner's {wanted} fresh seeds finished; the others "
            "broke or ran out of time."
        ]
    return []


def _refit_warnings(study: Study, refitted: Sequence[Run]) -> list[str]:
    if len(refitted) == (wanted := study.plan.spec.finalists.seeds):
        return []
    return [
        f"Each refit has {len(refitted)} of its {wanted} seeds; the others broke or ran out of "
        "time."
    ]


def _policy_warnings(policy: Run) -> list[str]:
    if policy.reason is None:
        return []
    return [f"The policy comes from a trial that ended {policy.reason}: {policy.detail}."]
