"""Puts a study's result together."""

import math
import statistics
from typing import Any

from hpo.domain.documents import Result, SealedResult, ValidationResult
from hpo.domain.study import Study
from hpo.search.finalists import Winner
from trials.maths.performance import deflated_sharpe


def result_of(study: Study, winner: Winner) -> Result:
    """Without a test, and so without a verdict."""
    assert study.tally.leader is not None
    return Result(
        trial=winner.source.number,
        params=winner.source.params,
        validation=ValidationResult(score=statistics.fmean(winner.scores), seeds=winner.scores),
        search_score=study.tally.leader.best.score,
        finalists=winner.table,
        warnings=_rerun_warnings(study, winner),
    )


def tested_result(study: Study, winner: Winner, outcome: dict[str, Any], earlier: int) -> Result:
    market, leader = study.plan.market, study.tally.leader
    assert market is not None and leader is not None
    result, test = result_of(study, winner), SealedResult(**outcome["test"])
    warnings = [*market.summary.warnings, *result.warnings]
    if not leader.rank[0]:
        warnings.append("No trial traded enough to be ranked: staying flat was all that was found.")
    elif leader.best.score < 0:
        warnings.append("Staying flat beat every trial: all that traded lost money on validation.")
    if earlier:
        warnings.append(
            f"These test bars were already used by {earlier} earlier "
            f"{'test' if earlier == 1 else 'tests'}. Each reuse weakens the seal: try often "
            "enough, and an edge turns up by luck."
        )
    if outcome["edge"] and test.late_features is not None and test.late_features < test.score / 2:
        warnings.append(
            "Most of the edge goes when the features arrive one bar late. Check that each is "
            "really known at its bar's close."
        )
    tries = study.tally.tries + (study.plan.warm_start.tries if study.plan.warm_start else 0)
    return result.model_copy(
        update={
            "verdict": "edge" if outcome["edge"] else "no_edge",
            "test": test,
            "deflated_sharpe": _deflated(study, tries),
            "tries": tries,
            "earlier_tests": earlier,
            "detectable_sharpe": market.summary.detectable_sharpe,
            "leverage": float(winner.source.params["max_position_absolute"]) / 4,
            "warnings": warnings,
        }
    )


def _deflated(study: Study, tries: int) -> float:
    leader, market = study.tally.leader, study.plan.market
    assert market and leader and leader.epoch and leader.epoch.health
    health = leader.epoch.health
    assert health.bars and health.skew is not None and health.kurtosis is not None
    return deflated_sharpe(
        per_bar=leader.best.score / math.sqrt(market.terms.bars_per_year),
        bars=health.bars,
        skew=health.skew,
        kurtosis=health.kurtosis,
        tries=tries,
        variance=1 / (health.bars - 1),  # Of a Sharpe estimate where there is no edge.
    )


def _rerun_warnings(study: Study, winner: Winner) -> list[str]:
    wanted = study.plan.spec.finalists.seeds
    if winner.policy.role == "search":
        return [
            "No finalist finished a rerun, so the policy is the search's best trial, and its "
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
