"""Defines the stages that follow the search, and takes a study through them all."""

import itertools
import math
import statistics
from collections.abc import Container, Mapping
from typing import Any

from hpo.analysis.ranking import best_distinct
from hpo.controller import cleanup
from hpo.controller.budget import Budget, Pace
from hpo.controller.repairs import Repairs
from hpo.controller.reruns import Reruns
from hpo.controller.search import Search
from hpo.controller.seed_check import SeedCheck
from hpo.controller.stage import Stage
from hpo.schemas.documents import ACTIVE_STATES, Result
from hpo.schemas.run import Run, Stop
from hpo.selection.race import Race, candidate_count
from hpo.selection.result import result_of
from hpo.selection.verdict import add_test
from hpo.storage.home import StudyFolder
from hpo.storage.leases import Lease

_MOST_FURTHER_SEEDS = 10
_TEST_MARGIN = 5


class Selection(Reruns):
    """Races the search's best trials and the defaults on fresh seeds."""

    name, role = "finalists", "finalist"

    def __init__(self, lease: Lease, folder: StudyFolder, search: Search) -> None:
        super().__init__(lease, folder)
        self._history = search.history
        numbers = dict.fromkeys(run.trial for run in self.runs)
        self._candidates = lease.runs(("search", number) for number in numbers)

    @property
    def message(self) -> str:  # type: ignore[override]
        if self.study.progress.further_from is not None:
            return "Comparing the winner with the defaults on further seeds"
        return f"Training {len(self._candidates)} finalists again on fresh seeds"

    @property
    def race(self) -> Race:
        """Leaves out the further reruns, which have no say in who wins."""
        first = self.study.progress.further_from
        raced = [run for run in self.runs if first is None or run.number < first]
        return Race(self._candidates, raced, self.plan)

    def result(self, **test: Any) -> Result:
        return result_of(self.study, race := self.race, self.runs[len(race.reruns) :], **test)

    def _rerun(self, trial: Run) -> Run:
        """Gives all candidates the same seeds in the same order, and the further reruns others."""
        first = self.study.progress.further_from
        first = self._made - len(self.runs) if first is None else first
        had = {run.seed for run in self.runs if run.trial == trial.trial}
        seeds = map(self.plan.finalist_seed, itertools.count(first))
        return self._add(trial, next(seed for seed in seeds if seed not in had))

    def _wanted(self, budget: Budget) -> Run | None:
        racing = self.plan.races and self.study.progress.further_from is None
        return self.race.next_candidate(budget.room) if racing else None

    def wants_worker(self, budget: Budget, busy: Container[int]) -> bool:
        return self._wanted(budget) is not None

    def next_run(self, budget: Budget, busy: Container[int]) -> Run | None:
        return (trial := self._wanted(budget)) and self._rerun(trial)

    def deadline(self, run: Run, pace: Pace) -> float:
        return pace.finalists_end

    def next_batch(self, budget: Budget) -> list[Run]:
        if self.study.stage == "search":
            return self._open(budget)
        if self.study.result and not any(run.whole for run in self.runs):
            self.study.keep_result()
        elif self.plan.further_runs and self.study.progress.further_from is None:
            return self._further(budget)
        return super().next_batch(budget)

    def _open(self, budget: Budget) -> list[Run]:
        plan, progress = self.plan, self.study.progress
        self.runs, progress.further_from = [], None
        usual = best_distinct(self._history, plan.scoring, plan.spec.finalists.count)
        seconds = statistics.fmean(each.full_seconds(plan.training.epochs) for each in usual)
        count = candidate_count(budget.room.runs(seconds), plan)
        self._candidates = best_distinct(self._history, plan.scoring, count)
        number = plan.openings.index(plan.defaults) if plan.defaults else math.inf
        if number < progress.counts.total and not self.race.defaults:
            # If time runs short, the leader and the defaults matter most.
            self._candidates[1:1] = self._lease.runs([("search", int(number))])
        seeds = 1 if plan.races else plan.spec.finalists.seeds
        return list(map(self._rerun, self._candidates * seeds))

    def _further(self, budget: Budget) -> list[Run]:
        """Fixes the winner, and compares it with the defaults where no test will."""
        plan, race, self.study.progress.further_from = self.plan, self.race, self._made
        winner, defaults, seeds = race.winner().trial, race.defaults, plan.further_runs // 2
        if not defaults or winner is defaults or not race.whole_runs(defaults) or race.exact:
            return super().next_batch(budget)
        if plan.races and not plan.spec.budget.trials and plan.spec.budget.time:
            longest = max(each.full_seconds(plan.training.epochs) for each in (winner, defaults))
            seeds = int(max(2, min(budget.room.runs(longest) / 2, _MOST_FURTHER_SEEDS)))
        return list(map(self._rerun, [winner, defaults] * seeds))

    def kept(self) -> list[Run]:
        race = self.race
        if not self.plan.problem:
            return [race.winner().policy]
        return [*race.winner().runs, *(race.whole_runs(race.defaults) if race.defaults else ())]


