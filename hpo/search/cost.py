"""What a configuration will cost: counted from its sizes, then corrected by finished trials."""

import math
from collections.abc import Iterable

import numpy as np

from hpo.domain.plan import Plan
from hpo.domain.trial import Trial
from hpo.search.coordinates import share_of
from trials.contract import Params

_RIDGE = 0.3


def relative_operations(params: Params, plan: Plan) -> float:
    """As a multiple of the study's default configuration; 1 for a trainer we cannot count."""
    if not plan.task.uses_agent:
        return 1.0
    return plan.cost(params).operations() / plan.default_operations


def full_seconds(trial: Trial, plan: Plan) -> float:
    """What the trial took, or would take if it ran to its end. A lower bound without an epoch."""
    if trial.state == "complete":
        return trial.seconds
    return trial.seconds * max(1, plan.training.epochs / max(1, trial.last_epoch))


def timed(trials: Iterable[Trial]) -> list[Trial]:
    """The ended trials whose seconds say how fast their configuration is."""
    return [
        trial
        for trial in trials
        if trial.state != "running"
        and trial.seconds > 0
        and (trial.reason == "too_slow" or (trial.epochs and trial.state != "failed"))
    ]


class CostModel:
    """Ridge regression of log seconds, less the counted cost, on the configuration."""

    def __init__(self, trials: list[Trial], plan: Plan) -> None:
        self._plan = plan
        features = np.array([self._features(trial.params) for trial in trials])
        excess = np.log(
            [full_seconds(t, plan) / relative_operations(t.params, plan) for t in trials]
        )
        self._centre, self._level = features.mean(axis=0), float(excess.mean())
        centred = features - self._centre
        # The dual form: its size is that of the history, however many choices the space has.
        gram = centred @ centred.T + _RIDGE * np.eye(len(trials))
        self._slopes = centred.T @ np.linalg.solve(gram, excess - self._level)

    def seconds(self, params: Params) -> float:
        excess = self._level + float((self._features(params) - self._centre) @ self._slopes)
        return math.exp(min(excess, 50)) * relative_operations(params, self._plan)

    def _features(self, params: Params) -> np.ndarray:
        features: list[float] = []
        for dimension in self._plan.space.searched():
            value = params.get(dimension.name)
            if dimension.choices:
                features += [value == choice for choice in dimension.choices]
            else:
                features.append(0.5 if value is None else share_of(dimension, value))
        return np.array(features, dtype=float)
