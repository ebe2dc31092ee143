"""Proposes by Bayesian optimisation, where dimensions are few and the scores prove smooth."""

import math
import random
import statistics
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from threading import Lock

import numpy as np
from optuna.trial import FrozenTrial, TrialState
from threadpoolctl import ThreadpoolController

from hpo.analysis.ranking import Rank
from hpo.samplers.gaussian_process import GaussianProcess
from hpo.samplers.surrogate import Floats, modelled, places_of
from trials.common.contract import Params
from trials.common.objectives import bounded
from trials.common.space import Space

_MOST_DIMENSIONS = 16
_LEAST_TRIALS = 8
_MOST_MODELLED = 120
_UNEXPLAINED = 0.5, 0.9
"""Between these shares of the variance, the model is used less and less often."""
_LIMITING = Lock()  # A limit holds for the whole process, and two at once would not be undone.


def optimised(
    space: Space,
    trials: list[FrozenTrial],
    params: Mapping[int, Params],
    ranks: Mapping[int, Rank],
    sign: int,
    rng: random.Random,
) -> Params | None:
    """Returns the configuration with the most expected improvement, or None to draw one."""
    dimensions = list(space.searched())
    # Branches, and the edge of a constraint, are steps that a smooth model would blur.
    if not 0 < len(dimensions) <= _MOST_DIMENSIONS or any(0 < r[1] < 1 for r in ranks.values()):
        return None
    # Once it cannot hold every trial it is asked ever more rarely, which bounds its whole cost.
    if len(trials) > _MOST_MODELLED and rng.random() > (_MOST_MODELLED / len(trials)) ** 2:
        return None
    if len(begun := [each for each in trials if params[each.number]]) < _LEAST_TRIALS:
        return None
    places = places_of(dimensions, [params[each.number] for each in begun])
    whole = ~np.isnan(places).any(1)
    if any(ranks.get(begun[at].number, (0, 0))[1] for at in np.flatnonzero(~whole)):
        return None
    scores, doubts = _final_scores(begun, ranks, sign)
    known = ~np.isnan(scores)
    if (known & whole).sum() < _LEAST_TRIALS:
        return None
    if (exact := scores[known & (doubts == 0)]).size and (exact == exact.max()).sum() > 1:
        return None  # Scores have a ceiling, above which no improvement can be expected.
    kept = np.flatnonzero(known & whole)
    kept = kept[modelled(scores[kept], _MOST_MODELLED)]
    if len(set(sound := scores[kept][np.isfinite(scores[kept])])) < 2:
        return None
    # A warped model refines the leader, and a plain one explores more, so they take turns.
    fitted = places[kept], scores[kept].clip(sound.min()), doubts[kept]
    with _LIMITING, _libraries().limit(limits=1, user_api="blas"):
        model = GaussianProcess(dimensions, *fitted, warps=len(trials) % 2 == 0)
        if rng.random() < np.interp(model.unexplained, _UNEXPLAINED, (0, 1)):
            return None
        place = model.propose(places[whole & ~known], np.random.default_rng(rng.getrandbits(64)))
    return {
        each.name: each.nearest_to(share) for each, share in zip(dimensions, place, strict=True)
    }


@cache
def _libraries() -> ThreadpoolController:
    """On such small matrices, threads only spin and take cores from the trials."""
    import_module("scipy.optimize")  # It brings a BLAS of its own.
    return ThreadpoolController()


def _final_scores(
    trials: list[FrozenTrial], ranks: Mapping[int, Rank], sign: int
) -> tuple[Floats, Floats]:
    """Returns what each trial scored or would have, and the share of that which is a guess.

    An unfinished curve gains what the complete ones did from its last step on. A broken trial
    scores minus infinity, and one of which nothing can be said scores NaN.
    """
    complete = [t for t in trials if t.state == TrialState.COMPLETE and math.isfinite(t.values[0])]
    longest = max((len(each.intermediate_values) for each in complete), default=0)
    best = max((sign * each.values[0] for each in complete), default=0)

    @cache
    def gain(step: int, left: float) -> float:
        gains = [t.values[0] - _extrapolated(t.intermediate_values, step, left) for t in complete]
        return statistics.median([*filter(math.isfinite, gains)] or [math.nan])

    def final(trial: FrozenTrial) -> tuple[float, float]:
        if trial.number not in ranks:
            return math.nan, 1
        if not ranks[trial.number][1]:
            return -math.inf, 1
        if trial.state == TrialState.COMPLETE:
            return bounded(sign * trial.values[0]), 0
        if (step := trial.last_step) is None:
            return math.nan, 1
        left = max(0, 1 - len(trial.intermediate_values) / max(1, longest))
        score = sign * (_extrapolated(trial.intermediate_values, step, left) + gain(step, left))
        return bounded(min(score, best)) if math.isfinite(score) else math.nan, left

    scores, doubts = np.array([*map(final, trials)], float).reshape(-1, 2).T
    return scores, doubts


def _extrapolated(curve: Mapping[int, float], step: int, left: float) -> float:
    """Continues a curve from `step`, where the share `left` of it is still to come.

    In each doubling of its length it rises half as much as it did in the last one before `step`.
    """
    if step not in curve:
        return math.nan
    earlier = sorted(each for each in curve if each <= step)
    rise = curve[step] - curve[earlier[(len(earlier) - 1) // 2]]
    return curve[step] - rise * math.log2(1 - left) / 2
