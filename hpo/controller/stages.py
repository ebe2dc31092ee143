"""Defines the stages that follow the search, and takes a study through them all."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from hpo.analysis.ranking import best_distinct
from hpo.controller import cleanup
from hpo.controller.budget import Budget, Pace
from hpo.controller.search import Search
from hpo.controller.stage import Stage
from hpo.schemas.documents import ACTIVE_STATES, Result
from hpo.schemas.run import Continue, Decision, Key, Role, Run, Stop
from hpo.selection.race import Race, candidate_count
from hpo.selection.result import result_of
from hpo.selection.verdict import add_test
from hpo.storage import queries
from hpo.storage.home import StudyFolder
from hpo.storage.leases import Lease
from trials.common.contract import Report
from trials.common.files import bytes_in, remove

_CHECKED_FROM, _CHECKED_UNTIL = 0.25, 0.6
"""Between these shares of its time, a study shows that time is its limit, and can still gain."""
_LEAST_TRAININGS = 12
"""With time for fewer than this, the race's share is too small to be worth a check."""
_TELLING_SCORES = 3
_CHECKS = 2
"""A trainer may fold its seed into a few, such as its data's folds, and repeat once by chance."""
_MOST_FURTHER_SEEDS = 10
_TEST_MARGIN = 5
_MOST_FAILED_REPAIRS = 2


class _Reruns(Stage):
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


class SeedCheck(_Reruns):
    """Begins a complete trial again on other seeds, to see if the race needs its share of time.

    Its runs have no say in the result. Each stops once its scores differ or have plainly repeated.
    """

    role = "seed_check"

    def __init__(self, lease: Lease, folder: StudyFolder, search: Search) -> None:
        super().__init__(lease, folder)
        self._search, self._sources = search, lease.runs(("search", r.trial) for r in self.runs)

    @property
    def due(self) -> bool:
        plan, study, time = self.plan, self.study, self.plan.spec.budget.time or math.inf
        if self._made >= _CHECKS or plan.problem or not (plan.races and plan.finalist_runs):
            return False
        if self._made != sum(map(self._convinces, self.runs)):
            return False
        searching = study.stage == "search" and not self._search.exhausted
        if not (searching and _CHECKED_FROM * time <= study.seconds < _CHECKED_UNTIL * time):
            return False
        return any(_LEAST_TRAININGS * each.seconds < time for each in self._complete)

    @property
    def _complete(self) -> list[Run]:
        return [each for each in self._search.history if each.state == "complete"]

    def wants_worker(self, budget: Budget, busy: Container[int]) -> bool:
        return True

    def next_run(self, budget: Budget, busy: Container[int]) -> Run | None:
        self._sources = self._sources or best_distinct(self._complete, self.plan.scoring, 1)
        return self._add(self._sources[0], self.plan.refit_seed(self._made))

    def deadline(self, run: Run, pace: Pace) -> float:
        return pace.search_ends

    def decide(self, run: Run, report: Report, since: int, failure: Stop | None) -> Decision:
        settled = not self._repeats(run) or len({e.score for e in run.epochs}) >= _TELLING_SCORES
        return failure or (Stop() if settled and not report.final else Continue())

    def _repeats(self, run: Run) -> bool:
        pairs = zip(run.epochs, self._sources[0].epochs, strict=False)
        return all(one.score == other.score for one, other in pairs)

    def on_result(self, run: Run, before: str) -> None:
        self.study.progress.ignores_seed = sum(map(self._convinces, self.runs)) == _CHECKS

    def _convinces(self, run: Run) -> bool:
        if run.state != "complete" or not self._repeats(run):
            return False
        # A few scores may repeat by luck, if they are so coarse that trials have tied.
        scores = [each.score for each in self._complete]
        whole = run.score == self._sources[0].score and len({*scores}) == len(scores) > 2
        return whole or len({each.score for each in run.epochs}) >= _TELLING_SCORES


class Selection(_Reruns):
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


class Refits(_Reruns):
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


class Test(_Reruns):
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


class Repairs(_Reruns):
    """Trains an ended run again, where its files are missing or damaged and are still needed.

    The run's record stays as it is. Training is repeatable, so it describes the new files too.
    """

    role = "repair"

    def __init__(self, lease: Lease, folder: StudyFolder) -> None:
        super().__init__(lease, folder)
        self.runs = [run for run in self.runs if not run.ended]
        self._originals = {
            run.key: run for run in lease.runs(r.repairs for r in self.runs if r.repairs)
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
            if self.folder.is_intact(run):
                continue
            if (repair := self._finished.pop(run.key, None)) and repair.whole:
                self._put_in_place(repair, run)
                continue
            self._failures[run.key] += bool(repair)
            if repair and self._failures[run.key] >= _MOST_FAILED_REPAIRS:
                why = f"The files of {run.role} trial {run.number} are lost, and training it again"
                self.fail(f"{why} failed: {repair.detail}.", repair)
                return []
            self._originals[run.key] = run
            self._add(run, run.seed, refit=run.refit, repairs=run.key)
            self.message = f"Training {run.role} trial {run.number} again: its files are lost"
        return self.runs[:]

    def _put_in_place(self, repair: Run, run: Run) -> None:
        made, place = self.folder.checkpoints(repair), self.folder.checkpoints(run)
        with self._lease.changing() as change:  # Under the lock, so that no successor is at work.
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
