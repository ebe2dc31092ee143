"""Learns whether a user's own trainer resumes, and mends an attempt that could not."""

from hpo.backends.protocol import Ended
from hpo.schemas.run import Role, Trial
from hpo.storage.home import StudyFolder
from hpo.storage.study import Study
from trials.common.contract import Report
from trials.common.processes import known_dead

_MOST_RESTARTS = 3


class Comebacks:
    """Watches each trial that goes on from its own files, until its first report.

    A trainer is stopped or killed at any moment. It may have saved later epochs, or half a file,
    and a restored backup may lack its files. None of that is its configuration's fault, so such a
    trial is trained again from its start.
    """

    def __init__(self, study: Study, folder: StudyFolder) -> None:
        self._study, self._folder = study, folder
        self._brought_back: set[int] = set()
        self._resumed: set[tuple[Role, int]] = set()

    def brought_back(self, trial: Trial) -> None:
        if not self._study.plan.kind.uses_agent:
            self._brought_back.add(trial.number)

    def prepare(self, trial: Trial, controller: str) -> None:
        """Settles where the trial's next attempt goes on from, and in which folder."""
        earlier, trial.controller = trial.controller, controller
        if self._study.plan.kind.uses_agent:  # Its checkpoints are named by attempt, and checked.
            return
        source = trial.folder if trial.inherits is None else trial.inherits
        if trial.resumes_after and not self._folder.checkpoints(trial, source).is_dir():
            trial.replayed = 0
        # That controller may only be frozen, with its trainer still writing.
        if earlier not in (None, controller) and not known_dead(earlier or ""):
            trial.folder, trial.inherits = trial.folder + 1, source
        if trial.replayed == 0:
            trial.inherits = None
        elif trial.resumes_after:
            self._resumed.add((trial.role, trial.number))

    def accepts(self, trial: Trial, report: Report) -> bool:
        """Notes a report before it is recorded. It is refused if the trainer skipped epochs."""
        plan, progress, epoch = self._study.plan, self._study.progress, report.epoch.epoch
        trial.inherits = None
        self._resumed.discard((trial.role, trial.number))
        if trial.role != "search":
            return True
        unproven = trial.number in self._brought_back and trial.replayed is None
        self._brought_back.discard(trial.number)
        if not report.resumable:
            return True
        # By epoch 2, a trainer that saves after it reports has saved too.
        unseen = progress.resumes is None and plan.task.resumes is None
        if unseen and 1 < epoch < plan.training.epochs:
            progress.resumes = any(self._folder.checkpoints(trial).glob("*"))
        if not unproven:
            return True
        if epoch == trial.epochs[0].epoch and (len(trial.epochs) > 1 or not plan.task.resumes):
            progress.resumes = False
        # A trainer may report only every few epochs.
        if skipped := epoch > trial.last_epoch + trial.epochs[0].epoch:
            trial.replayed = 0
        return not skipped

    def failed(self, trial: Trial, event: Ended) -> bool:
        """Says whether an attempt that has ended could not go on from its files."""
        resumed = (trial.role, trial.number) in self._resumed
        self._resumed.discard((trial.role, trial.number))
        silent = {"crashed"}
        if trial.role == "search" and trial.number in self._brought_back:
            self._brought_back.remove(trial.number)
            silent.add("finished")
        if failed := resumed and event.status in silent and trial.restarts < _MOST_RESTARTS:
            trial.replayed, trial.restarts = 0, trial.restarts + 1
        return failed
