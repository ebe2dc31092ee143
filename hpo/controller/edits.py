"""Watches the files of a user's script, so that a study holds the scores of one version."""

from hpo.controller.hazards import HomeError
from hpo.search.search import Search
from hpo.specs.trainer_changes import adopt_trainer
from hpo.store.leases import Lease


class Edits:
    def __init__(self, lease: Lease, search: Search) -> None:
        self._lease, self._search, self._has_trained = lease, search, False
        self.pending = False
        """It is true once the script has changed. The study pauses when its trials have ended."""

    def allow_start(self, *, training: bool) -> bool:
        """Says whether a trial may start. With none `training`, an edit raises `HomeError`."""
        study, why = self._lease.study, None
        if (task := study.plan.task.as_it_is_now()) is not study.plan.task:
            scored = study.tally.leader or any(trial.usable for trial in self._search.history)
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
