"""Predicts a configuration's cost from its sizes, and corrects that by the trials that ended."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np

from hpo.config.plan import Plan
from hpo.schemas.remembered import Remembered
from hpo.schemas.run import Trial
from hpo.search.coordinates import share_of
from trials.common.contract import Params

_RIDGE = 0.3


def relative_operations(params: Params, plan: Plan) -> float:
    """Returns a configuration's count of operations as a multiple of the study's default's.

    It is 1 for a trainer whose operations we cannot count.
    """
    if not plan.task.uses_agent:
        return 1.0
    return plan.cost(params).operations() / plan.default_operations


def full_seconds(trial: Trial, plan: Plan) -> float:
    """Returns the seconds that the trial took, or would take if it ran to its end.

    For a trial that has reported no epoch, this is only a lower bound.
    """
    if trial.state == "complete":
        return trial.seconds
    return trial.seconds * max(1, plan.training.epochs / max(1, trial.last_epoch))


def timed(trials: Iterable[Trial]) -> list[Trial]:
    """Returns the ended trials whose seconds say how fast their configuration is."""
    return [
        trial
        for trial in trials
        if trial.state != "running"
        and trial.seconds > 0
        and (trial.reason == "too_slow" or (trial.epochs and trial.state != "failed"))
    ]


class Costs:
    """Remembers what the model needs of each configuration, from one fit to the next."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.operations = Remembered(partial(relative_operations, plan=plan))
        self.features = Remembered(self._features)

    def _features(self, params: Params) -> np.ndarray:
        features: list[float] = []
        for dimension in self.plan.space.searched():
            value = params.get(dimension.name)
            if dimension.choices:
                features += [value == choice for choice in dimension.choices]
            else:
                features.append(0.5 if value is None else share_of(dimension, value))
        return np.array(features, dtype=float)


class CostModel:
    """Predicts a trial's seconds from its configuration.

    It fits a ridge regression to the logarithm of the seconds per counted operation.
    """

    def __init__(self, trials: list[Trial], costs: Costs) -> None:
        self._costs = costs
        features = np.array([costs.features(trial.params) for trial in trials])
        excess = np.log([full_seconds(t, costs.plan) / costs.operations(t.params) for t in trials])
        self._centre, self._level = features.mean(axis=0), float(excess.mean())
        centred = features - self._centre
        excess -= self._level
        if centred.shape[1] < len(trials):
            gram = centred.T @ centred + _RIDGE * np.eye(centred.shape[1])
            self._slopes = np.linalg.solve(gram, centred.T @ excess)
        else:  # The dual form is as large as the history, however many choices the space has.
            gram = centred @ centred.T + _RIDGE * np.eye(len(trials))
            self._slopes = centred.T @ np.linalg.solve(gram, excess)

    def seconds(self, params: Params) -> float:
        excess = self._level + float((self._costs.features(params) - self._centre) @ self._slopes)
        return math.exp(min(excess, 50)) * self._costs.operations(params)
