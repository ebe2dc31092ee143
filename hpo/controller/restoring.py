"""Trains an ended trial again, where its files are missing or damaged and are still needed.

The trial's record stays as it is. Training is repeatable, so it describes the new files too.
"""

import math
from collections import Counter

from hpo.backends.protocol import Ended
from hpo.schemas.run import Role, Trial
from hpo.storage.home import CHECKPOINTS, StudyFolder
from hpo.storage.study import Study
from trials.common.contract import Report
from trials.common.files import bytes_in, is_whole, remove
from trials.common.processes import new_mark

_MOST_CRASHES, _MOST_LOSSES = 2, 20


def is_intact(folder: StudyFolder, trial: Trial) -> bool:
    """Checks an ended trial's files. Of a user's own trainer, only their size is known."""
    if trial.resumes_after != trial.last_epoch:  # It ended as it was about to begin again.
        return False
    saved = folder.saved(trial)
    if trial.checkpoint:
        return is_whole(saved)
    return saved.is_dir() and bytes_in(saved) >= trial.saved_bytes


class Restoration:
    """Follows one attempt, which trains in a folder of its own until it is complete."""

    def __init__(self, trial: Trial, folder: StudyFolder) -> None:
        self.trial, self._place = trial, folder.checkpoints(trial)
        self.scratch = self._place.with_name(f"{CHECKPOINTS}-{new_mark()}")
        self._latest: Report | None = None
        self.arrived, self.faithful = False, True
        """`faithful` is false if a score has come out differently, as it may on other hardware."""

    def has_arrived(self, report: Report) -> bool:
        """Takes a report, and says whether the trainer should now be stopped."""
        if self._latest and self._latest.checkpoint:
            remove(self.scratch / self._latest.checkpoint)
        self._latest, epoch = report, report.epoch
        recorded = [
            e.score for e in self.trial.epochs if e.epoch == epoch.epoch and not report.told
        ]
        self.faithful &= all(math.isclose(score, epoch.score) for score in recorded)
        # A user's trainer that ran to its end may save on its way out.
        stopped_there = bool(report.checkpoint) or self.trial.state != "complete"
        self.arrived = stopped_there and epoch.epoch >= self.trial.last_epoch
        return self.arrived

    def put_in_place(self) -> None:
        if self._latest and self._latest.checkpoint and self.trial.checkpoint:
            (self.scratch / self._latest.checkpoint).rename(self.scratch / self.trial.checkpoint)
        self.scratch.mkdir(exist_ok=True)
        remove(self._place)
        self.scratch.rename(self._place)
        self.trial.replayed, self.trial.saved_bytes = None, bytes_in(self._place)


class Restorations:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._setbacks = Counter[tuple[Role, int, bool]]()

    def close(self, restoration: Restoration, event: Ended) -> bool:
        """Acts on the end of an attempt, and says whether it worked. It may fail the study."""
        trial = restoration.trial
        name = f"{trial.role} trial {trial.number}"
        if restoration.arrived or (event.status == "finished" and not trial.checkpoint):
            restoration.put_in_place()
            if not restoration.faithful:
                self._study.progress.warnings["restored"] = (
                    f"The files of {name} were lost. It was trained again, but scored differently, "
                    "so its recorded scores describe the configuration and not these very weights."
                )
            return True
        remove(restoration.scratch)
        lost = event.status == "lost"
        self._setbacks[key := (trial.role, trial.number, lost)] += 1
        if self._setbacks[key] >= (_MOST_LOSSES if lost else _MOST_CRASHES):
            why = event.detail or "it did not reach its last epoch in time"
            self._study.fail(f"The files of {name} are lost, and training it again failed: {why}.")
        return False
