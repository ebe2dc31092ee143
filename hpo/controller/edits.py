"""Keeps the scores of two versions of a user's trainer out of one study, unless the user agrees."""

from hpo.config.plan import Plan
from hpo.controller.search import Search
from hpo.controller.storage_faults import HomeError
from hpo.schemas.errors import ConflictError
from hpo.storage.leases import Lease
from hpo.storage.study import Study
from trials.runners.runner import Runner

_MOST_NAMED = 5
_ACCEPTED = "accepted changes"


def _listed(changes: list[str]) -> str:
    more = len(changes) - _MOST_NAMED
    return ", ".join(changes[:_MOST_NAMED]) + f" and {more} more" * (more > 0)


def changed_trainer(study: Study, runner: Runner, *, scored: bool, accept: bool) -> Plan:
    """Returns the plan with the trainer as it is now, or raises `ConflictError` if that is refused.

    A study that has not `scored` has nothing to mix up.
    """
    plan, progress = study.plan, study.progress
    if not (changes := runner.changes_since(plan.runner)):
        return plan
    if scored and not accept:
        how = "pass accept_changes=True" if plan.driven_by == "caller" else "add --accept-changes"
        raise ConflictError(
            f"Since the study {study.name!r} began, {_listed(changes)} changed, so its scores "
            f"belong to another experiment. Use another name or undo the change, or {how} to go "
            "on with the old scores beside the new."
        )
    if scored:
        progress.warnings[f"{_ACCEPTED} {len(progress.warnings)}"] = (
            f"Before trial {progress.counts.total}, {_listed(changes)} changed. That was "
            "accepted, so the scores from before and after are compared as equals."
        )
    own = runner.model_dump(include={"identity", "fingerprint"})
    return plan.changed(task=plan.task.model_copy(update=own))


class Edits:
    """Watches the files of a user's script while its study runs."""

    def __init__(self, lease: Lease, search: Search) -> None:
        self._lease, self._search, self._has_trained = lease, search, False
        self.pending = False
        """Whether the script has changed, so that the study pauses when its runs have ended."""

    def allow_start(self, *, training: bool) -> bool:
        """Says whether a run may start. With none `training`, an edit raises `HomeError`."""
        study, search, self.pending = self._lease.study, self._search, False
        if (now := study.plan.runner.as_it_is_now()) is study.plan.runner:
            return True
        scored = training or bool(study.progress.leader) or any(t.usable for t in search.history)
        try:
            search.replan(changed_trainer(study, now, scored=scored, accept=False))
        except ConflictError as error:
            self.pending = True
            if not training:
                self._lease.flush()
                raise HomeError(str(error)) from None
        return not self.pending

    def run_ended(self) -> None:
        """Takes settings or data that changed during the first run for the command's own work."""
        plan, first, self._has_trained = self._search.plan, not self._has_trained, True
        if first and (runner := plan.runner.without_outputs()) is not plan.runner:
            self.pending = False
            self._search.replan(plan.changed(task=runner))
