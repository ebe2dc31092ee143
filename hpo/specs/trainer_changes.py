"""Keeps the scores of two versions of a user's trainer out of one study, unless the user agrees."""

from hpo.domain.study import Study
from trials.tasks.kind import Task

_MOST_NAMED = 5
_ACCEPTED = "accepted changes"


def _listed(changes: list[str]) -> str:
    more = len(changes) - _MOST_NAMED
    return ", ".join(changes[:_MOST_NAMED]) + f" and {more} more" * (more > 0)


def adopt_trainer(study: Study, task: Task, *, scored: bool, accept: bool) -> str | None:
    """Has the study go on with the trainer as `task` found it, or else returns why it must not.

    The caller stores the plan. A study that has not `scored` has nothing to mix up.
    """
    if not (changes := task.changes_since(study.plan.task)):
        return None
    if scored and not accept:
        how = "pass accept_changes=True" if study.plan.kind.needs_caller else "add --accept-changes"
        return (
            f"Since the study {study.name!r} began, {_listed(changes)} changed, so its scores "
            f"belong to another experiment. Use another name or undo the change, or {how} to go "
            "on with the old scores beside the new."
        )
    if scored:
        said = (
            f"Before trial {study.tally.counts.total}, {_listed(changes)} changed. That was "
            "accepted, so the scores from before and after are compared as equals."
        )
        study.tally.warnings[f"{_ACCEPTED} {len(study.tally.warnings)}"] = said
    own = task.model_dump(include={"identity", "fingerprint"})
    study.plan = study.plan.changed(task=study.plan.task.model_copy(update=own))
    return None
