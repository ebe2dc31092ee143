"""Models how a trial's rank depends on its configuration, from few and noisy trials.

It is a Gaussian process with one smooth effect for each dimension, and a little room for their
interplay. Optuna's own takes seconds to fit in 39 dimensions, and this takes milliseconds.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trials.common.contract import Params
from trials.common.space import Dimension

Floats = NDArray[np.float64]

# These are shares of the variance of the trials' normal scores, before any evidence.
_EFFECTS, _INTERPLAY, _NOISE = 0.5, 0.2, 0.4
_LEAST_NOISE = 0.02
_WAVES = np.array([1.2, 0.7, 0.35])
"""A range's effect is a sum of cosines. These are their sizes, from the slowest up."""
_REACH = 12.0
_REFITS = 3
_PRIOR_TRIALS = 10


def places_of(dimensions: Sequence[Dimension], configurations: Sequence[Params]) -> Floats:
    """Places them in the unit cube, with NaN for an inactive dimension."""
    columns = []
    for dimension in dimensions:
        values = [each.get(dimension.name) for each in configurations]
        if dimension.choices:
            shares = {v: np.nan if v is None else dimension.share_of(v) for v in {*values}}
            columns.append(np.array([shares[value] for value in values]))
        else:
            scale = np.log if dimension.log else np.asarray
            low, high = scale(dimension.bounds)
            columns.append((scale(np.array(values, float)) - low) / (high - low))
    return np.column_stack(columns)


def modelled(scores: Floats, most: int) -> list[int]:
    """Picks the best and the latest, which say the most. A model's cost grows with the cube."""
    best = np.argsort(-scores, kind="stable")[: most // 3]
    return sorted({*best.tolist(), *range(len(scores))[len(best) - most :]})


class Surrogate:
    def __init__(self, dimensions: Sequence[Dimension], tried: Floats, scores: Floats) -> None:
        """Takes the `places_of` those `tried`, and their `scores` with mean 0 and deviation 1."""
        self._dimensions, self._tried = dimensions, tried
        self._counts = np.array([len(each.choices or ()) for each in dimensions])
        widths = [count or len(_WAVES) for count in self._counts]
        self._owner = np.repeat(range(len(widths)), widths)
        self._order = np.concatenate([np.arange(width) for width in widths])
        self._waves = self._features(self._tried)
        usual = np.array([each.usual_effect for each in dimensions])
        prior, noise, identity = _EFFECTS * usual / usual.sum(), _NOISE, np.eye(len(scores))
        self.effects = prior
        """The variance that each dimension seems to explain."""
        for _ in range(_REFITS):  # MacKay's updates of the evidence, drawn toward the prior.
            inverse = np.linalg.inv(self._covariance(tried, self._waves) + noise * identity)
            weights, effects = inverse @ scores, self.effects
            explained = np.bincount(self._owner, (self._waves.T @ weights) ** 2)
            freedom = np.bincount(self._owner, ((inverse @ self._waves) * self._waves).sum(0))
            self.effects = (effects**2 * explained + prior) / (effects * freedom + 1)
            unexplained = noise**2 * weights @ weights + _PRIOR_TRIALS * noise
            noise = max(_LEAST_NOISE, unexplained / (noise * inverse.trace() + _PRIOR_TRIALS))
        self._inverse = np.linalg.inv(self._covariance(tried, self._waves) + noise * identity)
        self._weights = self._inverse @ scores
        self.noise = noise
        """The share of the scores' variance that no dimension explains."""
        self.fitted = scores - noise * self._weights
        """The score of each configuration tried, with what seems to be luck taken out."""

    def upper_confidence_bound(self, candidates: Sequence[Params]) -> Floats:
        """Returns each candidate's expected score, plus one standard error."""
        places = places_of(self._dimensions, candidates)
        cross = self._covariance(places, waves := self._features(places))
        own = waves**2 @ self.effects[self._owner] + _INTERPLAY + 1
        variance = own - ((cross @ self._inverse) * cross).sum(1)
        return cross @ self._weights + np.sqrt(variance.clip(min=0))

    def _features(self, places: Floats) -> Floats:
        """Returns a column for each choice and for each wave. An inactive dimension gives zeros."""
        shares, counts = places[:, self._owner], self._counts[self._owner]
        chosen = (np.round(shares * (counts - 1)) == self._order) - 1 / counts.clip(min=1)
        waves = _WAVES.take(self._order, mode="clip") * np.cos(np.pi * shares * (self._order + 1))
        return np.where(np.isnan(shares), 0, np.where(counts > 0, chosen, waves))

    def _covariance(self, places: Floats, waves: Floats) -> Floats:
        """Returns the covariance with the trials' scores at `places`, which have these features."""
        scale = np.sqrt(_REACH * self.effects / self.effects.sum())
        scale /= np.where(self._counts > 0, 2, 1)
        here, there = (np.where(np.isnan(u), 0.5, u) * scale for u in (places, self._tried))
        distance = (here**2).sum(1)[:, None] + (there**2).sum(1) - 2 * here @ there.T
        additive = (waves * self.effects[self._owner]) @ self._waves.T
        return additive + _INTERPLAY * np.exp(-distance) + 1
