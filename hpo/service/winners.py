"""Reads what it takes to use a study's winner: its exact settings, and its curves."""

from typing import Any

from hpo.config.plan import Plan
from hpo.reporting.curves import Curve, curves_of
from hpo.reporting.sentences import task_text
from hpo.schemas.errors import ConflictError, NotFoundError
from hpo.schemas.run import Run
from hpo.service.context import Context
from hpo.storage import queries, schema
from hpo.storage.study import Study
from trials.common.choices import unpacked
from trials.common.contract import Params, Value
from trials.common.space import Dimension, Interval


def winning_trial(context: Context, study: Study) -> Run:
    """Returns the winner's trial or, until there is a result, the search's best."""
    if not (leader := study.progress.leader):
        raise ConflictError(
            f"The study {study.name!r} has no winner yet, since no trial has ended with a score. "
            "Let it run first."
        )
    number = study.result.trial if study.result else leader.best.number
    with context.database.reading() as connection:
        return queries.run(connection, study, "search", number)


def fixed_space(plan: Plan, params: Params) -> dict[str, Any]:
    """Returns the `space` of a study file that trains just this configuration."""
    space, conditional = plan.space, _conditional(plan)
    if plan.spec.agent_type:
        params = space.configure(params)
    elif not plan.spec.task.declares_space:
        params = space.configure(params) | params
        # With no agent's condition to take its place, an active dimension needs none.
        conditional = [each for each in conditional if each.name not in params]
    fixed = {name: _fixed(value) for name, value in params.items()}
    # An inactive one stays, since a command may name it, and is then given its default.
    for each in conditional:
        value = unpacked(params.get(each.name, each.default))
        fixed[each.name] = {"choices": [value], "active_when": _condition(each, params)}
    for name in fixed.keys() & plan.runner.switches(space):  # Only its choices show it is one.
        switch, kept = space.by_name[name], fixed[name] if isinstance(fixed[name], dict) else {}
        value = params.get(name, switch.default)
        fixed[name] = kept | {"choices": list(switch.choices or ()), "default": value}
    return fixed


def _conditional(plan: Plan) -> list[Dimension]:
    """Lists the dimensions to which the study file itself gave a condition."""
    written = {
        name
        for name, entry in plan.spec.space.items()
        if isinstance(entry, dict) and entry.get("active_when") is not None
    }
    return [each for each in plan.space.dimensions if each.name in written]


def _condition(dimension: Dimension, params: Params) -> dict[str, Any]:
    """Spells its condition. Of lists and nulls, a fixed parent accepts only its own value."""
    return {
        parent: held.model_dump(exclude_none=True)
        if isinstance(held, Interval)
        else [unpacked(v) for v in held if unpacked(v) is v or v == params.get(parent)]
        for parent, held in (dimension.active_when or {}).items()
    }


def _fixed(value: Value) -> Any:
    return value if unpacked(value) is value else {"choices": [unpacked(value)]}


def replay_spec(context: Context, study: Study, trial: Run) -> dict[str, Any]:
    """Returns a study file whose first trial, the one that `hpo train` runs, repeats `trial`."""
    plan = study.plan
    task = plan.spec.task.model_dump(mode="json", exclude_none=True)
    objectives = plan.spec.model_dump(include={"objectives", "constraints"}, exclude_none=True)
    return {
        "name": f"{study.name[:80]}-trial-{trial.number}",
        "task": plan.task.repeatable(task, context.home.study(study.uid).path),
        "agent": plan.spec.agent,
        "space": fixed_space(plan, trial.params),
        "training": plan.spec.training.model_dump(),
        "resources": {"device": plan.spec.resources.device},
        "search": {"seed": trial.seed},
        "score": plan.spec.score,
        **{key: value for key, value in objectives.items() if value},
    }


def finalists_curves(context: Context, study: Study) -> list[Curve]:
    """Returns the curves of the reruns behind its result or, until it has one, of those so far."""
    plan, extension = study.plan, study.extensions
    if not plan.finalist_runs or (study.stage == "search" and not study.result):
        return []
    with context.database.reading() as connection:
        if study.result and study.progress.policy:
            extension = queries.run(connection, study, *study.progress.policy[0]).extension
        reruns = queries.every_run(connection, study, "finalist")
        runs = [r for r in reruns if r.extension == extension and (r.whole or not r.ended)]
        parts = schema.trials.c.number.in_([key[1] for run in runs for key in run.keys[1:]])
        runs += queries.runs_where(connection, study, "part", parts)
    return curves_of(plan, runs, task_text(study.document()))


def curves(context: Context, study: Study, trial: int | None) -> list[Curve]:
    """Returns the curves of one finalist, by default the winner."""
    if trial is None and not (study.result or study.plan.retrains):
        raise ConflictError(
            f"The study {study.name!r} has no winner on fresh seeds. Let it finish first or, if it "
            "has no finalists, run `hpo retrain`."
        )
    every, winner = finalists_curves(context, study), study.result.trial if study.result else 0
    found = [each for each in every if each.trial == (winner if trial is None else trial)]
    if not found and trial not in (None, winner):
        others = ", ".join(map(str, sorted({each.trial for each in every}))) or "none"
        raise NotFoundError(
            f"trial is {trial}, which has no curves on fresh seeds. These do: {others}."
        )
    return found
