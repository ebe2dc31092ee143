"""Plans the refits of a walk-forward test, in which the winner is trained afresh."""

from collections.abc import Iterator

from hpo.domain.plan import Plan
from hpo.domain.trial import Trial


def plan_refits(winner: Trial, plan: Plan, *, first: int, extension: int) -> list[Trial]:
    """Makes every refit on each seed, numbered from `first`.

    They go seed by seed, so that a study short of time has still trained for every window.
    """
    seeds = range(plan.spec.finalists.seeds)
    wanted = [(index, seed) for seed in seeds for index in range(plan.task.refits)]
    return list(_trials(winner, wanted, plan, first, extension))


def plan_again(
    winner: Trial, missing: list[int], plan: Plan, *, first: int, extension: int
) -> list[Trial]:
    """Makes one more attempt, on a new seed, at each refit that has none to show."""
    return list(_trials(winner, [(index, 0) for index in missing], plan, first, extension))


def _trials(
    winner: Trial, wanted: list[tuple[int, int]], plan: Plan, first: int, extension: int
) -> Iterator[Trial]:
    for number, refit in enumerate(wanted, start=first):
        seed = plan.refit_seed(number)
        yield Trial(number, winner.params, seed, "refit", extension, winner.number, refit=refit)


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
