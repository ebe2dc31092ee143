"""Turns a study's trial into work for a worker."""

from pathlib import Path

from hpo.backends.protocol import Needs
from hpo.domain.home import StudyFolder
from hpo.domain.plan import PinnedMarket, Plan
from hpo.domain.trial import Trial
from hpo.search.finalists import Winner
from trials.contract import Assignment, FinalTest, MarketTask

# A CUDA context with cuBLAS's workspaces, before any tensor.
_CONTEXT_BYTES = 700e6
_TABLE_BYTES_A_BAR = 300
# Sampled configurations are often larger than the default, and a captured graph keeps its memory.
_HEADROOM = 4


def needs_of(plan: Plan) -> Needs:
    """Of each of the study's trials. Nothing is known of a trainer command's memory."""
    resources = plan.spec.resources
    packed = None if resources.trials_per_gpu == "auto" else resources.trials_per_gpu
    if not plan.spec.built_in:
        return Needs(device=resources.device, trials_per_gpu=packed or 1)
    tensors = plan.cost(plan.space.configure()).tensor_bytes()
    tables = plan.market.test_start * _TABLE_BYTES_A_BAR if plan.market else 0
    return Needs(
        device=resources.device,
        trials_per_gpu=packed,
        gpu_bytes=_CONTEXT_BYTES + _HEADROOM * tensors + tables,
        torch=True,
    )


def _market_task(plan: Plan, market: PinnedMarket, bars: Path) -> MarketTask:
    assert plan.spec.task.kind == "market"
    return MarketTask(
        bars=bars,
        terms=market.terms,
        validation_start=market.validation_start,
        test_start=market.test_start,
        min_trades=plan.spec.task.min_trades,
        risk_charge=plan.spec.task.risk_charge,
    )


def assignment(plan: Plan, trial: Trial, bars: Path, checkpoints: Path | None) -> Assignment:
    task = _market_task(plan, plan.market, bars) if plan.market else plan.gym or plan.command
    assert task is not None
    return Assignment(
        task=task,
        agent=plan.agent,
        params=trial.params,
        seed=trial.seed,
        training=plan.training,
        score=plan.spec.score,
        number=trial.number if trial.source is None else trial.source,
        attempt=trial.attempts,
        last_epoch=trial.last_epoch,
        folder=checkpoints,
    )


def examination(plan: Plan, winner: Winner, folder: StudyFolder) -> FinalTest:
    task = _market_task(plan, plan.market, folder.all_bars) if plan.market else plan.gym
    assert task is not None
    return FinalTest(
        task=task,
        agent=plan.agent,
        search_bars=folder.search_bars if plan.market else None,
        params=winner.source.params,
        width=plan.training.width,
        checkpoints=tuple(
            folder.checkpoints(run.role, run.number) / str(run.checkpoint) for run in winner.runs
        ),
        chosen=winner.runs.index(winner.policy),
        seed=plan.spec.search.seed,
    )
