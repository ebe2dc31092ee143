"""Runs the product's own decision code against a trainer that is only a function."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from hpo.controller.trial_lifecycle import TrialLifecycle
from hpo.domain.plan import Plan
from hpo.domain.spec import StudySpec
from hpo.domain.study import Study
from hpo.domain.trial import Ending, Trial
from hpo.search.finalists import Winner, choose_finalists, choose_winner, plan_reruns
from hpo.search.search import Search
from hpo.specs.space import resolve_space
from trials.contract import Epoch, Report
from trials.fields import validated

Trainer = Callable[[Trial], Iterable[Epoch | Ending]]
"""Yields a trial's epochs; an `Ending` is the death of its process."""


def simulated_plan(**keys: Any) -> Plan:
    written = {"name": "simulated", "task": {"kind": "command", "trainer": "simulated"}, **keys}
    spec = validated(StudySpec, written)
    return Plan(spec=spec, space=resolve_space(spec), trials=spec.budget.trials or 100_000)


class Simulation:
    def __init__(self, plan: Plan, trainer: Trainer) -> None:
        self.study = Study(plan.spec.name, {}, plan, uid="")
        self.search = Search(self.study)
        self._lifecycle = TrialLifecycle(plan, self.search)
        self.trials: list[Trial] = []
        self.epochs = 0
        self._trainer = trainer

    def run(self, most_epochs: float = math.inf) -> "Simulation":
        while not self.search.exhausted and self.epochs < most_epochs:
            self.trials.append(self.search.ask())
            self._train(self.trials[-1], most_epochs)
        return self

    def winner(self) -> Winner:
        plan = self.study.plan
        finalists = choose_finalists(self.search.history, plan)
        reruns = plan_reruns(finalists, plan, first=0, extension=0)
        for rerun in reruns:
            self._train(rerun, math.inf)
        return choose_winner(finalists, reruns, plan)

    def _train(self, trial: Trial, most_epochs: float) -> None:
        for step in self._trainer(trial):
            if self.epochs >= most_epochs:
                return self._lifecycle.end(trial, Ending("budget", "the budget was spent"))
            self.epochs += 1
            if isinstance(step, Ending):
                return self._lifecycle.end(trial, step)
            self._lifecycle.report(trial, Report(epoch=step))
            if trial.state != "running":
                return None
        return self._lifecycle.end(trial, Ending())
