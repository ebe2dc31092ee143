"""Defines what the stages after the search have in common."""

from typing import Any

from hpo.controller.stage import Stage
from hpo.schemas.run import Role, Run
from hpo.storage import queries
from hpo.storage.home import StudyFolder
from hpo.storage.leases import Lease


class Reruns(Stage):
    """Trains configurations that the search has found. It holds the latest extension's runs."""

    role: Role

    def __init__(self, lease: Lease, folder: StudyFolder) -> None:
        super().__init__(lease.study, folder, lease.deferred)
        self._lease = lease
        with lease.database.reading() as connection:
            every = list(queries.every_run(connection, self.study, self.role))
        self.runs = [run for run in every if run.extension == self.study.extensions]
        self._made = len(every)

    def _add(self, trial: Run, seed: int, **fields: Any) -> Run:
        self._made, extension = self._made + 1, self.study.extensions
        run = Run(self.role, self._made - 1, trial.trial, trial.params, seed, extension, **fields)
        self.runs.append(run)
        return run