class Refits(Reruns):
    """Trains the winner afresh before each window of a walk-forward test."""

    name, role = "refits", "refit"
    message = "Training the winner afresh before each window of the test"

    def __init__(self, lease: Lease, folder: StudyFolder, selection: Selection) -> None:
        super().__init__(lease, folder)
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
        self, lease: Lease, folder: StudyFolder, selection: Selection, refits: Refits
    ) -> None:
        super().__init__(lease, folder)
        self._selection, self._refits = selection, refits

    def tested(self) -> list[Run]:
        refits = [run for runs in self._refits.windows()[:-1] for run in runs]
        return refits or self._selection.race.winner().runs

    def next_batch(self, budget: Budget) -> list[Run]:
        return [self._add(self._selection.race.winner().trial, 0)]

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
            map(self.folder.is_intact, self._selection.kept() + self._refits.kept())
        ):
            self.fail(f"The test could not be run: {run.detail}.", run)

    def _conclude(self, test: Run, outcome: dict[str, Any]) -> None:
        study, winner = self.study, self._selection.race.winner()
        refitted = [run for runs in self._refits.windows()[-1:] for run in runs]
        with self._lease.changing() as change:
            test.outcome, study.progress.test = outcome.get("curves"), test.number
            study.result = self._selection.result(
                refitted=refitted, compared=outcome.get("compared")
            )
            add_test(study.result, outcome["test"], study, self.folder, change.flushed())
            pooled = self.plan.problem and self.plan.problem.pools_seeds
            study.finish_with((refitted or winner.runs) if pooled else [winner.policy])


class Stages:
    """Lists a study's stages. All is rebuilt from the database, so any controller can go on."""

    def __init__(self, lease: Lease, folder: StudyFolder, objects: Mapping[str, Any]) -> None:
        self._lease, self._study, self._folder = lease, lease.study, folder
        with lease.database.reading() as connection:
            self.search = Search(lease.study, folder, lease.deferred, connection, objects)
        self.selection = Selection(lease, folder, self.search)
        refits = Refits(lease, folder, self.selection)
        self.test, self._repairs = (
            Test(lease, folder, self.selection, refits),
            Repairs(lease, folder),
        )
        self._check = SeedCheck(lease, folder, self.search)
        self._later = self._check, self.selection, refits, self.test, self._repairs
        self._order: list[Stage] = [self.search]
        if self._study.plan.finalist_runs:
            self._order += [
                self.selection,
                *((refits, self.test) if self._study.plan.problem else ()),
            ]

    def of(self, run: Run) -> Stage:
        return next((stage for stage in self._later if stage.role == run.role), self.search)

    @property
    def current(self) -> Stage:
        if self._study.progress.restoring or self._repairs.runs:
            return self._repairs
        if self._check.due:
            return self._check
        return next(stage for stage in self._order if stage.name == self._study.stage)

    def unfinished(self) -> list[Run]:
        every = [*self.search.history, *(run for stage in self._later for run in stage.runs)]
        return [run for run in every if not run.ended]

    def advance(self, budget: Budget) -> list[Run]:
        """Moves on once no run is left to train, and returns the next runs."""
        added = self._next_batch(budget)
        with self._lease.changing() as change:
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
            added = self._repairs.mend(stage.kept()) if study.state in ACTIVE_STATES else []
            if added or study.state not in ACTIVE_STATES:
                return added
        as_it_stands = study.progress.restoring or self.selection not in self._order
        added = self._repairs.mend(self._lease.runs(study.policy_runs)) if as_it_stands else []
        if added or study.state not in ACTIVE_STATES:
            return added
        if study.progress.restoring:
            (study.state, study.message), study.progress.restoring = study.progress.restoring, None
            study.stage = "done" if study.state == "finished" else study.stage
        elif self.selection in self._order:
            study.result = self.selection.result()
            study.finish_with(self.selection.kept())
        else:
            study.finish_with([])
        return []

    def clean_up(self) -> None:
        """Deletes unneeded checkpoints. Call it only while no worker has a run of the study."""
        reruns = [] if self._study.stage == "done" else [r for s in self._later for r in s.runs]
        needed = [*self._lease.runs(self._study.kept_runs), *self.unfinished(), *reruns]
        cleanup.remove_unneeded(self._folder, self._study, needed)
