"""Chooses the finalists, which are trained again on fresh seeds, and the winner among them."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from hpo.domain.documents import FinalistResult
from hpo.domain.plan import Plan
from hpo.domain.trial import Trial
from hpo.search.ranking import result_rank, sampler_rank


def choose_finalists(trials: Iterable[Trial], plan: Plan) -> list[Trial]:
    """Returns the trials with the best distinct configurations, best first."""
    chosen: list[Trial] = []
    usable = [trial for trial in trials if trial.usable]
    # The search's best is always among them: it is the one that the result is compared with.
    best = sorted(usable, key=lambda each: result_rank(each, plan), reverse=True)[:1]
    for trial in (*best, *sorted(usable, key=lambda each: sampler_rank(each, plan), reverse=True)):
        if len(chosen) == plan.spec.finalists.count:
            break
        if all(trial.params != other.params for other in chosen):
            chosen.append(trial)
    return chosen


def plan_reruns(finalists: list[Trial], plan: Plan, *, first: int, extension: int) -> list[Trial]:
    """Makes the finalists' reruns, numbered from `first`.

    They go seed by seed, so that a study short of time has still rerun each finalist equally.
    `extension` is the number of times that the study has been extended.
    """
    sources = finalists * plan.spec.finalists.seeds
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

    @property
    def scores(self) -> list[float]:
        return _scores(self.runs)


def _scores(runs: list[Trial]) -> list[float]:
    return [run.score for run in runs if run.score is not None]


def choose_winner(finalists: list[Trial], reruns: list[Trial], plan: Plan) -> Winner:
    """Picks the finalist with the best mean on fresh seeds.

    The search's own score is the lucky one, and is left out. A configuration that failed or was
    inactive on a seed ranks below those that never were.
    """
    # A rerun that was cut short would drag its mean down, so it counts only as a last resort.
    whole = [run for run in reruns if run.usable and not run.interrupted]
    counted = whole or [run for run in reruns if run.usable]

    def runs_of(source: Trial, runs: list[Trial]) -> list[Trial]:
        return [run for run in runs if run.source == source.number]

    def mean(source: Trial) -> float | None:
        scores = _scores(runs_of(source, counted))
        return statistics.fmean(scores) if scores else None

    def faults(source: Trial) -> dict[str, int]:
        runs = runs_of(source, reruns)
        return {
            "failed": sum(run.state == "failed" for run in runs),
            "inactive": sum(not run.active for run in runs),
        }

    def merit(source: Trial) -> tuple[bool, int, int, float]:
        score, (failed, inactive) = mean(source), faults(source).values()
        return score is not None, -failed, -inactive, plan.sign * (score or 0)

    source = max(finalists, key=merit) if counted else finalists[0]
    runs = runs_of(source, counted) or [source]
    table = [
        FinalistResult(
            trial=each.number,
            search_score=each.score or 0,
            score=mean(each),
            seeds=[run.score if run in counted else None for run in runs_of(each, reruns)],
            **faults(each),
        )
        for each in finalists
    ]
    return Winner(source, runs, max(runs, key=lambda run: result_rank(run, plan)), table)
