"""Proposes a configuration near the defaults, near a leader, or anywhere in the space.

As in PriorBand, the shares of the three shift with the evidence. Several candidates are drawn, and
a model of the trials so far picks one.
"""

import math
import random
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np

from hpo.config.plan import Plan
from hpo.schemas.remembered import Remembered
from hpo.schemas.run import Trial
from hpo.search.coordinates import share_of
from hpo.search.ranking import SamplerRank, sampler_ranks
from hpo.search.surrogate import Floats, Surrogate, places_of
from trials.common.contract import Params, Value
from trials.common.space import Dimension

_NORMAL = NormalDist()
_CANDIDATES = 32, 8
_LEADERS = 4
_MOST_MODELLED = 150
_LEAST_MODELLED = 6
# Of the trials that do not start from a leader, this share starts from the defaults at first.
_TRUST_IN_DEFAULTS = 0.7
_TRUST_BOUNDS = 0.1, 0.85
_BLIND_SHARE = 0.2
"""This share of the draws from the whole space ignores the model, which may be wrong."""
_STEP, _LEAP_SHARE = 0.3, 0.25
# This share starts from a leader where nothing was known, or else where something was.
_LEADERS_SHARES = 0.1, 0.4
_MOST_FROM_LEADERS = 0.7
_NOISES = 0.28, 0.5
"""Between a slight noise and a usual one, the model and its leaders are trusted less and less."""


