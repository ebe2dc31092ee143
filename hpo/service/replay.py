"""Writes the study file that repeats one trial."""

from typing import Any

from hpo.domain.study import Study
from hpo.domain.trial import Trial
from hpo.service.context import Context


def replay_spec(context: Context, study: Study, trial: Trial) -> dict[str, Any]:
    """A study file whose first trial, the one that `hpo train` runs, is `trial`."""
    from trials.bars.builtin import BUILTIN  # Loads pandas.

    plan = study.plan
    task = plan.spec.task.model_dump(mode="json", exclude_none=True)
    if plan.market and task.get("dataset") not in BUILTIN:
        # The study's own copy: the file that it was read from may have changed since.
        task.pop("dataset", None)
        task["data"] = str(context.home.study(study.uid).all_bars)
    elif plan.gym and plan.gym.module:
        task["cwd"] = str(plan.gym.module.parent)
    elif plan.command and "command" in task:
        task["cwd"] = str(plan.command.cwd)
    return {
        "name": f"{study.name[:80]}-trial-{trial.number}",
        "task": task,
        "agent": plan.spec.agent,
        "space": trial.params,
        "training": plan.spec.training.model_dump(),
        "resources": {"device": plan.spec.resources.device},
        "search": {"seed": trial.seed},
        "score": plan.spec.score,
    }
