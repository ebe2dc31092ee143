"""Fits a full Gaussian process to a few dimensions, and maximises its expected improvement.

Optuna's own needs torch, which a controller must not load, and learns nothing from stopped trials.
"""

import math
from collections.abc import Sequence

import numpy as np

from hpo.samplers.surrogate import Floats
from trials.common.space import Dimension

_ROOT_5 = math.sqrt(5)
_FIT_STEPS = 30
_LEAST_NOISE = 1e-6
_LARGEST_LOG = 5
_NO_WARP = 100
"""With an offset of this many median distances, the warp is all but straight."""
_SCATTERED, _STARTS, _NEIGHBOURS, _ROUNDS = 500, 5, 40, 10
_FINEST_STEP, _COARSEST_STEP = 0.002, 0.3


class GaussianProcess:
    """Has a Matérn 5/2 kernel, with a length for each dimension, on scores that it may warp.

    The warp is -log(offset + distance below the best). A large offset changes nothing, and a small
    one tames scores that span orders of magnitude. It is fitted with the kernel.
    """

    def __init__(
        self,
        dimensions: Sequence[Dimension],
        places: Floats,
        scores: Floats,
        doubts: Floats,
        *,
        warps: bool,
    ) -> None:
        """Takes the trials' `places_of`, and `doubts`: 1 for a guessed score, down to 0."""
        from scipy.optimize import minimize  # It is slow to load.

        self._dimensions, self._places, self._doubts = dimensions, places, doubts
        self._listed = np.array([bool(each.choices) for each in dimensions])
        gaps = scores.max() - scores
        self._gaps = gaps / np.median(gaps[gaps > 0])
        squares = (places[:, None] - places) ** 2
        self._squares = np.where(self._listed, squares > 0, squares)  # Choices are equally apart.
        # These are the logarithms of each length, the variance, the two noises and the offset.
        count = len(dimensions)
        self._prior = np.log([*[0.3 * math.sqrt(count)] * count, 1.5, 0.003, 0.05, 1])
        self._spread = np.array([*[1.0] * count, 1, 3, 2, 2])
        # Any nearer the best score, and the likelihood would grow without bound.
        least = np.quantile(self._gaps[self._gaps > 0], 0.1) if warps else _NO_WARP
        lowest = np.log([*[0.02] * count, 0.05, _LEAST_NOISE, _LEAST_NOISE, least])
        bounds = [(low, _LARGEST_LOG) for low in lowest]
        options = {"maxiter": _FIT_STEPS, "ftol": 1e-4}
        fitted = minimize(self._loss, self._prior, jac=True, bounds=bounds, options=options)
        self._loss(fitted.x)

    def _loss(self, logs: Floats) -> tuple[float, Floats]:
        """Takes on these settings, and returns their negative log posterior with its gradient."""
        self._rates, count = np.exp(-2 * logs[:-4]), len(self._gaps)
        self._variance, noise, guessing, offset = np.exp(logs[-4:])
        warped, slopes = -np.log(offset + self._gaps), offset / (offset + self._gaps)
        scale = warped.std()
        scores = (warped - warped.mean()) / scale
        reach = _ROOT_5 * np.sqrt(self._squares @ self._rates)
        kernel = self._matern(reach)
        covariance = kernel + np.diag(noise + guessing * self._doubts)
        self._inverse = np.linalg.inv(covariance)
        self._weights = self._inverse @ scores
        unlikeliness = (scores @ self._weights + np.linalg.slogdet(covariance)[1]) / 2
        unlikeliness += count * math.log(scale) - warped.sum()  # The warp's Jacobian.
        pull = (self._inverse - np.outer(self._weights, self._weights)) / 2
        bend = pull * self._variance * 5 / 3 * (1 + reach) * np.exp(-reach)
        stretch = -(scores * slopes).mean() / scale
        shift = (slopes.mean() - slopes) / scale - scores * stretch
        gradient = np.array(
            [
                *np.tensordot(bend, self._squares, 2) * self._rates,
                (pull * kernel).sum(),
                noise * pull.trace(),
                guessing * pull.diagonal() @ self._doubts,
                self._weights @ shift + count * stretch + slopes.sum(),
            ]
        )
        surprise = (logs - self._prior) / self._spread
        return unlikeliness + surprise @ surprise / 2, gradient + surprise / self._spread

    def _matern(self, reach: Floats) -> Floats:
        return self._variance * (1 + reach + reach**2 / 3) * np.exp(-reach)

    @property
    def unexplained(self) -> float:
        """Returns the share of the scores' variance that it misses in a trial that is left out."""
        return float(np.mean((self._weights / self._inverse.diagonal()) ** 2))

    def propose(self, pending: Floats, rng: np.random.Generator) -> Floats:
        """Returns the place with the most expected improvement, away from those `pending`."""
        means = self._predict(self._places)[0]
        leaders, best = self._places[np.argsort(-means)[:_STARTS]], means.max()
        for place in pending:
            best = max(best, self._believe(place[None]))
        # Optima often lie on a face of the space, which a uniform draw would never touch.
        shares, beyond = (
            rng.random((_SCATTERED, len(self._dimensions))),
            rng.random((_SCATTERED, 1)),
        )
        places = self._snapped((shares * (1 + 2 * beyond) - beyond).clip(0, 1))
        gains = self._log_improvement(places, best)
        climbers = np.concatenate([leaders, places[np.argsort(-gains)[:_STARTS]]])
        every = np.arange(len(climbers))
        for round_ in range(_ROUNDS):
            near = self._near(climbers, _COARSEST_STEP * 0.8**round_, rng)
            gains = self._log_improvement(near.reshape(-1, near.shape[2]), best)
            gains = gains.reshape(near.shape[:2])
            climbers = near[every, gains.argmax(1)]
        return climbers[gains.max(1).argmax()]

    def _near(self, places: Floats, widest: float, rng: np.random.Generator) -> Floats:
        """Returns neighbours of each place, at every scale. The first is the place itself."""
        shape = len(places), _NEIGHBOURS, places.shape[1]
        sizes = np.exp(rng.uniform(math.log(_FINEST_STEP), math.log(widest), (*shape[:2], 1)))
        lengths = np.clip(self._rates**-0.5, 0.3, 3)
        near = places[:, None] + sizes * lengths * rng.standard_normal(shape)
        near = np.where(self._listed & (rng.random(shape) < 1 / shape[2]), rng.random(shape), near)
        near[:, 0] = places
        return self._snapped(near.clip(0, 1))

    def _snapped(self, places: Floats) -> Floats:
        """Moves each to the nearest value that its dimension has, where those are few."""
        for at, each in enumerate(self._dimensions):
            if each.choices or each.count <= _NEIGHBOURS:
                shares = np.array([each.share_of(value) for value in each.values()])
                places[..., at] = shares[
                    np.searchsorted(shares[1:] + shares[:-1], 2 * places[..., at])
                ]
        return places

    def _cross(self, places: Floats) -> Floats:
        """Returns the kernel between `places` and the trials, without all their gaps in memory."""
        rates, known = self._rates * ~self._listed, self._places
        squares = (places**2 @ rates)[:, None] + known**2 @ rates - 2 * (places * rates) @ known.T
        for at in np.flatnonzero(self._listed):
            squares += self._rates[at] * (places[:, at, None] != known[:, at])
        return self._matern(_ROOT_5 * np.sqrt(squares.clip(min=0)))

    def _predict(self, places: Floats) -> tuple[Floats, Floats]:
        cross = self._cross(places)
        variance = self._variance - ((cross @ self._inverse) * cross).sum(1)
        return cross @ self._weights, np.sqrt(variance.clip(min=_LEAST_NOISE**2))

    def _believe(self, place: Floats) -> float:
        """Adds a trial that scores just as predicted, and returns that score."""
        (mean,), (deviation,) = self._predict(place)
        column = np.append(self._inverse @ self._cross(place)[0], -1)
        self._inverse = np.pad(self._inverse, (0, 1))
        self._inverse += np.outer(column, column) / (deviation**2 + _LEAST_NOISE)
        self._places, self._weights = np.vstack([self._places, place]), np.append(self._weights, 0)
        return float(mean)

    def _log_improvement(self, places: Floats, best: float) -> Floats:
        from scipy.special import erfcx

        means, deviations = self._predict(places)
        z = ((means - best) / deviations).clip(-1e4, 20)
        # This is log(pdf(z) + z cdf(z)), in a form that does not underflow.
        mills = math.sqrt(math.pi / 2) * erfcx(-z / math.sqrt(2))
        return np.log(deviations / math.sqrt(math.tau)) - z**2 / 2 + np.log1p(z * mills)
