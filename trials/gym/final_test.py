"""Runs the final test, once, on episodes whose seeds neither training nor search has used."""

import math
from collections.abc import Callable
from contextlib import closing
from statistics import NormalDist, fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trials.gym.environments import gym_shape
from trials.gym.problem import GymProblem
from trials.gym.session import FIRST_TEST_SEED, Episodes
from trials.rl.export.weights import read_finalists
from trials.rl.work import FinalTest

_EPISODES_A_VALIDATION = 5


def over_seeds(returns: NDArray[np.float64]) -> dict[str, float | None]:
    """Gives the mean of returns, shaped [seeds, episodes], with a 90% interval.

    The seeds played the same episodes, so the luck of those adds to Student's interval over seeds.
    """
    from scipy.special import stdtrit  # It is slow to load.

    mean, (seeds, episodes) = float(returns.mean()), returns.shape
    if seeds < 2:
        return {"mean": mean, "mean_low": None, "mean_high": None}
    margin = math.hypot(
        stdtrit(seeds - 1, 0.95) * returns.mean(1).std(ddof=1) / seeds**0.5,
        stdtrit(episodes - 1, 0.95) * returns.mean(0).std(ddof=1) / episodes**0.5,
    )
    return {"mean": mean, "mean_low": mean - margin, "mean_high": mean + margin}


def run_test(task: GymProblem, work: FinalTest, stopping: Callable[[], bool]) -> dict[str, Any]:
    seeds = range(FIRST_TEST_SEED, FIRST_TEST_SEED + _EPISODES_A_VALIDATION * task.eval_episodes)
    runs, defaults, timed_out = [], [], []
    episodes = Episodes(task.on_worker(work), len(seeds), torch.device("cpu"), work.cores)
    with closing(episodes):
        for policy in read_finalists(work, gym_shape(task.spec, work.config)):
            runs.append((episodes.returns(policy, seeds, stopping), episodes.successes))
            timed_out.append(episodes.timed_out)
        for other in map(work.of, work.compared[1:]):
            for policy in read_finalists(other, gym_shape(task.spec, other.config)):
                defaults.append(episodes.returns(policy, seeds, stopping))
    returns, successes = runs[work.chosen]
    margin = NormalDist().inv_cdf(0.95) * float(returns.std(ddof=1)) / len(seeds) ** 0.5
    test = {
        "score": (score := float(returns.mean())),
        "low": score - margin,
        "high": score + margin,
        "seeds": [float(each.mean()) for each, _ in runs],
        **over_seeds(np.array([each for each, _ in runs])),
        "episodes": len(seeds),
        "success_rate": fmean(successes) if successes else None,
        "cut_episodes": timed_out[work.chosen] if task.our_limit else 0,
    }
    if not defaults:
        return {"test": test}
    gaps = np.mean([each for each, _ in runs], axis=0) - np.mean(defaults, axis=0)
    compared = {
        "winner": test["seeds"],
        "defaults": [float(each.mean()) for each in defaults],
        "error": float(gaps.std(ddof=1)) / len(seeds) ** 0.5,
        "where": "on the same unseen episodes",
    }
    return {"test": test, "compared": compared}
