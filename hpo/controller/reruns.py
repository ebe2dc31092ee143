"""Defines what the stages after the search have in common."""

from collections.abc import Iterable
from typing import Any

from hpo.controller.stage import Stage
from hpo.schemas.run import Role, Run
from hpo.storage import queries
from hpo.storage.home import StudyFolder
from hpo.storage.stores import Store


class Reruns(Stage):
    """Trains configurations that the search has found. It holds the latest extension's runs."""

    role: Role
    keeps_ended = True
    """If it is false, `runs` holds the unfinished ones, of any extension."""

    def __init__(self, store: Store, folder: StudyFolder) -> None:
        super().__init__(store.study, folder, store.deferred)
        self._store = store
        with store.reading() as connection:
            self._made = queries.count_runs(connection, self.study, self.role)
            if self.keeps_ended:
                every = queries.every_run(connection, self.study, self.role)
                self.runs = [run for run in every if run.extension == self.study.extensions]
            else:
                self.runs = queries.unfinished_runs(connection, self.study, self.role)

    def _add(self, trial: Run, seed: int, **fields: Any) -> Run:
        self._made, extension = self._made + 1, self.study.extensions
        run = Run(self.role, self._made - 1, trial.trial, trial.params, seed, extension, **fields)
        self.runs.append(run)
        return run

    def policies(self, runs: Iterable[Run]) -> list[Run]:
        """Puts in each run's place those that hold its policy: in a suite, one for each member."""
        return [
            run if key == run.key else self._store.runs([key])[0]
            for run in runs
            for key in run.policy_keys
        ]
