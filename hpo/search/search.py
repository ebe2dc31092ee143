"""Runs a study's search in memory, for the controller, outside workers and benchmarks alike."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from hpo.config.plan import Plan
from hpo.schemas.documents import Best, finite_metrics
from hpo.schemas.run import Ending, Trial, counted_epoch
from hpo.search import attribution
from hpo.search.coordinates import share_of
from hpo.search.diagnosis import unmeasured
from hpo.search.fronts import with_trial
from hpo.search.halving import Ladder
from hpo.search.history import History
from hpo.search.lookahead import Lookahead
from hpo.search.pruning import decide_pruning, inactivity, stays_inactive
from hpo.search.ranking import Standings, result_rank
from hpo.search.sampling import Sampler
from hpo.search.trust import reports_mislead
from hpo.storage.study import Leader, Study
from trials.common.contract import Params

_BROKEN_IF_UNLIKE = 5
_BROKEN_REGARDLESS = 8
_MISLEADING = "misleading reports"


class Search:
    """Samples, prunes and ends trials, and updates the study's tally. The caller stores them."""

    def __init__(self, study: Study, trials: Iterable[Trial] = ()) -> None:
        self.study = study
        self.history = History(trials, study.plan.sign)
        self.lookahead = Lookahead()
        self.follow(study.plan)

    def follow(self, plan: Plan) -> None:
        """Goes on under this plan, as when a trial has added to the space."""
        self.study.plan = plan
        self._suspects = attribution.Suspects(plan.space)
        self._sampler = Sampler(plan, self._suspects)
        self._standings = Standings(plan)
        self._ranked: tuple[Sequence[object], Ladder] | None = None
        self.lookahead.clear()

    @property
    def plan(self) -> Plan:
        return self.study.plan

    @property
    def exhausted(self) -> bool:
        return self.study.progress.counts.total >= self.plan.trials

    def sample_ahead(self, seconds: float, workers: int) -> None:
        """Has the next trials sampled, each of which should take at most `seconds`."""
        self.lookahead.serve(workers)
        self._sample(seconds, self.lookahead.wanted(self.plan.trials - self._next_number))

    def prepare(self, seconds: float = math.inf) -> Params:
        """Returns the next trial's parameters, and waits for them if it must."""
        self._sample(seconds, 0 if self.lookahead else 1)
        return self.lookahead.peek()

    def _sample(self, seconds: float, count: int) -> None:
        if count:
            suggest = partial(self._sampler.suggest, seconds=seconds)
            self.lookahead.add(count, suggest, self._next_number, self._shown_to_sampler())

    @property
    def _next_number(self) -> int:
        return self.study.progress.counts.total

    def _shown_to_sampler(self) -> list[Trial]:
        """Shows the trial that was started last as just begun, whether or not it has ended.

        So a suggestion is the same when it is made ahead of time, or after an interruption.
        """
        trials = self.history.repeatable(latest := self.study.progress.latest)
        return [
            Trial(t.number, t.params, t.seed) if t.number == latest else _unchanging(t)
            for t in trials
        ]

    def ask(self, seconds: float = math.inf) -> Trial:
        counts = self.study.progress.counts
        params, number = self.prepare(seconds), counts.total
        trial = Trial(number, params, self.plan.trial_seed(number), extension=self.study.extensions)
        self.study.progress.latest = number
        self.lookahead.take()
        counts.running += 1
        self.history.add(trial)
        return trial

    @property
    def sets_aside(self) -> bool:
        """Says whether a trial that falls behind waits at its checkpoint, and is not pruned."""
        plan, seen = self.plan, self.study.progress.resumes
        resumes = plan.task.resumes if seen is None else seen
        return bool(plan.spec.search.pruner == "auto" and resumes)

    def upcoming(self, epochs_left: float, busy: set[int]) -> Trial | Literal["new"] | None:
        """Says what a free worker should train: a trial that was set aside, a new one, or nothing.

        `epochs_left` is what the search can still afford. `busy` trials have yet to leave a worker.
        """
        if epochs_left <= 0:
            return None
        if not self.sets_aside:
            # A trainer that turned out not to resume can still train a waiting leader afresh.
            waiting = self._ladder().leader(busy) if self.study.progress.set_aside else None
            return waiting or (None if self.exhausted else "new")
        ladder = self._ladder()
        starting = sum(trial.state == "running" and not trial.epochs for trial in self.history)
        room = math.isinf(epochs_left) or ladder.closing_epochs(starting + 1) <= epochs_left
        if not self.exhausted and (room or not self.study.progress.tries):
            return ladder.leader(busy) or "new"
        return ladder.next_in_closing(busy)

    def bring_back(self, trial: Trial) -> None:
        trial.detail, self.study.progress.latest = None, trial.number
        self.lookahead.reorder()
        self.study.progress.set_aside -= 1

    def dropped(self, *, everyone: bool = False) -> list[tuple[Trial, Ending]]:
        """Returns the endings of the trials that need wait no longer, or of `everyone` waiting."""
        return self._ladder().dropped(everyone=everyone) if self.study.progress.set_aside else []

    def _ladder(self) -> Ladder:
        """Ranks the trials anew only if one has moved, since several steps in a row ask."""
        trials = [
            trial for trial in self.history.recent() if trial.usable and self.plan.comparable(trial)
        ]
        places = [(t.number, t.state, t.set_aside, t.last_epoch, t.revision) for t in trials]
        if not self._ranked or self._ranked[0] != places:
            self._ranked = places, Ladder(trials, self.plan, self._standings)
        return self._ranked[1]

    def prune(self, trial: Trial, since: int) -> Ending | None:
        """Decides whether to prune after the latest epoch, or else may set the trial aside.

        `since` is the trial's furthest epoch before that one.
        """
        plan = self.plan
        if plan.learns_epochs and not self.study.progress.counts.complete:
            return None  # Where the rungs lie is not yet known.
        if not plan.comparable(trial) or _MISLEADING in self.study.progress.warnings:
            return None
        if not self.sets_aside:
            peers = self.history.recent()
            return decide_pruning(trial, since, peers, plan, self._standings)
        if trial.last_epoch >= plan.training.epochs:
            return None
        if stays_inactive(trial, plan):
            return inactivity(trial, plan)
        if reason := self._ladder().reason_to_wait(trial, since):
            trial.detail = f"set aside: {reason}"
            self.study.progress.set_aside += 1
        return None

    def end(self, trial: Trial, ending: Ending) -> None:
        plan, progress = self.plan, self.study.progress
        counted = counted_epoch(trial.epochs, plan.spec.score, plan.sign)
        if ending.reason is None and counted and not counted.active:
            ending = inactivity(trial, plan)
        if ending.reason is None and trial.role in ("search", "finalist") and trial.usable:
            ending = unmeasured(trial.figures(plan.objectives), plan.objectives) or ending
        progress.set_aside -= trial.set_aside
        trial.end(ending)
        if trial.role != "search":
            return
        progress.counts.running -= 1
        setattr(progress.counts, trial.state, getattr(progress.counts, trial.state) + 1)
        if trial.usable and trial.score is not None:
            rank, leader = result_rank(trial, plan), progress.leader
            if leader is None or (rank, -trial.number) > (leader.rank, -leader.best.number):
                best = Best(
                    number=trial.number,
                    score=trial.score,
                    params=trial.params,
                    metrics=finite_metrics(trial.metrics),
                    feasible=not trial.violation,
                )
                progress.leader = Leader(best=best, rank=rank, epoch=counted)
        if plan.objectives.several and trial.state == "complete" and not trial.violation:
            progress.front = with_trial(
                progress.front, trial.number, trial.figures(plan.objectives), plan.objectives
            )
        if trial.told and plan.spec.search.pruner != "none":
            progress.warnings.pop(_MISLEADING, None)
            if reports_mislead(self.history.recent(), plan):
                progress.warnings[_MISLEADING] = (
                    "The reports of its trials rank them the other way round from their final "
                    "scores, as a loss would beside an accuracy. So the reports prune nothing. To "
                    "save that compute, report the figure that is returned."
                )
        if progress.counts.failed:
            found = self._suspects.among(map(_as_judged, self.history))
            progress.failures = [each for each in found if each.p_value < attribution.SIGNIFICANT]

    def broken(self) -> list[Trial]:
        """Returns the study's first trials if so many failed that the trainer must be at fault.

        Otherwise it returns an empty list.
        """
        progress = self.study.progress
        if progress.leader is not None:
            return []
        recent = [trial for trial in self.history if trial.number >= progress.retried_from]
        if any(trial.usable and trial.last_epoch > 2 for trial in recent):
            return []
        dead = [trial for trial in recent if trial.state == "failed" or trial.reason == "lost"]
        # An infinitely bad score may only mark a configuration as invalid.
        worst = -self.plan.sign * math.inf
        dead = [trial for trial in dead if not (trial.epochs and trial.epochs[-1].score == worst)]
        enough = _BROKEN_IF_UNLIKE if self._unlike(dead) else _BROKEN_REGARDLESS
        return dead if len(dead) >= enough else []

    def abandon(self) -> list[Trial]:
        """Ends the trials that are still running when the study fails."""
        running = [trial for trial in self.history if trial.state == "running"]
        for trial in running:
            self.end(trial, Ending("cancelled", "the study failed"))
        return running

    @staticmethod
    def broken_sentence(dead: list[Trial]) -> str:
        last = dead[-1]
        return (
            f"The trainer seems broken: the first {len(dead)} trials all failed, whatever their "
            f"configuration. Trial {last.number} ended {last.reason}: {last.detail}."
        )

    def _unlike(self, trials: list[Trial]) -> bool:
        """Says whether the trials vary: no choice, and no half of a range, is common to all."""
        for dimension in self.plan.space.searched():
            if all(dimension.name in trial.params for trial in trials):
                values = [trial.params[dimension.name] for trial in trials]
                if not dimension.choices:
                    values = [share_of(dimension, value) > 0.5 for value in values]
                if len(set(values)) < 2:
                    return False
        return True


def _as_judged(trial: Trial) -> Trial:
    """Shows a trial that is set aside as pruned, which is all that is known of it for now."""
    if not trial.set_aside:
        return trial
    return replace(trial, state="pruned", reason="outperformed", epochs=list(trial.epochs))


def _unchanging(trial: Trial) -> Trial:
    """Copies a trial that has not ended, since a sampler may read it on another thread."""
    if trial.state == "running" and not trial.set_aside:
        return replace(trial, epochs=list(trial.epochs))
    return _as_judged(trial)
