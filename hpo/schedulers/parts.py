"""Decides how far a trial of several runs goes, and in which order a suite is trained.

It is successive halving over runs: a trial is judged after 1, 2, 4, 8… of them.
"""

import statistics
from collections.abc import Iterable, Sequence

from hpo.analysis.ranking import Rank, kept_share
from hpo.schemas.run import Run, Stop, joined

LEAST_PEERS = 4
_USUAL_KEPT = 0.5


def judged(run: Run, trials: Iterable[Run], sign: int) -> Stop | None:
    """Compares a trial with the others that have made the same runs as it has so far."""
    made, scores, finals = {(p.env, p.repeat) for p in run.scored_parts}, {}, dict[int, Rank]()
    for trial in (each for each in trials if each.usable):
        same = [p for p in trial.scored_parts if (p.env, p.repeat) in made]
        if len(same) == len(made):
            scores[trial.number] = trial.admissible, sign * joined(same)
        if trial.state == "complete":
            finals[trial.number] = trial.admissible, sign * (trial.score or 0)
    own, kept = scores[run.number], kept_share(_USUAL_KEPT, scores, [finals])
    ahead = sum(score > own for score in scores.values())
    if len(scores) <= LEAST_PEERS or ahead < kept * len(scores):
        return None
    return Stop(
        "outperformed",
        f"after {len(made)} of its {len(run.parts)} runs it stood at {sign * own[1]:.4g}, behind "
        f"{ahead} of the {len(scores) - 1} other trials that got this far; about the best "
        f"{kept:.0%} go on",
    )


def telling_order(complete: Sequence[Run], costs: Sequence[float]) -> list[int]:
    """Orders a suite by each environment's share of the spread between trials, for its cost."""
    totals = [each.score or 0 for each in complete]

    def worth(env: int) -> tuple[float, float]:
        own = [joined(part for part in each.parts if part.env == env) for each in complete]
        return statistics.covariance(own, totals) / costs[env], -costs[env]

    return sorted(range(len(costs)), key=worth, reverse=True)
