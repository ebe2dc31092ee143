"""Defines the stages that train a few configurations on fresh seeds."""

import itertools
import statistics
from collections.abc import Container
from dataclasses import replace
from typing import Any

from hpo.analysis.ranking import best_distinct
from hpo.controller.budget import Budget, Pace
from hpo.controller.reruns import Reruns
from hpo.controller.search import Search
from hpo.schemas.documents import Result
from hpo.schemas.run import Part, Run, Stop
from hpo.selection.race import Race, candidate_count
from hpo.selection.result import result_of
from hpo.storage.home import StudyFolder
from hpo.storage.stores import Store
from trials.common.contract import Params

_FURTHER_SEEDS = range(2, 11)


class Selection(Reruns):
    """Races the search's best trials and the defaults on fresh seeds."""

    name, role = "finalists", "finalist"

    def __init__(self, store: Store, folder: StudyFolder, search: Search) -> None:
        super().__init__(store, folder)
        self._history = search.history
        numbers = dict.fromkeys(run.trial for run in self.runs)
        self._candidates = store.runs(("search", number) for number in numbers)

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
        return self.with_parts(self._add(trial, next(seed for seed in seeds if seed not in had)))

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
        seconds = statistics.fmean(map(plan.rerun_seconds, usual))
        count = candidate_count(budget.room.runs(seconds), plan)
        self._candidates = best_distinct(self._history, plan.scoring, count)
        number = plan.defaults_trial
        if number is not None and number < progress.counts.total and not self.race.defaults:
            # If time runs short, the leader and the defaults matter most.
            self._candidates[1:1] = self._store.runs([("search", number)])
        seeds = 1 if plan.races else plan.spec.finalists.seeds
        return list(map(self._rerun, self._candidates * seeds))

    def _further(self, budget: Budget) -> list[Run]:
        """Fixes the winner, and compares it with the defaults where no test will."""
        plan, race, self.study.progress.further_from = self.plan, self.race, self._made
        winner, defaults, seeds = race.winner().trial, race.defaults, plan.further_runs // 2
        if not defaults or winner is defaults or not race.whole_runs(defaults) or race.exact:
            return super().next_batch(budget)
        if plan.races and not plan.spec.budget.trials and plan.spec.budget.time:
            room, pair = budget.room, race.further_pair(winner)
            seeds = max((n for n in _FURTHER_SEEDS if room.holds(pair * n)), default=2)
        return list(map(self._rerun, [winner, defaults] * seeds))

    def kept(self) -> list[Run]:
        race = self.race
        if not self.plan.problem:
            return [race.winner().policy]
        return [*race.winner().runs, *(race.whole_runs(race.defaults) if race.defaults else ())]


class Retraining(Selection):
    """Trains an earlier study's winner, and perhaps the defaults, with no search before it.

    Each has a trial that stands for its reruns. Since the trial's first part is a rerun and not
    itself, it never `trains`. It takes their joined score once they have all ended.
    """

    message = "Training the winner again on fresh seeds"

    def __init__(self, store: Store, folder: StudyFolder, search: Search) -> None:
        super().__init__(store, folder, search)
        self._search, self._candidates, self._has_trained = search, list(search.history), False

    def on_result(self, run: Run, before: str) -> None:
        self._has_trained = True
        self.study.progress.retrained |= run.usable

    def next_batch(self, budget: Budget) -> list[Run]:
        if self._candidates and self.race.whole_runs(self._candidates[0]):
            for trial in (each for each in self._candidates if not each.ended):
                self._conclude(trial)
            return Reruns.next_batch(self, budget)
        if self._has_trained:
            last = [run for run in self.runs if run.trial == 0][-1]
            self.fail(f"No seed gave a score. The last ended {last.reason}: {last.detail}.", last)
            return []
        new = [] if self._candidates else list(map(self._trial_of, self.plan.openings))
        self._candidates += new
        reruns = list(map(self._rerun, self._candidates * self.plan.spec.finalists.seeds))
        for trial in new:
            own = (run for run in reruns if run.trial == trial.number)
            trial.parts = [Part(run.env, at, run.seed, run.key) for at, run in enumerate(own)]
        return [*new, *reruns]

    def _trial_of(self, params: Params) -> Run:
        trial = self._search.ask()
        trial.params = params  # An Optuna objective will never ask for them.
        return trial

    def _conclude(self, trial: Run) -> None:
        if not (whole := self.race.whole_runs(trial)):
            last = [run for run in self.runs if run.trial == trial.number][-1]
            self._search.apply(trial, Stop(last.reason, last.detail))
            return
        trial.seed, trial.epochs, trial.span = whole[0].seed, whole[0].epochs, whole[0].span
        trial.parts = [
            replace(part, repeat=at)
            for at, run in enumerate(whole)
            for part in run.parts
            or [Part(0, 0, run.seed, run.key, run.score, run.metrics, run.seconds)]
        ]
        trial.join_parts(self.plan.objectives)
        self.writes().replace_epochs(trial)
        self._search.apply(trial, Stop())
        if trial is self._candidates[0]:
            self.study.progress.seed_policies = trial.keys

    def kept(self) -> list[Run]:
        return super().kept() if self.plan.problem else self.race.winner().runs
