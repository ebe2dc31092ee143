"""Adjusts what any sampler proposes, for what it cannot know: costs, and values that fail."""

import math
import random
from collections.abc import Callable, Container, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from hpo.analysis.failures import SIGNIFICANT
from hpo.samplers.proposals import REDRAWS, distinct
from hpo.samplers.sampler import Sampler, trials_of
from hpo.samplers.surrogate import places_of
from hpo.schemas.documents import Failure
from trials.common.contract import Params
from trials.common.space import Space

SECONDS = "hpo:seconds"
"""A system attribute with the seconds that a trial took, or would take to its end."""

_AFFORDABLE_OPERATIONS = 3
_RIDGE = 0.3
_PROBE_CHANCE = 0.03
_EARLY_TEST_CHANCE, _LATE_TEST_CHANCE = 0.8, 0.2
_FAILURES_TO_CONVICT = 5
_TELLING_RATE = 0.2

Distributions = dict[str, BaseDistribution]


@dataclass(eq=False)
class _Wrapper(BaseSampler):
    sampler: BaseSampler
    space: Space
    seed: int

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        return self.sampler.infer_relative_search_space(self._shown(study), trial)

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        shown = self._shown(study)
        return self.sampler.sample_independent(shown, trial, param_name, param_distribution)

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        self.sampler.before_trial(study, trial)

    def after_trial(self, *given: Any, **named: Any) -> None:
        self.sampler.after_trial(*given, **named)

    def _shown(self, study: Study) -> Study:
        return study

    def _rng(self, trial: FrozenTrial, purpose: str) -> random.Random:
        return random.Random(f"{self.seed} {trial.number} {purpose}")


@dataclass(eq=False)
class CostAware(_Wrapper):
    """Makes a costly proposal cheaper, a dimension at a time, until it is affordable."""

    operations: Callable[[Params], float]
    """Counts a configuration's operations, as a multiple of the defaults'."""
    seconds: float = math.inf
    """The most that the next trial should take."""

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        values = self.sampler.sample_relative(study, trial, search_space)
        rng = self._rng(trial, "cost")
        # The limit has a heavy tail, so that giants are rare and not impossible.
        affordable = _AFFORDABLE_OPERATIONS * (1 - rng.random()) ** -0.5
        values = self._cheapened(values, self.operations, affordable, rng)
        timed = [each for each in trials_of(study) if SECONDS in each.system_attrs]
        if values and timed and math.isfinite(self.seconds):
            values = self._cheapened(values, self.cost_model(timed), self.seconds, rng)
        return values

    def _cheapened(
        self, values: Params, cost: Callable[[Params], float], limit: float, rng: random.Random
    ) -> Params:
        current, dimensions = cost(self.space.configure(values)), 5 * [*self.space.searched()]
        for dimension in rng.sample(dimensions, len(dimensions)) if current > limit else ():
            changed = {**values, dimension.name: dimension.value_at(rng.random())}
            if current > limit and (cheaper := cost(self.space.configure(changed))) < 0.9 * current:
                values, current = changed, cheaper
        return values

    def cost_model(self, timed: list[FrozenTrial]) -> Callable[[Params], float]:
        """Predicts seconds, by a ridge regression on the logarithm of those for each operation."""
        features = self._features([each.params for each in timed])
        rates = (
            t.system_attrs[SECONDS] / self.operations(self.space.configure(t.params)) for t in timed
        )
        excess = np.log(list(rates))
        centred = features - (centre := features.mean(axis=0))
        gram = centred @ centred.T + _RIDGE * np.eye(len(timed))  # Choices may be thousands.
        slopes = centred.T @ np.linalg.solve(gram, excess - excess.mean())

        def seconds(params: Params) -> float:
            own = excess.mean() + (self._features([params])[0] - centre) @ slopes
            return math.exp(min(own, 50)) * self.operations(params)

        return seconds

    def _features(self, configurations: list[Params]) -> np.ndarray:
        places = places_of(dimensions := list(self.space.searched()), configurations).T
        columns = [
            np.round(shares * (d.count - 1))[:, None] == np.arange(d.count)
            if d.choices
            else np.nan_to_num(shares, nan=0.5)
            for d, shares in zip(dimensions, places, strict=True)
        ]
        return np.column_stack(columns)


class _FailedAsPruned:
    """Shows TPE the failed trials, which it would ignore, as the worst of the pruned ones."""

    def __init__(self, study: Study) -> None:
        self._study = study

    def __getattr__(self, name: str) -> Any:
        return getattr(self._study, name)

    def _get_trials(
        self, states: Container[TrialState] | None = None, **_: Any
    ) -> list[FrozenTrial]:
        trials = trials_of(self._study)
        for at in [at for at, each in enumerate(trials) if each.state == TrialState.FAIL]:
            trials[at] = copy(trials[at])
            trials[at].state, trials[at].intermediate_values = TrialState.PRUNED, {}
        return [each for each in trials if states is None or each.state in states]


@dataclass(eq=False)
class AvoidFailures(_Wrapper):
    """Tries a value that is suspected of failures until it is cleared or blamed.

    Once blamed, the value is avoided except for rare probes.
    """

    early: float = 40
    """Evidence is worth most in so many first trials, while the rest can still use it."""
    findings: Sequence[Failure] = ()

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        values = self.sampler.sample_relative(self._shown(study), trial, search_space)
        steered = {name: self._steered(trial, name, value) for name, value in values.items()}
        if steered == values or not isinstance(self.sampler, CostAware | Sampler):
            return steered
        others = [each for each in trials_of(study) if each.number != trial.number]
        running = [each.params for each in others if each.state == TrialState.RUNNING]
        taken, rng = ([each.params for each in others], running), self._rng(trial, "distinct")
        return distinct(
            steered,
            self.space,
            taken,
            rng,
            lambda drawn: any(f.covers(drawn) for f in self.findings),
        )

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        value = super().sample_independent(study, trial, param_name, param_distribution)
        steered = self._steered(trial, param_name, value)
        fits = param_distribution._contains(param_distribution.to_internal_repr(steered))
        return steered if fits else value

    def _shown(self, study: Study) -> Study:
        return cast(Study, _FailedAsPruned(study)) if type(self.sampler) is TPESampler else study

    def _steered(self, trial: FrozenTrial, name: str, value: Any) -> Any:
        own = [each for each in self.findings if each.param == name]
        if not own or name in getattr(self.sampler, "_fixed_params", ()):  # `PartialFixedSampler`.
            return value
        rng, dimension = self._rng(trial, f"steer {name}"), self.space.by_name[name]
        for finding in own:
            inside = self._aim(finding, trial.number, rng)
            drawn = (value, *(dimension.value_at(rng.random()) for _ in range(REDRAWS)))
            value = next((v for v in drawn if finding.covers({name: v}) == inside), value)
        return value

    def _aim(self, finding: Failure, number: int, rng: random.Random) -> bool | None:
        """Says whether to move a trial into a finding's values, or out, or neither."""
        rate = finding.failed / finding.trials
        if finding.p_value >= SIGNIFICANT and finding.failed < _FAILURES_TO_CONVICT:
            chance = _EARLY_TEST_CHANCE if number < self.early else _LATE_TEST_CHANCE
            return (rate >= _TELLING_RATE and rng.random() < chance) or None
        # For a mere suspect, it is now trials without it that can settle the matter.
        if rng.random() < _PROBE_CHANCE:
            return True
        excess = rate - finding.other_failed / max(1, finding.other_trials)
        avoidance = min(1, excess / _TELLING_RATE) / (1 + finding.p_value / 4)
        return False if rng.random() < avoidance else None
