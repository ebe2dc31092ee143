"""Turns a study's run into work for a worker."""

from pathlib import Path

from hpo.backends.protocol import Needs
from hpo.config.plan import Plan
from hpo.controller.stages import Test
from hpo.schemas.run import Run, number_of
from hpo.storage.study import Study
from trials.common.objectives import Objectives
from trials.rl.agents.registry import Cost, gpu_bytes
from trials.rl.work import Assignment, FinalTest, Seeds

# A CUDA context with cuBLAS's workspaces, before any tensor.
_CONTEXT_BYTES = 700e6


def needs_of(plan: Plan) -> Needs:
    """Returns what a trial of the defaults needs. A trainer command's memory use is unknown."""
    resources = plan.spec.resources
    packed = None if resources.trials_per_gpu == "auto" else resources.trials_per_gpu
    if not plan.problem:
        return Needs(device=resources.device, trials_per_gpu=packed or 1, presumed=not packed)
    size = _gpu_bytes(plan, plan.cost(plan.space.configure()))
    return Needs(device=resources.device, trials_per_gpu=packed, gpu_bytes=size, torch=True)


def _gpu_bytes(plan: Plan, cost: Cost) -> float:
    assert plan.problem is not None
    return _CONTEXT_BYTES + gpu_bytes(cost, plan.problem.sizes())


def sized(needs: Needs, plan: Plan, study: str, work: Assignment | FinalTest) -> Needs:
    """Adds the memory of this job's own configuration, and what its speed will be like."""
    if not (needs.torch and isinstance(work, Assignment)):
        return needs
    cost = plan.cost(work.params)
    own = {
        "gpu_bytes": _gpu_bytes(plan, cost),
        "study": study,
        "epoch_operations": cost.operations() / plan.training.epochs,
    }
    return needs.model_copy(update=own)


def assignment(study: Study, run: Run, folder: Path, checkpoints: Path | None) -> Assignment:
    """Describes the run's next attempt. `folder` holds the study's inputs."""
    plan = study.plan.members[run.env]
    runner = plan.runner
    own = not (plan.problem or plan.spec.task.declares_space)
    inactive = {
        d.name: d.default for d in plan.space.dimensions if own and d.name not in run.params
    }
    span, given = run.span if run.epochs else plan.span, inactive | run.params
    return Assignment(
        study=study.name,
        problem=plan.problem,
        inputs=plan.task.inputs(folder, test=run.refit is not None),
        agent=plan.spec.agent,
        params=plan.applicable(run.params) if study.plan.suite else run.params,
        inactive=inactive,
        objectives=Objectives() if run.refit else plan.objectives,  # A refit has no validation.
        seed=run.seed,
        training=plan.training_of(run.params),
        score="last" if run.refit else plan.spec.score,
        scores_whole=bool(plan.retrains),
        refit=run.refit[0] if run.refit else None,
        number=number_of(run.repairs or run.key),
        source=run.trial,
        attempt=run.attempts.count,
        last_epoch=run.resumes_after * (1 if runner.counts_steps else int(span)),
        span=span,
        recorded=tuple(run.epochs) if run.resumes_after and not plan.problem else (),
        omitted=tuple(name for name in runner.switches(plan.space) if given.get(name) == ""),
        user_attrs=run.user_attrs,
        counts_from_zero=study.progress.counts_from_zero,
        folder=checkpoints,
    )


def final_test(stage: Test, test: Run) -> FinalTest:
    """Describes the test of the checkpoints of the winner's reruns, or of its refits."""
    plan, folder, race, runs = stage.plan, stage.folder, stage.selection.race, stage.tested()

    def saved(runs: list[Run]) -> tuple[Path, ...]:
        return tuple(map(folder.saved, stage.policies(runs)))

    winner, defaults = race.winner(), race.defaults
    sides = [winner.trial, defaults] if defaults and defaults is not winner.trial else []
    compared = [Seeds(params=s.params, checkpoints=saved(race.whole_runs(s))) for s in sides]
    champion = {"champion": folder.champion} if folder.champion.exists() else {}
    return FinalTest(
        problem=plan.problem,
        inputs=plan.task.inputs(folder.path, test=True) | champion,
        agent=plan.spec.agent,
        params=winner.trial.params,
        width=plan.training_of(winner.trial.params).width,
        checkpoints=saved(runs),
        compared=tuple(compared) if all(side.checkpoints for side in compared) else (),
        chosen=winner.runs.index(winner.policy),
        refits=tuple(run.refit[0] for run in runs if run.refit),
        seed=plan.spec.search.seed,
        folder=folder.run(*test.key),
    )
