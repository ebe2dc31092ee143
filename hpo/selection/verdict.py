"""Adds a test to a result: for a market, with its verdict and its earlier looks at the bars."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from hpo.schemas.documents import (
    ChampionRecord,
    EpisodesResult,
    HeldOutResult,
    MarketTestResult,
    Result,
)
from hpo.storage import holdout_ledger
from hpo.storage.home import StudyFolder
from hpo.storage.study import Leader, Study
from trials.common.files import is_whole
from trials.gym.problem import GymProblem, cut_warning
from trials.gym.suite import Suite
from trials.market.data.basket import Basket
from trials.market.env.dimensions import TradingConfig
from trials.market.problem import MarketProblem
from trials.maths.performance import deflated_sharpe


def add_test(
    result: Result, found: dict[str, Any], study: Study, folder: StudyFolder, db: Connection
) -> None:
    """Adds the test's figures to `result`, in the transaction that will store it."""
    if isinstance(problem := study.plan.problem, MarketProblem):
        _add_verdict(result, found, study, folder, db)
    elif isinstance(problem, GymProblem | Suite):
        result.test = test = EpisodesResult(**found)
        problems = list(problem.members.values()) if isinstance(problem, Suite) else [problem]
        tests: Sequence[EpisodesResult] = test.environments or [test]
        for own, each in zip(problems, tests, strict=True):
            if each.cut_episodes:
                subject = f"{each.cut_episodes:,} of the test's {each.episodes:,} episodes"
                subject += f" of {own.spec.env}" * (own is not problem)
                result.warnings.append(cut_warning(subject, own.spec.max_episode_steps))
    else:
        result.test = HeldOutResult(**found)


def _add_verdict(
    result: Result, found: dict[str, Any], study: Study, folder: StudyFolder, db: Connection
) -> None:
    """Adds the test's figures, which are in `found`, and the verdict to `result`.

    The use of the test bars is recorded in the same transaction that lets anyone see the result.
    """
    task, leader, inherited = study.plan.task, study.progress.leader, study.plan.warm_start
    assert isinstance(task, MarketProblem) and task.summary and leader
    basket = Basket.load(task.inputs(folder.path, test=True)["bars"])
    result.test = MarketTestResult(**found)
    result.doubts = found["doubts"]
    result.verdict = "edge" if found["passed"] and not result.doubts else "no_edge"
    tested = basket.since(int(basket.calendar.time[task.test_start]))
    looks = holdout_ledger.record_test(db, tested, inherited.lineage if inherited else ())
    result.earlier_tests, result.seen_test_bars = looks.tests + looks.searches, looks.bars
    result.tries = study.progress.tries + (inherited.tries if inherited else 0)
    result.deflated_sharpe = _deflated(leader, task, result.tries)
    result.detectable_sharpe = task.summary.detectable_sharpe
    limit = TradingConfig.model_validate(result.params).position_limit
    result.leverage = min(limit, task.config.leverage or limit)
    if task.config.scaled:
        result.leverage = round(found["largest_exposure"], 2)
    result.trained_until = task.summary.segments["test" if task.refits else "train"].end
    result.champion = found.get("champion") and ChampionRecord(**found["champion"])
    result.warnings = [*task.summary.warnings, *result.warnings, *_warnings(result, leader, looks)]
    late, score = result.test.late_orders or 0, result.test.score
    if result.verdict == "edge" and found["fills_at_close"] and late < score / 2:
        result.warnings.append(
            f"Orders fill at the close that they were decided on, and one bar late the Sharpe is "
            f"{late:.2f}. These bars cannot tell such a brief edge from prices that are averaged, "
            "stale or bouncing. Check that their closes are prices at which you could trade."
        )


def record_search(study: Study, folder: StudyFolder, db: Connection) -> None:
    """Remembers the bars behind a study's choices, when another study inherits them."""
    task = study.plan.task
    if not (task.summary and study.progress.counts.total) or holdout_ledger.has_search(
        db, study.uid
    ):
        return
    path = task.inputs(folder.path, test=False)["search_bars"]
    times = task.summary.segments["train"].start, task.summary.segments["validation"].end
    first, last = (round(datetime.fromisoformat(each).timestamp() * 1e6) * 1_000 for each in times)
    holdout_ledger.record_search(
        db, study.uid, Basket.load(path) if is_whole(path) else None, (first, last)
    )


def _warnings(result: Result, leader: Leader, looks: holdout_ledger.EarlierLooks) -> list[str]:
    warnings, test = [], result.market_test
    assert test is not None
    if not leader.rank[0]:
        warnings.append(
            "No trial of the search traded enough on validation to be ranked (task.min_trades), so "
            "its scores say nothing of the policy that was tested."
        )
    elif result.search_score < 0:
        warnings.append("Every trial that traded lost money on validation.")
    if earlier := looks.tests:
        warnings.append(
            f"These test bars were already used by {earlier} earlier "
            f"{'test' if earlier == 1 else 'tests'}. Each reuse weakens the test: try often "
            "enough, and an edge turns up by luck."
        )
    if looks.searches:
        warnings.append(
            f"The warm start brought choices from {looks.searches} earlier "
            f"{'search' if looks.searches == 1 else 'searches'} that "
            f"trained or validated on these test bars. In all, {looks.bars:,} of the {test.bars:,} "
            "had been seen, so the test is not held out. Start without it, or test on later bars."
        )
    late = test.late_features
    if result.verdict == "edge" and late is not None and late < test.score / 2:
        warnings.append(
            "Most of the edge goes when the features arrive one bar late. Check that each is "
            "really known at its bar's close."
        )
    return warnings


def _deflated(leader: Leader, task: MarketProblem, tries: int) -> float | None:
    assert leader.epoch is not None
    metrics = leader.epoch.metrics
    if not leader.rank[0] or metrics.get("trades") == 0:
        return None
    return deflated_sharpe(
        per_bar=metrics.get("sharpe", leader.best.score) / math.sqrt(task.yearly("validation")),
        bars=int(metrics["bars"]),
        skew=metrics["skew"],
        kurtosis=metrics["kurtosis"],
        tries=tries,
        variance=1 / (metrics["bars"] - 1),  # That of a Sharpe estimate where there is no edge.
    )
