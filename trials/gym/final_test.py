"""Scores the winner's seeds, and the defaults', on episodes that the search never saw."""

import math
from collections.abc import Callable
from contextlib import closing
from statistics import NormalDist, fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trials.common.objectives import joined_score
from trials.gym.environments import gym_shape
from trials.gym.problem import GymProblem
from trials.gym.session import Episodes
from trials.gym.suite import Suite
from trials.maths.aggregates import student_margin
from trials.rl.agents.registry import AGENTS
from trials.rl.export.weights import read_finalists
from trials.rl.work import FinalTest, Seeds

FIRST_TEST_SEED = 2**30
"""The test's seeds start here. Evaluation counts from 0, and training draws from far above."""
_EPISODES_A_VALIDATION = 5
_Z = NormalDist().inv_cdf(0.95)


def over_seeds(returns: NDArray[np.float64]) -> dict[str, float | None]:
    """Gives the mean of returns, shaped [seeds, episodes], with a 90% interval.

    The seeds played the same episodes, so the luck of those adds to Student's interval over seeds.
    """
    mean = float(returns.mean())
    if len(returns) < 2:
        return {"mean": mean, "mean_low": None, "mean_high": None}
    margin = math.hypot(student_margin(returns.mean(1)), student_margin(returns.mean(0)))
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
    margin = _Z * float(returns.std(ddof=1)) / len(seeds) ** 0.5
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


def run_suite_test(suite: Suite, work: FinalTest, stopping: Callable[[], bool]) -> dict[str, Any]:
    """Tests each environment, and joins their normalised scores seed by seed."""
    members = list(suite.members.values())
    found = [run_test(each, _share(suite, work, at), stopping) for at, each in enumerate(members)]

    def table(part: str, key: str) -> NDArray[np.float64]:
        """Is shaped [seeds, environments]."""
        pairs = zip(members, found, strict=True)
        return np.column_stack([m.normalised(np.array(each[part][key])) for m, each in pairs])

    def joined_error(errors: list[float]) -> float:
        pairs = zip(members, errors, strict=True)
        return math.hypot(*(m.normalised(e) - m.normalised(0) for m, e in pairs)) / len(members)

    tests, scores = [each["test"] for each in found], table("test", "seeds")
    seeds = [joined_score(row) for row in scores]
    margin = joined_error([each["high"] - each["score"] for each in tests])  # That of the episodes.
    test = {
        "score": (score := seeds[work.chosen]),
        "low": score - margin,
        "high": score + margin,
        "seeds": seeds,
        "mean": (mean := fmean(seeds)),
        "episodes": sum(each["episodes"] for each in tests),
        "success_rate": None,
        "cut_episodes": sum(each["cut_episodes"] for each in tests),
        "environments": [
            each | {"env": name, "references": member.references}
            for (name, member), each in zip(suite.members.items(), tests, strict=True)
        ],
    }
    if len(seeds) > 1:
        margin = math.hypot(margin, student_margin(seeds))
        test |= {"mean_low": mean - margin, "mean_high": mean + margin}
    if not work.compared:
        return {"test": test}
    defaults = table("compared", "defaults")
    compared = found[0]["compared"] | {
        "winner": seeds,
        "defaults": [joined_score(row) for row in defaults],
        "error": joined_error([each["compared"]["error"] for each in found]),
        "by_environment": {"scores": scores.tolist(), "baseline": defaults.tolist()},
    }
    return {"test": test, "compared": compared}


def _share(suite: Suite, work: FinalTest, at: int) -> FinalTest:
    """Cuts out one environment's test. The checkpoints come seed by seed, with one for each."""
    member, space = list(suite.members.values())[at], suite.space(AGENTS[work.agent], rare=True)

    def own(side: FinalTest | Seeds) -> dict[str, Any]:
        checkpoints = side.checkpoints[at :: len(suite.members)]
        return {"params": member.applicable(side.params, space), "checkpoints": checkpoints}

    inputs = {k.partition(".")[2]: v for k, v in work.inputs.items() if k.startswith(f"{at}.")}
    compared = tuple(Seeds(**own(side)) for side in work.compared)
    return work.model_copy(update=own(work) | {"inputs": inputs, "compared": compared})
