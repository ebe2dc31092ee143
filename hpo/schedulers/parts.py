"""Decides how far a trial of several runs goes, and in which order a suite is trained.

It is successive halving over runs: a trial is judged after 1, 2, 4, 8… of them.
"""

import statistics
from collections.abc import Iterable, Sequence

from hpo.analysis.ranking import Rank, kept_share
from hpo.schemas.run import Run, Stop, joined
from trials.common.errors import figure

ORDERED_AFTER = 3
"""So many complete trials settle a suite's order. It is the fewest that show a spread."""
# The share that goes on, and the trials that must have come first. A suite keeps ASHA's third.
# Further seeds are for trials that have passed the rungs already, and differ less.
_IN_A_SUITE, _OVER_SEEDS = (1 / 3, 2), (1 / 2, 4)
_TIE = 0.02
"""Normalised scores this close are a tie, as when several trials have solved an environment."""


def judged(run: Run, trials: Iterable[Run], sign: int, *, suite: bool) -> Stop | None:
    """Compares a trial with the others that have made the same runs as it has so far."""
    made, scores, finals = {(p.env, p.repeat) for p in run.scored_parts}, {}, dict[int, Rank]()
    for trial in (each for each in trials if each.usable):
        same = [p for p in trial.scored_parts if (p.env, p.repeat) in made]
        if len(same) == len(made):
            scores[trial.number] = trial.admissible, sign * joined(same)
        if trial.state == "complete":
            finals[trial.number] = trial.admissible, sign * (trial.score or 0)
    usual, least_peers = _IN_A_SUITE if suite else _OVER_SEEDS
    own, kept = scores[run.number], kept_share(usual, scores, [finals])
    ahead = sum(score > (own[0], own[1] + _TIE * suite) for score in scores.values())
    if len(scores) <= least_peers or ahead < kept * len(scores):
        return None
    return Stop(
        "outperformed",
        f"after {len(made)} of its {len(run.parts)} runs it stood at {figure(sign * own[1])}, "
        f"behind {ahead} of the {len(scores) - 1} other trials that got this far; about the best "
        f"{kept:.0%} go on",
    )


def telling_order(complete: Sequence[Run], costs: Sequence[float]) -> list[int]:
    """Orders a suite by how widely trials differ in each environment, for its cost."""

    def worth(env: int) -> tuple[float, float]:
        own = [joined(part for part in each.parts if part.env == env) for each in complete]
        return statistics.pstdev(own) / costs[env], -costs[env]

    return sorted(range(len(costs)), key=worth, reverse=True)


def mean_seconds(complete: Sequence[Run], environments: int) -> list[float]:
    parts = [part for each in complete for part in each.parts]
    return [
        max(1e-6, statistics.fmean(each.seconds for each in parts if each.env == env))
        for env in range(environments)
    ]
