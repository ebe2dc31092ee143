"""Puts a study's result together."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from hpo.schemas.documents import Result, ValidationResult, finite_metrics
from hpo.schemas.run import Run
from hpo.selection.gain import add_tuning_gain
from hpo.selection.race import Race, Winner
from hpo.storage.study import Study
from trials.common.contract import Metrics
from trials.common.objectives import OWN_CONSTRAINT, SCORE, Objectives, mean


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
        warnings=_rerun_warnings(study, winner, repeats=race.exact)
        + _constraint_warnings(winner.runs, plan.objectives)
        + (_refit_warnings(study, refitted) if refitted else _policy_warnings(winner.policy)),
    )
    add_tuning_gain(result, race, further, study.plan, compared)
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
