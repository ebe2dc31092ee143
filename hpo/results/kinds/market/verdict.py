"""Gives a market study's verdict, and counts how often its test bars have been used."""

import math
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from hpo.domain.documents import Result, SealedResult
from hpo.domain.study import Leader, Study
from hpo.store.seals import break_seal
from trials.bars.series import Bars
from trials.maths.performance import deflated_sharpe
from trials.tasks.market.dimensions import TradingConfig
from trials.tasks.market.kind import MarketTask


def add_verdict(
    result: Result, found: dict[str, Any], study: Study, folder: Path, db: Connection
) -> None:
    """Adds the test's figures, which are in `found`, and the verdict to `result`.

    The use of the test bars is recorded in the same transaction that lets anyone see the result.
    """
    task, leader, inherited = study.plan.task, study.tally.leader, study.plan.warm_start
    assert isinstance(task, MarketTask) and task.summary and leader
    bars = Bars.load(task.inputs(folder, test=True)["bars"])
    result.test = SealedResult(**found)
    result.verdict = "edge" if found["edge"] else "no_edge"
    result.earlier_tests = break_seal(db, bars[task.test_start :])
    result.tries = study.tally.tries + (inherited.tries if inherited else 0)
    result.deflated_sharpe = _deflated(leader, task, result.tries)
    result.detectable_sharpe = task.summary.detectable_sharpe
    result.leverage = TradingConfig.model_validate(result.params).position_limit
    result.warnings = [*task.summary.warnings, *result.warnings, *_warnings(result, leader)]


def _warnings(result: Result, leader: Leader) -> list[str]:
    warnings, test = [], result.sealed
    assert test is not None
    if not leader.rank[0]:
        warnings.append("No trial traded enough to be ranked: staying flat was all that was found.")
    elif leader.best.score < 0:
        warnings.append("Staying flat beat every trial: all that traded lost money on validation.")
    if earlier := result.earlier_tests:
        warnings.append(
            f"These test bars were already used by {earlier} earlier "
            f"{'test' if earlier == 1 else 'tests'}. Each reuse weakens the seal: try often "
            "enough, and an edge turns up by luck."
        )
    late = test.late_features
    if result.verdict == "edge" and late is not None and late < test.score / 2:
        warnings.append(
            "Most of the edge goes when the features arrive one bar late. Check that each is "
            "really known at its bar's close."
        )
    return warnings


def _deflated(leader: Leader, task: MarketTask, tries: int) -> float:
    assert leader.epoch is not None
    metrics = leader.epoch.metrics
    return deflated_sharpe(
        per_bar=leader.best.score / math.sqrt(task.terms.bars_per_year),
        bars=int(metrics["bars"]),
        skew=metrics["skew"],
        kurtosis=metrics["kurtosis"],
        tries=tries,
        variance=1 / (metrics["bars"] - 1),  # That of a Sharpe estimate where there is no edge.
    )
