"""Learns whether a trainer command resumes, and mends a comeback that did not."""

from pathlib import Path

from hpo.backends.protocol import Ended
from hpo.domain.study import Study
from hpo.domain.trial import Trial
from trials.contract import Report


class Comebacks:
    """Watches each trial that was set aside and brought back, until its first report.

    A trainer is stopped a moment after it reports. By then it may have saved later epochs, or half
    a file. Neither is its configuration's fault, so such a trial is trained again from its start.
    """

    def __init__(self, study: Study) -> None:
        self._study = study
        self._unproven: set[int] = set()
        self._afresh: set[int] = set()

    def began(self, trial: Trial) -> None:
        if not self._study.plan.kind.uses_agent:
            self._unproven.add(trial.number)

    def starts_afresh(self, trial: Trial) -> bool:
        """Says, once, whether the trial's next attempt must ignore its checkpoints."""
        afresh = trial.role == "search" and trial.number in self._afresh
        self._afresh -= {trial.number} if afresh else set()
        return afresh

    def accepts(self, trial: Trial, report: Report, checkpoints: Path) -> bool:
        """Notes a report before it is recorded. It is refused if the trainer skipped epochs."""
        plan, tally, epoch = self._study.plan, self._study.tally, report.epoch.epoch
        if trial.role != "search":
            return True
        if not plan.adaptive or not report.resumable:
            self._unproven -= {trial.number}
            return True
        # By epoch 2, a trainer that saves after it reports has saved too.
        unseen = tally.resumes is None and plan.task.resumes is None
        if unseen and 1 < epoch < plan.training.epochs:
            tally.resumes = checkpoints.is_dir() and any(checkpoints.iterdir())
        if trial.number not in self._unproven:
            return True
        self._unproven.remove(trial.number)
        if epoch == trial.epochs[0].epoch and (len(trial.epochs) > 1 or not plan.task.resumes):
            tally.resumes = False
        # A trainer may report only every few epochs.
        if epoch > trial.last_epoch + trial.epochs[0].epoch:
            self._afresh.add(trial.number)
        return trial.number not in self._afresh

    def failed(self, trial: Trial, event: Ended) -> bool:
        """Says whether an attempt that has ended was a comeback that never reported."""
        if trial.role != "search" or trial.number not in self._unproven:
            return False
        self._unproven.remove(trial.number)
        if failed := event.status in ("finished", "crashed"):
            self._afresh.add(trial.number)
        return failed
