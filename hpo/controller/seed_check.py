"""Finds out, while the search can still use the time, whether a trainer ignores its seed."""

import math
from collections.abc import Container

from hpo.analysis.ranking import best_distinct
from hpo.controller.budget import Budget, Pace
from hpo.controller.reruns import Reruns
from hpo.controller.search import Search
from hpo.schemas.run import Continue, Decision, Run, Stop
from hpo.storage.home import StudyFolder
from hpo.storage.stores import Store
from trials.common.contract import Report

_CHECKED_FROM, _CHECKED_UNTIL = 0.25, 0.6
"""Between these shares of its time, a study shows that time is its limit, and can still gain."""
_LEAST_TRAININGS = 12
"""With time for fewer than this, the race's share is too small to be worth a check."""
_TELLING_SCORES = 3
_CHECKS = 2
"""A trainer may fold its seed into a few, such as its data's folds, and repeat once by chance."""


class SeedCheck(Reruns):
    """Begins a complete trial again on other seeds, to see if the race needs its share of time.

    Its runs have no say in the result. Each stops once its scores differ or have plainly repeated.
    """

    role = "seed_check"

    def __init__(self, store: Store, folder: StudyFolder, search: Search) -> None:
        super().__init__(store, folder)
        self._search, self._sources = search, store.runs(("search", r.trial) for r in self.runs)

    @property
    def due(self) -> bool:
        plan, study, time = self.plan, self.study, self.plan.spec.budget.time or math.inf
        if self._made >= _CHECKS or plan.problem or not (plan.races and plan.finalist_runs):
            return False
        if plan.spec.training.seeds > 1 or self._made != sum(map(self._convinces, self.runs)):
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
