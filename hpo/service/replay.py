"""Writes the study file that repeats one trial."""

from typing import Any

from hpo.domain.study import Study
from hpo.domain.trial import Trial
from hpo.service.context import Context
from trials.choices import unpacked
from trials.contract import Value


def replay_spec(context: Context, study: Study, trial: Trial) -> dict[str, Any]:
    """Returns a study file whose first trial, the one that `hpo train` runs, repeats `trial`."""
    plan = study.plan
    task = plan.spec.task.model_dump(mode="json", exclude_none=True)
    goal = plan.spec.model_dump(include={"objectives", "constraints"}, exclude_none=True)
    params = plan.space.configure(trial.params)
    fixed = {name: _fixed(value) for name, value in params.items()}
    for name in fixed.keys() & plan.task.switches(plan.space):  # Only its choices show it is one.
        fixed[name] = {
            "choices": list(plan.space.by_name[name].choices or ()),
            "default": fixed[name],
        }
    return {
        "name": f"{study.name[:80]}-trial-{trial.number}",
        "task": plan.task.repeatable(task, context.home.study(study.uid).path),
        "agent": plan.spec.agent,
        "space": fixed,
        "training": plan.spec.training.model_dump(),
        "resources": {"device": plan.spec.resources.device},
        "search": {"seed": trial.seed},
        "score": plan.spec.score,
        **{key: value for key, value in goal.items() if value},
    }


def _fixed(value: Value) -> Any:
    return value if unpacked(value) is value else {"choices": [unpacked(value)]}