class Proposer:
    def __init__(self, plan: Plan, rank: Callable[[Trial], SamplerRank]) -> None:
        self._plan, self._space = plan, plan.space
        self._dimensions = list(plan.space.searched())
        self._rank, self._known = rank, self._what_was_known()
        self._place = Remembered[Params, Floats](
            lambda each: places_of(self._dimensions, [each])[0]
        )
        self._is_near = Remembered[Params, bool](
            lambda each: any(self._near(each, own) for own in self._known)
        )
        self._fit: tuple[bytes, Surrogate] | None = None

    def propose(self, scored: Sequence[Trial], rng: random.Random) -> Params:
        """Returns a value for every dimension. `scored` are the trials that have been judged."""
        if not self._dimensions:
            return {}
        scores = normal_scores(sampler_ranks(scored, self._plan, rng, self._rank))
        # The best and the latest say the most, and the model's cost grows with the cube.
        best = np.argsort(-scores, kind="stable")[: _MOST_MODELLED // 3]
        kept = sorted({*best.tolist(), *range(len(scored))[len(best) - _MOST_MODELLED :]})
        tried, scores = [scored[at].params for at in kept], scores[kept]
        modelled = len(tried) >= _LEAST_MODELLED and scores.any()
        model = self._model(tried, scores) if modelled else None
        origins = self._origins(tried, scores, model, rng)
        if model is None or (not origins and rng.random() < _BLIND_SHARE):
            return self._candidate(origins, model, rng)
        count = round(float(np.interp(model.noise, _NOISES, _CANDIDATES)))
        candidates = [self._candidate(origins, model, rng) for _ in range(count)]
        return candidates[model.promise([self._space.configure(c) for c in candidates]).argmax()]

    def _model(self, tried: list[Params], scores: Floats) -> Surrogate:
        """Fits one, unless the last one had the same evidence."""
        places = np.array(list(map(self._place, tried)))
        evidence = places.tobytes() + scores.tobytes()
        if not self._fit or self._fit[0] != evidence:
            self._fit = evidence, Surrogate(self._dimensions, places, scores)
        return self._fit[1]

    def _what_was_known(self) -> list[Params]:
        start = self._plan.warm_start
        known = [*self._plan.enqueued, *(start.winners if start else ())]
        if self._plan.spec.task.declares_space:
            known = list(filter(None, map(self._space.admitted, known)))
        return known + [self._space.configure()] * self._plan.has_defaults

    def _origins(
        self, tried: list[Params], scores: Floats, model: Surrogate | None, rng: random.Random
    ) -> list[Params]:
        """Chooses what the candidates start from. With nothing, they come from the whole space."""
        known = self._known
        if model and rng.random() < _leaders_share(model, informed=bool(known)):
            order = np.argsort(-(scores + model.fitted), kind="stable")
            return [tried[at] for at in order[: min(_LEADERS, len(tried) // 4)]]
        return known if known and rng.random() < self._trust(tried, scores) else []

    def _trust(self, tried: list[Params], scores: Floats) -> float:
        """Returns the chance of starting from what was known, by how its neighbours have done."""
        near = np.array(list(map(self._is_near, tried)), bool)
        lead = scores[near].sum() / (near.sum() + 2) - scores[~near].sum() / ((~near).sum() + 2)
        odds = _TRUST_IN_DEFAULTS / (1 - _TRUST_IN_DEFAULTS) * math.exp(3 * lead)
        return float(np.clip(odds / (1 + odds), *_TRUST_BOUNDS))

    def _near(self, params: Params, origin: Params) -> bool:
        shared = [d for d in self._dimensions if d.name in params and d.name in origin]
        gaps = [_gap(each, params[each.name], origin[each.name]) for each in shared]
        return sum(gaps) <= 0.17 * len(gaps)

    def _candidate(
        self, origins: list[Params], model: Surrogate | None, rng: random.Random
    ) -> Params:
        values = {each.name: each.value_at(rng.random()) for each in self._dimensions}
        if origins:
            origin = rng.choice(origins)
            values = (self._all_defaults() if self._plan.has_defaults else values) | origin
            for dimension in self._few(origin, model, rng):
                values[dimension.name] = _moved(dimension, values[dimension.name], rng)
        return values

    def _all_defaults(self) -> Params:
        return {each.name: each.default for each in self._dimensions}

    def _few(self, origin: Params, model: Surrogate | None, rng: random.Random) -> list[Dimension]:
        """Draws a few of the dimensions that bind at `origin`, favouring those that matter."""
        effects = model.effects if model else [each.usual_effect for each in self._dimensions]
        built_in = self._plan.kind.uses_agent
        keyed = [
            (rng.expovariate(effect), each)
            for each, effect in zip(self._dimensions, effects, strict=True)
            if each.name in origin and (each.binds(origin) or not built_in)
        ]
        keyed.sort(key=lambda pair: pair[0])
        count = math.ceil(rng.uniform(0.5, 1.5) * math.sqrt(len(keyed)))
        return [each for _, each in keyed[:count]]


def _leaders_share(model: Surrogate, *, informed: bool) -> float:
    """Returns the chance of starting from a leader. The less noise, the less a leader is lucky."""
    shares = _MOST_FROM_LEADERS, _LEADERS_SHARES[informed]
    return float(np.interp(model.noise, _NOISES, shares))


def _gap(dimension: Dimension, one: Value, other: Value) -> float:
    if dimension.choices:
        return 0.6 * (one != other)
    return abs(share_of(dimension, one) - share_of(dimension, other))


def _moved(dimension: Dimension, value: Value, rng: random.Random) -> Value:
    if dimension.choices:
        return rng.choice([each for each in dimension.choices if each != value])
    if rng.random() < _LEAP_SHARE:
        return dimension.value_at(rng.random())
    share = abs(rng.gauss(share_of(dimension, value), _STEP * rng.uniform(0.3, 1.7))) % 2
    return dimension.value_at(min(share, 2 - share))


def normal_scores(keys: Sequence[SamplerRank]) -> Floats:
    """Turns the trials' ranks into normal scores, which no outlier can skew. Ties share one."""
    ordered = sorted(keys)
    middles = [(bisect_left(ordered, key) + bisect_right(ordered, key)) / 2 for key in keys]
    return np.array([_NORMAL.inv_cdf(middle / len(keys)) for middle in middles])
