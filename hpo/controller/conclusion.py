"""Puts a study's result together."""

import statistics
from collections.abc import Sequence
from typing import Any

from hpo.controller.tuning_gain import add_tuning_gain
from hpo.domain.documents import Result, ValidationResult
from hpo.domain.study import Study
from hpo.domain.trial import Trial
from hpo.search.finalists import Winner
from hpo.search.finals import Finals


def result_of(
    study: Study,
    finals: Finals,
    refitted: Sequence[Trial] = (),
    compared: dict[str, Any] | None = None,
) -> Result:
    """Builds the result from the finalists' reruns, as yet without a test or a verdict.

    `refitted` are the runs of the last refit, which are then the policy. `compared` is the test's
    comparison of the winner with the defaults.
    """
    assert study.tally.leader is not None
    winner = finals.winner()
    seeds = [] if winner.policy.role == "search" else winner.scores
    result = Result(
        trial=winner.source.number,
        params=winner.source.params,
        validation=ValidationResult(score=statistics.fmean(winner.scores), seeds=seeds),
        search_score=study.tally.leader.best.score,
        finalists=winner.table,
        seed_noise=winner.seed_noise,
        warnings=_rerun_warnings(study, winner)
        + (_refit_warnings(study, refitted) if refitted else _policy_warnings(winner.policy)),
    )
    if study.plan.adaptive:
        add_tuning_gain(result, finals, study.plan, compared)
    return result


def _rerun_warnings(study: Study, winner: Winner) -> list[str]:
    wanted = study.plan.spec.finalists.seeds
    if winner.policy.role == "search":
        chosen = "winner" if study.plan.task.refits else "policy"
        return [
            f"No finalist finished a rerun, so the {chosen} is the search's best trial, and its "
            "validation score is as lucky as the search's."
        ]
    if any(run.interrupted for run in winner.runs):
        return ["No finalist's rerun reached its last epoch, so they were compared as they stood."]
    if len(winner.runs) < wanted:
        return [
            f"Only {len(winner.runs)} of the winner's {wanted} fresh seeds finished; the others "
            "broke or ran out of time."
        ]
    return []


def _refit_warnings(study: Study, refitted: Sequence[Trial]) -> list[str]:
    if len(refitted) == (wanted := study.plan.spec.finalists.seeds):
        return []
    return [
        f"Each refit has {len(refitted)} of its {wanted} seeds; the others broke or ran out of "
        "time."
    ]


def _policy_warnings(policy: Trial) -> list[str]:
    if policy.reason is None:
        return []
    return [f"The policy comes from a trial that ended {policy.reason}: {policy.detail}."]
