"""Watches a user's own trainer: whether it resumes, and whether it has been edited."""

from hpo.backends.protocol import Ended
from hpo.config.plan import Plan
from hpo.controller.search import Search
from hpo.controller.storage_faults import HomeError
from hpo.schemas.errors import ConflictError
from hpo.schemas.run import Key, Run
from hpo.storage.leases import Lease
from hpo.storage.study import Study
from trials.common.contract import Report
from trials.common.processes import known_dead
from trials.runners.runner import Runner

_MOST_RESTARTS = 3
_MOST_NAMED = 5
_ACCEPTED = "accepted changes"


class Resumptions:
    """Watches each run that goes on from its own files, until its first report.

    A trainer is stopped or killed at any moment. It may have saved later epochs, or half a file,
    and a restored backup may lack its files. None of that is its configuration's fault, so such a
    run is trained again from its start.
    """

    def __init__(self, search: Search) -> None:
        self._search, self._folder = search, search.folder
        self._watched: dict[Key, bool] = {}
        """For each such run, whether it was paused."""

    def prepare(self, run: Run, controller: str, *, was_paused: bool) -> None:
        """Settles where the run's next attempt goes on from, and in which folder."""
        attempts = run.attempts
        earlier, attempts.controller = attempts.controller, controller
        if self._search.plan.problem:  # Its checkpoints are named by attempt, and checked.
            return
        source = attempts.folder if attempts.inherits is None else attempts.inherits
        if run.resumes_after and not self._folder.checkpoints(run, source).is_dir():
            attempts.replayed = 0
        # That controller may only be frozen, with its trainer still writing.
        if earlier not in (None, controller) and not known_dead(earlier or ""):
            attempts.folder, attempts.inherits = attempts.folder + 1, source
        if attempts.replayed == 0:
            attempts.inherits = None
        elif run.resumes_after:
            self._watched[run.key] = was_paused

    def accepts(self, run: Run, report: Report) -> bool:
        """Notes a report before it is recorded. It is refused if the trainer skipped epochs."""
        search, plan, epoch = self._search, self._search.plan, report.epoch.epoch
        run.attempts.inherits, was_paused = None, self._watched.pop(run.key, False)
        if run.role != "search" or not report.resumable:
            return True
        # By epoch 2, a trainer that saves after it reports has saved too.
        unseen = search.study.progress.resumes is None and plan.runner.resumes is None
        if unseen and 1 < epoch < plan.training.epochs:
            search.learn_resumes(any(self._folder.checkpoints(run).glob("*")))
        if not was_paused or run.attempts.replayed is not None:
            return True
        if epoch == run.epochs[0].epoch and (len(run.epochs) > 1 or not plan.runner.resumes):
            search.learn_resumes(False)
        # A trainer may report only every few epochs.
        if skipped := epoch > run.last_epoch + run.epochs[0].epoch:
            run.attempts.replayed = 0
        return not skipped

    def failed(self, run: Run, event: Ended) -> bool:
        """Says whether an attempt that has ended could not go on from its files."""
        was_paused, attempts = self._watched.pop(run.key, None), run.attempts
        silent = event.status == "crashed" or (bool(was_paused) and event.status == "finished")
        if failed := was_paused is not None and silent and attempts.restarts < _MOST_RESTARTS:
            attempts.replayed, attempts.restarts = 0, attempts.restarts + 1
        return failed


def listed(changes: list[str]) -> str:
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
            f"Since the study {study.name!r} began, {listed(changes)} changed, so its scores "
            f"belong to another experiment. Use another name or undo the change, or {how} to go "
            "on with the old scores beside the new."
        )
    if scored:
        progress.warnings[f"{_ACCEPTED} {len(progress.warnings)}"] = (
            f"Before trial {progress.counts.total}, {listed(changes)} changed. That was "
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
        scored = training or study.has_scored or any(t.usable for t in search.history)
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
