"""Watches the files of a user's script, so that a study holds the scores of one version."""

from hpo.controller.storage_faults import HomeError
from hpo.search.search import Search
from hpo.storage.leases import Lease
from hpo.storage.study import Study
from trials.common.task import Task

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
            f"Before trial {study.progress.counts.total}, {_listed(changes)} changed. That was "
            "accepted, so the scores from before and after are compared as equals."
        )
        study.progress.warnings[f"{_ACCEPTED} {len(study.progress.warnings)}"] = said
    own = task.model_dump(include={"identity", "fingerprint"})
    study.plan = study.plan.changed(task=study.plan.task.model_copy(update=own))
    return None


class Edits:
    def __init__(self, lease: Lease, search: Search) -> None:
        self._lease, self._search, self._has_trained = lease, search, False
        self.pending = False
        """It is true once the script has changed. The study pauses when its trials have ended."""

    def allow_start(self, *, training: bool) -> bool:
        """Says whether a trial may start. With none `training`, an edit raises `HomeError`."""
        study, why = self._lease.study, None
        if (task := study.plan.task.as_it_is_now()) is not study.plan.task:
            scored = study.progress.leader or any(trial.usable for trial in self._search.history)
            why = adopt_trainer(study, task, scored=training or bool(scored), accept=False)
            if why is None:
                self._store()
            elif not training:
                self._lease.flush()
                raise HomeError(why)
        self.pending = why is not None
        return not self.pending

    def trial_ended(self) -> None:
        """Takes settings or data that changed during the first trial for the command's own work."""
        study, first, self._has_trained = self._lease.study, not self._has_trained, True
        if first and (task := study.plan.task.without_outputs()) is not study.plan.task:
            study.plan, self.pending = study.plan.changed(task=task), False
            self._store()

    def _store(self) -> None:
        self._search.follow(self._lease.study.plan)
        self._lease.deferred().save_plan()
