"""Shares a time budget among trials, and keeps some back for the finalists and the refits."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from hpo.analysis.ranking import best_distinct
from hpo.config.plan import Plan
from hpo.schemas.run import Run, Stop
from hpo.selection.race import LEAST_CANDIDATES
from hpo.selection.room import Room, batch_seconds
from hpo.storage.study import Study

_MOST_FOR_REFITS = 0.6
_RACE_SHARE = 0.3
_USUAL_SEEDS = 3
_MARGIN = 1.15
_LEAST_TRIALS_A_WORKER = 6


@dataclass(frozen=True)
class Pace:
    """Holds a study's deadlines, in seconds of its running time.

    They are infinite without a time budget.
    """

    search_ends: float = math.inf
    finalists_end: float = math.inf
    refits_end: float = math.inf
    trial_share: float = math.inf
    """The most seconds that one trial may take without crowding out the others."""

    def overrun(self, run: Run, seconds: float, plan: Plan) -> Stop | None:
        """Decides whether a run is too slow. Its `seconds` include the epoch in progress."""
        limit, share, epochs = plan.spec.budget.trial_time, self.trial_share, plan.training.epochs
        where = f"{run.last_epoch} of {epochs} epochs"
        if limit is not None and seconds > limit:
            return Stop("too_slow", f"it finished {where} in budget.trial_time, {limit:g} s")
        if run.role != "search" or plan.spec.search.pruner == "none":
            return None
        # A trainer's first epoch includes its start-up, so it says little about the rest.
        foreseen = run.full_seconds(epochs) * (run.last_epoch >= (1 if plan.problem else 2))
        if max(foreseen, seconds) <= 1.5 * share and (seconds <= share or run.epochs):
            return None
        return Stop(
            "too_slow",
            f"it finished {where} in {seconds:.1f} s, and budget.time leaves about {share:.1f} s "
            "for a whole trial",
        )


def is_timed(run: Run) -> bool:
    """Says whether its seconds show how fast its configuration is."""
    finished = run.reason == "too_slow" or (bool(run.epochs) and run.state != "failed")
    return run.state != "running" and run.seconds > 0 and finished


def _defaults_seconds(history: Iterable[Run], plan: Plan) -> float:
    """Estimates a rerun of the defaults, or returns 0 while that is unknown."""
    known = (run for run in history if run.number == plan.defaults_trial and run.usable)
    return sum(map(plan.rerun_seconds, known))


def _pace(history: Iterable[Run], plan: Plan, workers: int, *, ignores_seed: bool) -> Pace:
    time = plan.spec.budget.time
    if time is None:
        return Pace()
    if plan.driven_by == "workers" and not plan.outside_finalists:
        return Pace(time, time, time)  # A program that asks and tells may take as long as it likes.
    test = plan.problem.test_seconds() if plan.problem and plan.finalist_runs else 0
    policies = 2 * plan.spec.finalists.seeds / _USUAL_SEEDS
    refits_end = time - min(max(1, policies) * test, time / 5)
    reruns = plan.finalist_runs + plan.defaults_runs
    if plan.races and reruns:  # The leader gets its seeds, and each rival at least one.
        reruns = plan.spec.finalists.seeds + plan.spec.finalists.count - 1 + plan.defaults_runs
    if ignores_seed:  # Each finalist's one rerun need only confirm that.
        reruns = LEAST_CANDIDATES + plan.has_defaults
    waves, refit_waves = (math.ceil(n / max(1, workers)) for n in (reruns, plan.refit_runs))
    longest = plan.spec.budget.trial_time or math.inf
    best, epochs = (
        best_distinct(history, plan.scoring, plan.spec.finalists.count),
        plan.training.epochs,
    )
    leaders = [min(plan.rerun_seconds(each), longest * len(plan.members)) for each in best]
    wave = _MARGIN * statistics.fmean(leaders) if leaders else time
    finalists_end = refits_end - min(refit_waves * wave, _MOST_FOR_REFITS * time)
    races = plan.races and reruns and wave and not ignores_seed
    racing = round(_RACE_SHARE * finalists_end * _MARGIN / wave) if races else 0
    least = waves * wave
    if plan.further_runs and not ignores_seed:
        defaults = _MARGIN * min(_defaults_seconds(history, plan), longest) or wave
        raced = [defaults] * (plan.defaults_runs - plan.further_runs)
        raced += [wave] * (reruns - plan.defaults_runs)
        further = [wave, defaults] * (plan.further_runs // 2)  # These wait for the race's end.
        least = batch_seconds(raced, workers) + batch_seconds(further, workers)
    reserve = max(least, (racing + _MARGIN - 1) * wave / _MARGIN * bool(racing))
    reserve = min(reserve, (time - refits_end + finalists_end) / 2)
    share = time / max(_LEAST_TRIALS_A_WORKER, 3 * waves + 1.5 * refit_waves)
    share = max(share, time / 2 / math.ceil(plan.trials / max(1, workers)))
    known = [
        run.full_seconds(epochs) for run in history if run.ended and is_timed(run) and run.epochs
    ]
    # Where even a modest trial needs more than its share, stopping them all would gain nothing.
    share = max(share, 2 * sorted(known)[len(known) // 4]) if known else time / 2
    return Pace(finalists_end - reserve, finalists_end, refits_end, share)


class Budget:
    """Counts the time that a study has spent, and says what it still has room for."""

    def __init__(
        self,
        study: Study,
        history: Iterable[Run],
        workers: Callable[[], int],
        now: Callable[[], float],
    ) -> None:
        self._study, self._history, self._workers, self._now = study, history, workers, now
        self._counted_at = now()
        self.set_pace()

    def set_pace(self) -> None:
        """Sets the deadlines anew, from what the trials so far have cost."""
        plan, ignores_seed = self._study.plan, self._study.progress.ignores_seed
        self._pace = _pace(self._history, plan, self._workers(), ignores_seed=ignores_seed)

    def count(self, *, training: bool) -> None:
        """Charges the study for the time since the last call, if it was training."""
        before, self._counted_at = self._counted_at, self._now()
        self._study.seconds += (self._counted_at - before) * training

    @property
    def pace(self) -> Pace:
        """Returns the deadlines, keeping no time back for finalists until a trial has a score."""
        pace, scored = self._pace, self._study.progress.tries
        return pace if scored else replace(pace, search_ends=pace.finalists_end)

    @property
    def search_seconds(self) -> float:
        return self.pace.search_ends - self._study.seconds

    @property
    def search_epochs(self) -> float:
        """Estimates how many epochs the workers can train in the time that the search has left."""
        if math.isinf(self.search_seconds):
            return math.inf
        measured = [run for run in self._history if run.usable and run.reason != "too_slow"]
        spent, epochs = sum(r.total_seconds for r in measured), sum(r.last_epoch for r in measured)
        workers = max(1, self._workers())
        return self.search_seconds * workers * epochs / spent if spent and epochs else math.inf

    @property
    def room(self) -> Room:
        """A suite's environments train side by side, so one rerun has several workers' time."""
        workers, members = max(1, self._workers()), self._study.progress.member_seconds or [1]
        shared = min(workers, int(sum(members) / max(members)))
        return Room(shared * (self._pace.finalists_end - self._study.seconds), workers // shared)
