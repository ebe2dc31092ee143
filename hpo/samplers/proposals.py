"""Proposes a configuration near the defaults, near a leader, or anywhere in the space.

As in PriorBand, the shares of the three shift with the evidence. Several candidates are drawn, and
a model of the trials so far picks one.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from hpo.samplers.surrogate import Floats, Surrogate, modelled, places_of
from trials.common.contract import Params, Value
from trials.common.space import Dimension, Space

_CANDIDATES = 32, 8
_LEADERS = 4
_MOST_MODELLED = 150
_LEAST_MODELLED = 6
# Of the trials that do not start from a leader, this share starts from the defaults at first.
_TRUST_IN_DEFAULTS = 0.7
_TRUST_BOUNDS = 0.1, 0.85
_BLIND_SHARE = 0.2
"""The share of draws from the whole space that ignore the model, which may be wrong."""
_STEP, _LEAP_SHARE = 0.3, 0.25
# This share starts from a leader where nothing was known, or else where something was.
_LEADERS_SHARES = 0.1, 0.4
_MOST_FROM_LEADERS = 0.7
_NOISES = 0.28, 0.5
"""Between a slight noise and a usual one, the model and its leaders are trusted less and less."""
_NEAR, _OTHER_CHOICE = 0.17, 0.6
_COVERAGE, _TRIALS_BEFORE_COVERING, _SHORT_GRID = 1.4, 12, 4
REDRAWS = 30


class Proposer:
    """Holds what the trials so far show, from which any number of others may be proposed."""

    def __init__(
        self,
        space: Space,
        known: Sequence[Params],
        defaults: Params,
        tried: list[Params],
        scores: Floats,
    ) -> None:
        """Takes what was `known` to be good before, and the normal `scores` of those `tried`."""
        self.space, self._known, self._defaults = space, known, defaults
        self._dimensions, kept = list(space.searched()), modelled(scores, _MOST_MODELLED)
        self._tried, self._scores = [tried[at] for at in kept], scores[kept]

    @cached_property
    def _places(self) -> Floats:
        return places_of(self._dimensions, self._tried)

    @cached_property
    def _model(self) -> Surrogate | None:
        telling = len(self._tried) >= _LEAST_MODELLED and self._scores.any()
        return Surrogate(self._dimensions, self._places, self._scores) if telling else None

    def propose(self, rng: random.Random) -> Params:
        """Returns a value for every dimension."""
        model, tried = self._model, self._tried
        origins: Sequence[Params] = ()
        if model and rng.random() < _leaders_share(model, informed=bool(self._known)):
            order = np.argsort(-(self._scores + model.fitted), kind="stable")
            origins = [tried[at] for at in order[: min(_LEADERS, len(tried) // 4)]]
        elif self._known and rng.random() < self._trust:
            origins = self._known
        if model is None or (not origins and rng.random() < _BLIND_SHARE):
            return self._candidate(origins, rng)
        count = round(float(np.interp(model.noise, _NOISES, _CANDIDATES)))
        candidates = [self._candidate(origins, rng) for _ in range(count)]
        bounds = model.upper_confidence_bound([self.space.configure(c) for c in candidates])
        return candidates[bounds.argmax()]

    @cached_property
    def _trust(self) -> float:
        """Returns the chance of starting from what was known, by how its neighbours have done."""
        scores, known = self._scores, places_of(self._dimensions, self._known)
        gaps = np.abs(self._places[:, None] - known)
        listed = np.array([bool(each.choices) for each in self._dimensions])
        gaps = np.where(listed & (gaps > 0), _OTHER_CHOICE, gaps)
        near = (np.nansum(gaps - _NEAR, axis=2) <= 0).any(axis=1)
        lead = scores[near].sum() / (near.sum() + 2) - scores[~near].sum() / ((~near).sum() + 2)
        odds = _TRUST_IN_DEFAULTS / (1 - _TRUST_IN_DEFAULTS) * math.exp(3 * lead)
        return float(np.clip(odds / (1 + odds), *_TRUST_BOUNDS))

    def _candidate(self, origins: Sequence[Params], rng: random.Random) -> Params:
        """Changes a few dimensions of one of the `origins`, favouring those that matter."""
        model, shares = self._model, [(each, rng.random()) for each in self._dimensions]
        origin = rng.choice(origins) if origins else None
        given = {} if origin is None else self._defaults | origin
        values = {d.name: given[d.name] if d.name in given else d.value_at(u) for d, u in shares}
        if origin is None:
            return values
        values |= given
        effects = model.effects.tolist() if model else [d.usual_effect for d in self._dimensions]
        keyed = [
            (rng.expovariate(effect), each)
            for each, effect in zip(self._dimensions, effects, strict=True)
            if each.name in origin and each.binds(origin)
        ]
        keyed.sort(key=lambda pair: pair[0])
        for _, each in keyed[: math.ceil(rng.uniform(0.5, 1.5) * math.sqrt(len(keyed)))]:
            values[each.name] = _moved(each, values[each.name], rng)
        return values


def covering(values: Params, space: Space, begun: Sequence[Params], rng: random.Random) -> Params:
    """Gives each choice about sqrt(n) trials, since a model drops one after a poor start."""
    if len(begun) < _TRIALS_BEFORE_COVERING or rng.random() < 0.4:
        return values
    active = space.configure(values)
    few = (d for d in space.searched() if d.choices or d.count <= _SHORT_GRID)
    wanting = [(d.name, v) for d in few if d.name in active for v in _neglected(d, begun)]
    return values | dict([rng.choice(wanting)] if wanting else [])


def distinct(
    values: Params,
    space: Space,
    taken: Sequence[Sequence[Params]],
    rng: random.Random,
    avoided: Callable[[Params], bool] = lambda drawn: False,
) -> Params:
    """Redraws dimensions until the configuration is not in the first list `taken`, or the next."""
    dimensions = [each for each in space.searched() if each.name in values]
    for others in taken:
        changed = dict(values)
        for _ in range(REDRAWS if dimensions else 0):
            # An objective may have used only some of the values that it was offered.
            candidate = space.configure(changed).items()
            if not any(each and each.items() <= candidate for each in others):
                return changed
            dimension = rng.choice(dimensions)
            drawn = {dimension.name: dimension.value_at(rng.random())}
            changed |= {} if avoided(drawn) else drawn
    return values


def _neglected(dimension: Dimension, begun: Sequence[Params]) -> list[Value]:
    name = dimension.name
    tried = Counter([each.get(name) for each in begun])
    del tried[None]
    total, count = tried.total(), dimension.count
    quota = min(0.75 * total / count, _COVERAGE * math.sqrt(total) * min(1, 3 / count))
    return [value for value in dimension.values() if tried[value] < quota]


def _leaders_share(model: Surrogate, *, informed: bool) -> float:
    """Returns the chance of starting from a leader. The less noise, the less a leader is lucky."""
    shares = _MOST_FROM_LEADERS, _LEADERS_SHARES[informed]
    return float(np.interp(model.noise, _NOISES, shares))


def _moved(dimension: Dimension, value: Value, rng: random.Random) -> Value:
    if dimension.choices:
        return rng.choice([each for each in dimension.choices if each != value])
    if rng.random() < _LEAP_SHARE:
        return dimension.value_at(rng.random())
    share = abs(rng.gauss(dimension.share_of(value), _STEP * rng.uniform(0.3, 1.7))) % 2
    return dimension.value_at(min(share, 2 - share))
