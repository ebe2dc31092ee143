"""Defines the default sampler, which works in any Optuna study."""

import math
import random
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from hpo.analysis.fronts import scalarised
from hpo.analysis.ranking import Rank, misleads
from hpo.samplers.bayesian import optimised
from hpo.samplers.proposals import Proposer, covering, distinct
from trials.common.contract import Params
from trials.common.errors import InputError, shown
from trials.common.optuna_types import dimension_of, distribution
from trials.common.space import Space

RANK = "hpo:rank"
"""A system attribute by which a study may rank a trial itself. None leaves the trial out."""
FIXED = "fixed_params"

_NORMAL = NormalDist()
_CROWD = 16
"""A fit serves one trial for every so many that are running, whose scores it lacks in any case."""


class Sampler(BaseSampler):
    """Draws near the `defaults`, near the leaders or anywhere, and lets a model choose.

    It learns from ranks, in which pruned trials follow complete ones and failed ones come last.
    Each draw follows from the seed, the trial's number and the other trials.
    A `space` gives it conditional dimensions from the start, and `known` further good points.
    """

    def __init__(
        self,
        seed: int | None = None,
        defaults: Mapping[str, Any] | None = None,
        *,
        space: Space | None = None,
        known: Sequence[Params] | None = None,
    ) -> None:
        if not isinstance(defaults, Mapping | None):
            raise InputError(f"defaults is {shown(defaults)}. Pass a dict, such as {{'lr': 1e-3}}.")
        self._seed = random.getrandbits(32) if seed is None else seed
        self._defaults, self._space, self._known = dict(defaults or {}), space, known
        self._declared = {d.name: distribution(d) for d in (space.searched() if space else ())}
        self._fitted: tuple[int, Proposer | None] = 0, None

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        if self._space:
            return dict(self._declared)
        found = {name: d for each in trials_of(study) for name, d in each.distributions.items()}
        return {name: each for name, each in found.items() if not each.single()}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space or self._tries_defaults(study, trial):
            return {}
        rng = random.Random(f"{self._seed} {trial.number}")
        dimensions = (dimension_of(*pair) for pair in search_space.items())
        space = self._space or Space(dimensions=tuple(dimensions))

        def encoded(params: dict[str, Any]) -> Params:
            if self._space:
                return params
            found = {
                n: _encoded(v, search_space[n]) for n, v in params.items() if n in search_space
            }
            return space.admitted(found)

        others = [each for each in trials_of(study) if each.number != trial.number]
        params = {each.number: encoded(each.params) for each in others}
        defaults, known = encoded(self._defaults), self._known
        if known is None:
            enqueued = (params[each.number] for each in others if FIXED in each.system_attrs)
            known = [each for each in (*enqueued, defaults) if each]
        signs = [1 if way == StudyDirection.MAXIMIZE else -1 for way in study.directions]
        running = [params[each.number] for each in others if each.state == TrialState.RUNNING]
        first, proposer = self._fitted
        values = None
        if not (self._space and proposer and 0 < trial.number - first < len(running) // _CROWD):
            ranks = _ranks(others, signs, rng)
            tried, scores = [params[n] for n in ranks], normal_scores([*ranks.values()])
            proposer = Proposer(space, known, defaults, tried, scores)
            values = None if signs[1:] else optimised(space, others, params, ranks, signs[0], rng)
            self._fitted = trial.number, None if values else proposer
        values = covering(values or proposer.propose(rng), space, begun := [*params.values()], rng)
        values = distinct(values, space, (begun, running), rng)
        if self._space:
            return {name: values[name] for name in search_space}
        return {name: d.to_external_repr(float(values[name])) for name, d in search_space.items()}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        dimension, value = dimension_of(param_name, param_distribution), None
        if param_name in self._defaults and self._tries_defaults(study, trial):
            value = dimension.admitted(_encoded(self._defaults[param_name], param_distribution))
        if value is None:
            share = random.Random(f"{self._seed} {trial.number} {param_name}").random()
            value = dimension.value_at(share)
        return param_distribution.to_external_repr(float(value))

    def _tries_defaults(self, study: Study, trial: FrozenTrial) -> bool:
        """Says whether this is the first trial that was not enqueued."""
        if self._known is not None or not self._defaults:
            return False
        earlier = (each for each in trials_of(study) if each.number < trial.number)
        return all(FIXED in each.system_attrs for each in earlier)


def trials_of(study: Study) -> list[FrozenTrial]:
    return study._get_trials(deepcopy=False)  # Hyperband's `get_trials` shows only one bracket.


def _encoded(value: Any, given: BaseDistribution) -> Any:
    if not isinstance(given, CategoricalDistribution):
        return value.item() if isinstance(value, np.generic) else value
    return given.choices.index(value) if value in given.choices else None


def _rank(trial: FrozenTrial, signs: list[int]) -> Rank | None:
    if RANK in trial.system_attrs:
        return trial.system_attrs[RANK]
    if not trial.state.is_finished():
        return None
    merits = [sign * value for sign, value in zip(signs, trial.values or (), strict=False)]
    if not merits or -math.inf in merits:
        return trial.state != TrialState.FAIL, False, 0, 0
    admissible = 1 / (1 + sum(max(0, each) for each in trial.constraints.values()))
    progress = math.inf if trial.state == TrialState.COMPLETE else trial.last_step or 0
    return True, admissible, progress, *merits


def _ranks(trials: list[FrozenTrial], signs: list[int], rng: random.Random) -> dict[int, Rank]:
    """Ranks the trials that have been judged. Several objectives are weighed anew (ParEGO)."""
    ranks = {each.number: rank for each in trials if (rank := _rank(each, signs))}
    scored = {number: rank for number, rank in ranks.items() if len(rank) == 3 + len(signs)}
    if len(signs) > 1 and scored:
        furthest = max(rank[:3] for rank in scored.values())
        leading = [rank[:3] == furthest for rank in scored.values()]
        merits = scalarised([rank[3:] for rank in scored.values()], leading, rng)
        return ranks | {n: (*scored[n][:3], m) for n, m in zip(scored, merits, strict=True)}
    # Trials that were stopped at a step whose scores have proved misleading are left out.
    complete = [t for t in trials if t.state == TrialState.COMPLETE and t.number in ranks]
    final = {each.number: ranks[each.number] for each in complete}
    stops = {t.number: t.last_step for t in trials if t.state == TrialState.PRUNED}
    wrong = set()
    for step in {*stops.values()} - {None}:
        early = {t.number: t.intermediate_values.get(step or 0) for t in complete}
        if misleads({n: (signs[0] * v,) for n, v in early.items() if v is not None}, final):
            wrong.add(step)
    return {n: rank for n, rank in ranks.items() if stops.get(n) not in wrong or not rank[0]}


def normal_scores(ranks: Sequence[Rank]) -> np.ndarray:
    """Turns ranks into normal scores, which no outlier can skew. Ties share one."""
    ordered = sorted(ranks)
    middles = [(bisect_left(ordered, rank) + bisect_right(ordered, rank)) / 2 for rank in ranks]
    return np.array([_NORMAL.inv_cdf(middle / len(ranks)) for middle in middles])
