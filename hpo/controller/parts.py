"""Defines the stage that trains the further environments and seeds of trials and finalists."""

from collections.abc import Container

from hpo.controller.budget import Budget, Pace
from hpo.controller.reruns import Reruns
from hpo.controller.search import Search
from hpo.controller.stage import Stage
from hpo.schemas.run import Key, Part, Run, Stop
from hpo.storage.home import StudyFolder
from hpo.storage.stores import Store
from trials.runners.runner import Note


class Parts(Reruns):
    """Goes before any other stage, so that what has been begun is finished first."""

    role, keeps_ended = "part", False

    def __init__(self, store: Store, folder: StudyFolder, search: Search, race: Reruns) -> None:
        super().__init__(store, folder)
        self._search, self._race = search, race

    @property
    def message(self) -> str | None:  # type: ignore[override]
        return self.study.message

    @property
    def _open(self) -> dict[Key, Run]:
        """Finds the runs that have begun, and may yet need parts."""
        if not (self.plan.suite or self.plan.spec.training.seeds > 1):
            return {}
        every = (*self._search.history, *self._race.runs)
        return {run.key: run for run in every if run.attempts.count and not run.ended}

    def _owner(self, parent: Run) -> Stage:
        return self._search if parent.role == "search" else self._race

    @property
    def due(self) -> tuple[Run, Part] | None:
        allowed = ((run, part) for run in self._open.values() for part in run.parts[: run.released])
        return next((pair for pair in allowed if not pair[1].key), None)

    def wants_worker(self, budget: Budget, busy: Container[int]) -> bool:
        return True

    def next_run(self, budget: Budget, busy: Container[int]) -> Run | None:
        due = self.due
        assert due is not None
        parent, part = due
        run = self._add(parent, part.seed, env=part.env, parent=parent.key)
        part.key = run.key
        self.writes().save_row(parent)
        return run

    def _parent(self, run: Run) -> Run | None:
        return self._open.get(run.parent) if run.parent else None

    def out_of_time(self, run: Run, pace: Pace) -> Stop | None:
        if not (parent := self._parent(run)):
            return Stop("cancelled", "its trial has ended")
        return self._owner(parent).out_of_time(run, pace)

    def _own_stop(self, run: Run, note: Note) -> Stop:
        return Stop("outperformed", note.pruned) if note.pruned else super()._own_stop(run, note)

    def on_result(self, run: Run, before: str) -> None:
        if run.ended and run.state != before:
            self.runs = [each for each in self.runs if each is not run]
            if parent := self._parent(run):
                self._owner(parent).on_part(parent, run)
