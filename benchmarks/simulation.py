"""Runs the product's own decision code against a trainer that is only a function.

It has one worker, and under `budget.time` each epoch takes one second.
"""

import math
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from hpo.config.plan import Plan
from hpo.config.resolve import draft_plan
from hpo.config.study_file import StudySpec
from hpo.controller.conclusion import result_of
from hpo.controller.trial_lifecycle import TrialLifecycle
from hpo.schemas.documents import Result
from hpo.schemas.run import Ending, Trial
from hpo.search.finals import Finals
from hpo.search.pacing import epochs_left, set_pace
from hpo.search.race import Room
from hpo.search.search import Search
from hpo.storage.study import Study
from trials.common.contract import Epoch, Report
from trials.common.fields import validated

Trainer = Callable[[Trial], Iterable[Epoch | Ending]]
"""Yields a trial's epochs from the first; an `Ending` is the death of its process."""


def simulated_plan(**keys: Any) -> Plan:
    """By default a trial counts its best epoch, as a built-in agent's does."""
    task = {"kind": "command", "trainer": "simulated"}
    written = {"name": "simulated", "task": task, "score": "best", **keys}
    spec = validated(StudySpec, written)
    return draft_plan(spec, spec.budget.trials or 100_000)


class Simulation:
    def __init__(self, plan: Plan, trainer: Trainer, *, resumes: bool = False) -> None:
        self.study = Study(plan.spec.name, {}, plan, uid="")
        self.study.progress.resumes = resumes
        self.search, self.finals = Search(self.study), Finals(self.study)
        self.trials: list[Trial] = []
        self.epochs = 0
        self._plan, self._trainer = plan, trainer
        self._pace = set_pace(self.search.history, plan, 1)

    def run(self, most_epochs: float = math.inf) -> "Simulation":
        """Searches until the study's budget ends the search, or until `most_epochs` are trained."""
        while self.epochs < most_epochs and self.step(most_epochs):
            pass
        for trial, ending in self.search.dropped(everyone=True):
            self.search.end(trial, ending)
        return self

    def step(self, most_epochs: float = math.inf) -> bool:
        """Trains one trial until it ends or is set aside. Returns False if none is wanted."""
        search = self.search
        ends = self._pace.search_ends if self.epochs else self._pace.finalists_end
        seconds = (ends - self.epochs) // 1 if math.isfinite(ends) else ends
        trial = search.upcoming(epochs_left(seconds, search.history, 1), set())
        if trial is None:
            return False
        if trial == "new":
            self.trials.append(trial := search.ask())
        else:
            search.bring_back(trial)
        self._train(trial, min(most_epochs, ends))
        for dropped, ending in search.dropped():
            search.end(dropped, ending)
        self._pace = set_pace(search.history, self._plan, 1)
        return True

    def result(self) -> Result:
        finals, ends = self.finals, self._pace.finalists_end
        defaults = next(filter(self._plan.is_defaults, self.trials), None)
        for run in finals.open(list(self.search.history), defaults, Room(ends - self.epochs)):
            self._train(run, ends)
        while entrant := finals.next_entrant(Room(ends - self.epochs)):
            self._train(finals.rerun(entrant), ends)
        for run in finals.further(Room(ends - self.epochs)):
            self._train(run, ends)
        return result_of(self.study, finals)

    def _train(self, trial: Trial, most_epochs: float) -> None:
        lifecycle = TrialLifecycle(self._plan, self.search)
        timed = float(self._plan.spec.budget.time is not None)
        for step in islice(self._trainer(trial), len(trial.epochs), None):
            if self.epochs + 1 > most_epochs:
                return lifecycle.end(trial, Ending("budget", "the budget was spent"))
            self.epochs += 1
            if isinstance(step, Ending):
                return lifecycle.end(trial, step)
            lifecycle.report(trial, Report(epoch=step, seconds=timed))
            if trial.state != "running" or trial.set_aside:
                return None
        return lifecycle.end(trial, Ending())
