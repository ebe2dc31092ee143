"""Turns a study's trial into work for a worker."""

from pathlib import Path

from hpo.domain.home import StudyFolder
from hpo.domain.plan import PinnedMarket, Plan
from hpo.domain.trial import Trial
from hpo.search.finalists import Winner
from trials.contract import Assignment, Examination, MarketTask


def _market_task(plan: Plan, market: PinnedMarket, bars: Path) -> MarketTask:
    assert plan.spec.task.kind == "market"
    return MarketTask(
        bars=bars,
        terms=market.terms,
        validation_start=market.validation_start,
        test_start=market.test_start,
        min_trades=plan.spec.task.min_trades,
    )


def assignment(plan: Plan, trial: Trial, bars: Path, checkpoints: Path | None) -> Assignment:
    task = _market_task(plan, plan.market, bars) if plan.market else plan.command
    assert task is not None
    return Assignment(
        task=task,
        params=trial.params,
        seed=trial.seed,
        training=plan.training,
        score=plan.spec.score,
        device=plan.spec.resources.device,
        number=trial.number if trial.source is None else trial.source,
        attempt=trial.attempts,
        last_epoch=trial.last_epoch,
        folder=checkpoints,
    )


def examination(plan: Plan, winner: Winner, folder: StudyFolder) -> Examination:
    assert plan.market is not None
    return Examination(
        task=_market_task(plan, plan.market, folder.all_bars),
        params=winner.source.params,
        width=plan.training.width,
        checkpoints=tuple(
            folder.checkpoints(run.role, run.number) / str(run.checkpoint) for run in winner.runs
        ),
        chosen=winner.runs.index(winner.policy),
        seed=plan.spec.search.seed,
    )
