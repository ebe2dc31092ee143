"""Chooses the finalists, which are trained again on fresh seeds, and the winner among them."""

from collections.abc import Iterable
from dataclasses import dataclass

from hpo.config.plan import Plan
from hpo.schemas.documents import FinalistResult
from hpo.schemas.run import Trial
from hpo.search.race import Race, repeats_itself
from hpo.search.ranking import result_rank, sampler_rank
from trials.common.objectives import mean as average


def choose_finalists(trials: Iterable[Trial], plan: Plan, count: int | None = None) -> list[Trial]:
    """Returns the trials with the best distinct configurations, best first."""
    chosen: list[Trial] = []
    usable = [trial for trial in trials if trial.usable]
    # The search's best is always among them: it is the one that the result is compared with.
    best = sorted(usable, key=lambda each: result_rank(each, plan), reverse=True)[:1]
    for trial in (*best, *sorted(usable, key=lambda each: sampler_rank(each, plan), reverse=True)):
        if len(chosen) == (count or plan.spec.finalists.count):
            break
        if all(trial.params != other.params for other in chosen):
            chosen.append(trial)
    return chosen


def plan_reruns(sources: list[Trial], plan: Plan, *, first: int, extension: int) -> list[Trial]:
    """Makes a rerun of each of the `sources` on a fresh seed, numbered from `first`.

    `extension` is the number of times that the study has been extended.
    """
    return [
        Trial(
            number, source.params, plan.finalist_seed(number), "finalist", extension, source.number
        )
        for number, source in enumerate(sources, start=first)
    ]


@dataclass(frozen=True)
class Winner:
    source: Trial
    runs: list[Trial]
    """These are the winner's reruns that count, or its search trial if no finalist has any."""
    policy: Trial
    table: list[FinalistResult]
    seed_noise: float | None = None

    @property
    def scores(self) -> list[float]:
        return _scores(self.runs)


def _scores(runs: list[Trial]) -> list[float]:
    return [run.score for run in runs if run.score is not None]


def choose_winner(finalists: list[Trial], reruns: list[Trial], plan: Plan) -> Winner:
    """Picks the finalist with the best mean on fresh seeds.

    The search's own score is the lucky one, and is left out. A configuration that failed, was
    inactive or broke a constraint on a seed ranks below those that never did. In a race, where
    seeds are shared out unequally, a mean of few seeds counts for less. The defaults win a tie.
    """
    # A rerun that was cut short would drag its mean down, so it counts only as a last resort.
    whole = [run for run in reruns if run.usable and not run.interrupted]
    counted = whole or [run for run in reruns if run.usable]
    race = Race(finalists, reruns, plan)

    def runs_of(source: Trial, runs: list[Trial]) -> list[Trial]:
        return [run for run in runs if run.source == source.number]

    def mean(source: Trial) -> float | None:
        scores = _scores(runs_of(source, counted))
        return average(scores) if scores else None

    def faults(source: Trial) -> dict[str, int]:
        runs = runs_of(source, reruns)
        return {
            "failed": sum(run.state == "failed" for run in runs),
            "inactive": sum(not run.active for run in runs),
            "infeasible": sum(run.violation > 0 for run in runs_of(source, counted)),
        }

    def merit(source: Trial) -> tuple[float, ...]:
        score = mean(source)
        raced = plan.races and bool(whole)
        seeds = max(1, len(runs_of(source, reruns))) if raced else 1
        expected = race.expected(source) if raced else plan.sign * (score or 0)
        shares = [-count / seeds for count in faults(source).values()]
        return score is not None, *shares, expected, plan.is_defaults(source)

    source = max(finalists, key=merit) if counted else finalists[0]
    runs = runs_of(source, counted) or [source]
    table = [
        FinalistResult(
            trial=each.number,
            search_score=each.score or 0,
            score=mean(each),
            seeds=[run.score if run in counted else None for run in runs_of(each, reruns)],
            defaults=plan.is_defaults(each),
            **faults(each),
        )
        for each in finalists
    ]
    policy = max(runs, key=lambda run: result_rank(run, plan))
    measured = not repeats_itself(finalists, reruns, plan)
    return Winner(source, runs, policy, table, race.noise if measured else None)
