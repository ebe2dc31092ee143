"""Defines the stage that trains a run again for its lost files."""

import math
from collections import Counter
from dataclasses import replace

from hpo.controller.reruns import Reruns
from hpo.schemas.run import Continue, Decision, Key, Run, Stop
from hpo.storage.home import StudyFolder
from hpo.storage.stores import Store
from trials.common.contract import Report
from trials.common.files import bytes_in, remove

_MOST_FAILED_REPAIRS = 2


class Repairs(Reruns):
    """Trains an ended run again, where its files are missing or damaged and are still needed.

    The run's record stays as it is. Training is repeatable, so it describes the new files too.
    """

    role, keeps_ended = "repair", False

    def __init__(self, store: Store, folder: StudyFolder) -> None:
        super().__init__(store, folder)
        self._originals = {
            run.key: run for run in store.runs(r.repairs for r in self.runs if r.repairs)
        }
        self._failures, self._finished = Counter[Key](), dict[Key | None, Run]()

    def decide(self, run: Run, report: Report, since: int, failure: Stop | None) -> Decision:
        assert run.repairs is not None
        original = self._originals[run.repairs]
        # A user's trainer that ran to its end may save on its way out.
        cut_short = bool(report.checkpoint) or original.state != "complete"
        arrived = cut_short and run.last_epoch >= original.last_epoch
        return failure or (Stop() if arrived else Continue())

    def mend(self, needed: list[Run]) -> list[Run]:
        """Puts repaired files in place, and returns a repair for each run that still needs one."""
        self._finished |= {run.repairs: run for run in self.runs}
        self.runs = []
        for run in {each.key: each for each in needed if each.epochs}.values():
            if not self.plan.runner.keeps_files or self.folder.is_intact(run):
                continue
            if (repair := self._finished.pop(run.key, None)) and self._succeeded(repair):
                self.put_in_place(repair, run)
                continue
            self._failures[run.key] += bool(repair)
            if repair and self._failures[run.key] >= _MOST_FAILED_REPAIRS:
                why = f"The files of {run.role} trial {run.number} are lost, and training it again"
                self.fail(f"{why} failed: {repair.detail or 'they were lost again'}.", repair)
                return []
            self._originals[run.key] = run
            self._add(run, run.seed, refit=run.refit, env=run.env, repairs=run.key)
            self.message = f"Training {run.role} trial {run.number} again: its files are lost"
        return self.runs[:]

    def _succeeded(self, repair: Run) -> bool:
        made = self.folder.checkpoints(repair)
        return repair.whole and made.is_dir() and bytes_in(made) >= repair.attempts.saved_bytes

    def put_in_place(self, repair: Run, run: Run) -> None:
        made, place = self.folder.checkpoints(repair), self.folder.checkpoints(run)
        with self._store.changing() as change:  # Under the lock, so that no successor is at work.
            if run.attempts.checkpoint:
                self.folder.saved(repair).rename(made / run.attempts.checkpoint)
            remove(place)
            place.parent.mkdir(exist_ok=True)
            made.rename(place)
            run.attempts = replace(run.attempts, replayed=None, saved_bytes=bytes_in(place))
            change.save_row(run)
            scores = zip(run.epochs, repair.epochs, strict=False)
            if not all(math.isclose(one.score, other.score) for one, other in scores):
                self.study.progress.warnings["restored"] = (
                    f"The files of {run.role} trial {run.number} were lost. It was trained again, "
                    "but scored differently, so its recorded scores describe the configuration and "
                    "not these very weights."
                )
