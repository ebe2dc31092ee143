"""Defines the stages that follow the search, and takes a study through them all."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from hpo.controller import cleanup
from hpo.controller.budget import Budget, Pace
from hpo.controller.finalists import Retraining, Selection
from hpo.controller.parts import Parts
from hpo.controller.repairs import Repairs
from hpo.controller.reruns import Reruns
from hpo.controller.search import Search
from hpo.controller.seed_check import SeedCheck
from hpo.controller.stage import Stage
from hpo.schemas.documents import ACTIVE_STATES
from hpo.schemas.run import Key, Run, Stop
from hpo.selection.result import add_iqm
from hpo.selection.verdict import add_test
from hpo.storage.home import StudyFolder
from hpo.storage.stores import Store

_TEST_MARGIN = 5


class Refits(Reruns):
    """Trains the winner afresh before each window of a walk-forward test."""

    name, role = "refits", "refit"
    message = "Training the winner afresh before each window of the test"

    def __init__(self, store: Store, folder: StudyFolder, selection: Selection) -> None:
        super().__init__(store, folder)
        self._selection, self._retried = selection, False

    def windows(self) -> list[list[Run]]:
        """Returns each window's whole runs: equally many, so that one procedure made them all."""
        complete = [run for run in self.runs if run.refit and run.state == "complete"]
        runs = [
            [r for r in complete if r.refit and r.refit[0] == at] for at in range(self.plan.refits)
        ]
        return [each[: min(map(len, runs)) or None] for each in runs]

    def kept(self) -> list[Run]:
        return [run for runs in self.windows() for run in runs]

    def deadline(self, run: Run, pace: Pace) -> float:
        return pace.refits_end if run.refit and run.refit[1] else math.inf  # A first seed is vital.

    def next_batch(self, budget: Budget) -> list[Run]:
        """Goes seed by seed, so that a study short of time has still trained for every window."""
        if not (missing := [at for at, runs in enumerate(self.windows()) if not runs]):
            return super().next_batch(budget)
        if self._retried:
            last = [run for run in self.runs if run.refit and run.refit[0] == missing[0]][-1]
            why = f"Refit {missing[0] + 1} of {self.plan.refits} could not be trained on any seed."
            self.fail(f"{why} The last ended {last.reason}: {last.detail}.", last)
            return []
        self._retried, winner = bool(self.runs), self._selection.race.winner().trial
        return [
            self._add(winner, self.plan.refit_seed(self._made), refit=(at, seed))
            for seed in range(1 if self._retried else self.plan.spec.finalists.seeds)
            for at in missing
        ]


class Test(Reruns):
    """Scores the winner on what the search never saw, and finishes the study."""

    name, role = "test", "test"
    message = "Testing the winner on what the search never saw"

    def __init__(
        self, store: Store, folder: StudyFolder, selection: Selection, refits: Refits
    ) -> None:
        super().__init__(store, folder)
        self.selection, self._refits = selection, refits

    def tested(self) -> list[Run]:
        refits = [run for runs in self._refits.windows()[:-1] for run in runs]
        return refits or self.selection.race.winner().runs

    def next_batch(self, budget: Budget) -> list[Run]:
        return [self._add(self.selection.race.winner().trial, 0)]

    def hung(self, run: Run, silent: float) -> Stop | None:
        assert self.plan.problem is not None
        usual = max(
            self.plan.spec.budget.epoch_time, _TEST_MARGIN * self.plan.problem.test_seconds()
        )
        if silent <= (limit := usual * 2**run.number):
            return None
        return Stop("hung", f"it took over {limit:g} s. Resume the study to give it twice that")

    def on_result(self, run: Run, before: str) -> None:
        if run.ended and run.outcome:
            self._conclude(run, run.outcome)
        # Where it met a damaged file, that is repaired, and the test is made again.
        elif run.ended and all(
            map(self.folder.is_intact, self.policies(self.selection.kept() + self._refits.kept()))
        ):
            self.fail(f"The test could not be run: {run.detail}.", run)

    def _conclude(self, test: Run, outcome: dict[str, Any]) -> None:
        study, winner = self.study, self.selection.race.winner()
        refitted = [run for runs in self._refits.windows()[-1:] for run in runs]
        with self._store.changing() as change:
            test.outcome, study.progress.test = outcome.get("curves"), test.number
            study.result = self.selection.result(
                refitted=refitted, compared=outcome.get("compared")
            )
            add_test(study.result, outcome["test"], study, self.folder, change.flushed())
            add_iqm(study.result)
            pooled = self.plan.problem and self.plan.problem.pools_seeds
            study.finish_with((refitted or winner.runs) if pooled else [winner.policy])


