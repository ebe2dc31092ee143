"""Turns a study's trial into work for a worker."""

from pathlib import Path

from hpo.backends.protocol import Needs
from hpo.config.plan import Plan
from hpo.schemas.limits import MAX_TRIALS
from hpo.schemas.run import Trial
from hpo.search.finals import Finals
from hpo.storage.home import StudyFolder
from trials.common.objectives import Objectives
from trials.rl.agents.registry import Cost, gpu_bytes
from trials.rl.problem import Problem
from trials.rl.work import Assignment, FinalTest, Seeds

# A CUDA context with cuBLAS's workspaces, before any tensor.
_CONTEXT_BYTES = 700e6


def needs_of(plan: Plan) -> Needs:
    """Returns what a trial of the defaults needs. A trainer command's memory use is unknown."""
    resources = plan.spec.resources
    packed = None if resources.trials_per_gpu == "auto" else resources.trials_per_gpu
    if not isinstance(plan.task, Problem):
        return Needs(device=resources.device, trials_per_gpu=packed or 1, presumed=not packed)
    size = _gpu_bytes(plan, plan.cost(plan.space.configure()))
    return Needs(device=resources.device, trials_per_gpu=packed, gpu_bytes=size, torch=True)


def _gpu_bytes(plan: Plan, cost: Cost) -> float:
    assert isinstance(plan.task, Problem)
    return _CONTEXT_BYTES + gpu_bytes(cost, plan.task.sizes())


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


def assignment(plan: Plan, trial: Trial, folder: Path, checkpoints: Path | None) -> Assignment:
    """Describes the trial's next attempt. `folder` holds the study's inputs."""
    params, inactive = trial.params, {}
    if plan.spec.task.declares_space:  # An opening may hold what the space does not have yet.
        opening = plan.openings[trial.number : trial.number + (trial.role == "search")]
        params = (opening[0] if opening else {}) | params
    elif not plan.task.uses_agent:
        inactive = {d.name: d.default for d in plan.space.dimensions if d.name not in params}
    span, given = trial.span if trial.epochs else plan.span, inactive | params
    resumable = trial.resumes_after and not plan.task.uses_agent
    return Assignment(
        task=plan.task,
        inputs=plan.task.inputs(folder, test=trial.refit is not None),
        agent=plan.spec.agent,
        params=params,
        inactive=inactive,
        objectives=Objectives()
        if trial.refit
        else plan.objectives,  # A refit has no validation to measure.
        seed=trial.seed,
        training=plan.training,
        score="last" if trial.refit else plan.spec.score,
        refit=trial.refit[0] if trial.refit else None,
        # A study may yet be extended, so a rerun is numbered past any trial that it could have.
        number=trial.number + MAX_TRIALS * (trial.role != "search"),
        source=trial.number if trial.source is None else trial.source,
        attempt=trial.attempts,
        last_epoch=trial.resumes_after * (1 if plan.task.counts_steps else int(span)),
        span=span,
        recorded=tuple(trial.epochs) if resumable else (),
        omitted=tuple(name for name in plan.task.switches(plan.space) if given.get(name) == ""),
        folder=checkpoints,
    )


def final_test(
    plan: Plan, test: Trial, finals: Finals, runs: list[Trial], folder: StudyFolder
) -> FinalTest:
    """Describes the test of the checkpoints of `runs`: the winner's reruns, or its refits."""

    def saved(trials: list[Trial]) -> tuple[Path, ...]:
        return tuple(map(folder.saved, trials))

    winner, defaults = finals.winner(), finals.defaults
    sides = [winner.source, defaults] if defaults and defaults is not winner.source else []
    compared = [Seeds(params=s.params, checkpoints=saved(finals.runs_of(s))) for s in sides]
    champion = {"champion": folder.champion} if folder.champion.exists() else {}
    return FinalTest(
        task=plan.task,
        inputs=plan.task.inputs(folder.path, test=True) | champion,
        agent=plan.spec.agent,
        params=winner.source.params,
        width=plan.training.width,
        checkpoints=saved(runs),
        compared=tuple(compared) if all(side.checkpoints for side in compared) else (),
        chosen=winner.runs.index(winner.policy),
        refits=tuple(run.refit[0] for run in runs if run.refit),
        seed=plan.spec.search.seed,
        folder=folder.trial(test.role, test.number),
    )
