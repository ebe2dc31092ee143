"""Plans the refits of a walk-forward test, in which the winner is trained afresh."""

from hpo.config.plan import Plan
from hpo.schemas.run import Trial


def plan_refits(
    winner: Trial, plan: Plan, refits: list[int], *, seeds: int, first: int, extension: int
) -> list[Trial]:
    """Makes these `refits` on as many new `seeds`, numbered from `first`.

    They go seed by seed, so that a study short of time has still trained for every window.
    """
    wanted = [(index, seed) for seed in range(seeds) for index in refits]
    return [
        Trial(n, winner.params, plan.refit_seed(n), "refit", extension, winner.number, refit=refit)
        for n, refit in enumerate(wanted, start=first)
    ]


def whole_refits(trials: list[Trial], count: int) -> list[list[Trial]]:
    """Returns the runs that count for each of `count` refits.

    Each has as many as the one with the fewest, so that one procedure made every window's policy.
    Where some refit has none, they are returned as they are.
    """
    runs: list[list[Trial]] = [[] for _ in range(count)]
    for trial in trials:
        if trial.refit and trial.state == "complete":
            runs[trial.refit[0]].append(trial)
    fewest = min(map(len, runs), default=0)
    return [each[: fewest or None] for each in runs]