class Stages:
    """Lists a study's stages. All is rebuilt from the database, so any controller can go on."""

    def __init__(self, store: Store, folder: StudyFolder, objects: Mapping[str, Any]) -> None:
        self._store, self._study, self._folder = store, store.study, folder
        with store.reading() as connection:
            self.search = Search(store.study, folder, store.deferred, connection, objects)
        plan = store.study.plan
        self.selection = (Retraining if plan.retrains else Selection)(store, folder, self.search)
        self.parts = Parts(store, folder, self.search, self.selection)
        refits = Refits(store, folder, self.selection)
        self.test, self.repairs = (
            Test(store, folder, self.selection, refits),
            Repairs(store, folder),
        )
        self._check = SeedCheck(store, folder, self.search)
        self._later = self.parts, self._check, self.selection, refits, self.test, self.repairs
        self._order: list[Stage] = [] if plan.retrains else [self.search]
        if plan.finalist_runs:
            self._order += [self.selection, *((refits, self.test) if plan.problem else ())]

    def of(self, run: Run) -> Stage:
        return next((stage for stage in self._later if stage.role == run.role), self.search)

    @property
    def current(self) -> Stage:
        if self._study.progress.restoring or self.repairs.runs:
            return self.repairs
        if self.parts.due:
            return self.parts
        if self._check.due:
            return self._check
        return next(stage for stage in self._order if stage.name == self._study.stage)

    def find(self, key: Key) -> Run:
        """Returns the run that a stage holds, or else reads one that has ended."""
        role, number = key
        held = (run for stage in self._later if stage.role == role for run in stage.runs)
        found = self.search.history.by_number if role == "search" else {r.number: r for r in held}
        return found.get(number) or self._store.runs([key])[0]

    def first_of(self, waiting: list[Run]) -> Run | None:
        """Returns the waiting run to start next. One that has yet to begin gives way to parts."""
        run = next(iter(waiting), None)
        return None if run and not run.attempts.count and self.parts.due else run

    def unfinished(self) -> list[Run]:
        every = [*self.search.history, *(run for stage in self._later for run in stage.runs)]
        return [run for run in every if not run.ended]

    def advance(self, budget: Budget) -> list[Run]:
        """Moves on once no run is left to train, and returns the next runs."""
        added = self._next_batch(budget)
        with self._store.changing() as change:
            for run in added:
                change.add_run(run)
            if added:
                self._study.message = self.current.message
        self.clean_up()
        return added

    def _next_batch(self, budget: Budget) -> list[Run]:
        study = self._study
        for stage in () if study.progress.restoring else self._order:
            if not stage.done and (added := stage.next_batch(budget)):
                study.stage = stage.name
                return added
            kept = self.repairs.policies(stage.kept()) if study.state in ACTIVE_STATES else []
            added = self.repairs.mend(kept) if study.state in ACTIVE_STATES else []
            if added or study.state not in ACTIVE_STATES:
                return added
        as_it_stands = study.progress.restoring or self.selection not in self._order
        added = self.repairs.mend(self._store.runs(study.exported_runs)) if as_it_stands else []
        if added or study.state not in ACTIVE_STATES:
            return added
        if study.progress.restoring:
            (study.state, study.message), study.progress.restoring = study.progress.restoring, None
            study.stage = "done" if study.state == "finished" else study.stage
        elif self.selection in self._order:
            study.result = self.selection.result()
            study.finish_with([self.selection.race.winner().policy])
        else:
            study.finish_with([])
        return []

    def clean_up(self) -> None:
        """Deletes unneeded checkpoints. Call it only while no worker has a run of the study."""
        reruns = [] if self._study.stage == "done" else [r for s in self._later for r in s.runs]
        needed = [*self.unfinished(), *reruns]
        others = {key for run in needed for key in run.keys} - {run.key for run in needed}
        needed += self._store.runs(self._study.kept_runs | others)
        self._store.once_stored(partial(cleanup.remove_unneeded, self._folder, self._study, needed))
