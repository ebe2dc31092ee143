"""Runs a study's search in memory, for the controller, outside workers and benchmarks alike."""

import math
from collections.abc import Iterable

from hpo.domain.documents import Best
from hpo.domain.plan import Plan
from hpo.domain.study import Leader, Study
from hpo.domain.trial import Ending, Trial, counted_epoch
from hpo.search import attribution
from hpo.search.coordinates import share_of
from hpo.search.history import History
from hpo.search.pruning import decide_pruning, inactivity
from hpo.search.ranking import result_rank
from hpo.search.sampling import Sampler
from trials.contract import Params

_BROKEN_IF_UNLIKE = 5
_BROKEN_REGARDLESS = 8


class Search:
    """Samples, prunes and ends trials, and updates the study's tally. The caller stores them."""

    def __init__(self, study: Study, trials: Iterable[Trial] = ()) -> None:
        self.study = study
        self.history = History(trials, study.plan.sign)
        self._suspects = attribution.Suspects(study.plan.space)
        self._sampler = Sampler(study.plan, self._suspects)
        self._prepared: Params | None = None

    @property
    def plan(self) -> Plan:
        return self.study.plan

    @property
    def exhausted(self) -> bool:
        return self.study.tally.counts.total >= self.plan.trials

    def prepare(self, seconds: float = math.inf) -> Params:
        """Samples the next trial's parameters, which can be done while the workers are busy.

        `seconds` is the most that the trial should take.
        """
        if self._prepared is None:
            number = self.study.tally.counts.total
            self._prepared = self._sampler.suggest(number, list(self.history), seconds)
        return self._prepared

    def ask(self, seconds: float = math.inf) -> Trial:
        counts = self.study.tally.counts
        params, number = self.prepare(seconds), counts.total
        trial = Trial(number, params, self.plan.trial_seed(number), extension=self.study.extensions)
        self._prepared = None
        counts.running += 1
        self.history.add(trial)
        return trial

    def prune(self, trial: Trial, since: int) -> Ending | None:
        """Decides whether to prune after the latest epoch. `since` is the furthest before it."""
        return decide_pruning(trial, since, self.history, self.plan)

    def end(self, trial: Trial, ending: Ending) -> None:
        plan, tally = self.plan, self.study.tally
        counted = counted_epoch(trial.epochs, plan.spec.score, plan.sign)
        if ending.reason is None and counted and not counted.active:
            ending = inactivity(trial, plan)
        trial.end(ending)
        if trial.role != "search":
            return
        tally.counts.running -= 1
        setattr(tally.counts, trial.state, getattr(tally.counts, trial.state) + 1)
        if trial.usable and trial.score is not None:
            rank, leader = result_rank(trial, plan), tally.leader
            if leader is None or (rank, -trial.number) > (leader.rank, -leader.best.number):
                best = Best(number=trial.number, score=trial.score, params=trial.params)
                tally.leader = Leader(best=best, rank=rank, epoch=counted)
        if tally.counts.failed:
            found = self._suspects.among(self.history)
            tally.failures = [each for each in found if each.p_value < attribution.SIGNIFICANT]

    def broken(self) -> list[Trial]:
        """Returns the study's first trials if so many failed that the trainer must be at fault.

        Otherwise it returns an empty list.
        """
        tally = self.study.tally
        if tally.leader is not None:
            return []
        recent = [trial for trial in self.history if trial.number >= tally.retried_from]
        if any(trial.usable and trial.last_epoch > 2 for trial in recent):
            return []
        dead = [trial for trial in recent if trial.state == "failed" or trial.reason == "lost"]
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
