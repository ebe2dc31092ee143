"""Decides which trials wait at a rung, and which go on from their checkpoints.

It is successive halving that never waits for a rung to fill. Every decision follows from the stored
trials, so a restart changes none.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from hpo.config.plan import Plan
from hpo.schemas.run import Ending, Trial
from hpo.search.ranking import Standing, Standings, where_it_stood
from hpo.search.trust import kept_share

_RUNG_SHARES = (0.1, 0.3, 0.6)
_KEPT = 0.55
# While more trials are coming, only a clear leader is worth its next epochs.
_CHOOSINESS = 1.5
_BENCH = (16, 8, 4)
"""So many trials may wait at each rung, which bounds the checkpoints on the disk."""
_LEAST_FINISHERS, _LEAST_FINISHERS_IN_TIME = 3, 2


def rung_epochs(epochs: int, first: int) -> list[int]:
    """Returns the epochs after which trials are compared, from the epoch `first` on."""
    found: list[int] = []
    for share in _RUNG_SHARES:
        earliest = found[-1] + math.ceil(epochs / 5) if found else first
        found.append(max(earliest, round(share * epochs)))
    return [epoch for epoch in found if epoch < epochs]


@dataclass(frozen=True)
class _Rung:
    epoch: int
    next_epoch: int
    standings: dict[int, Standing]
    """It maps the number of each healthy trial that got this far to how it stood."""
    waiting: list[Trial]
    """The best comes first."""
    kept: float
    least: int
    """So many go on in the end, however few arrive."""

    @cached_property
    def _ordered(self) -> list[Standing]:
        return sorted(self.standings.values())

    def ahead_of(self, trial: Trial) -> int:
        return len(self._ordered) - bisect_right(self._ordered, self.standings[trial.number])

    def leads(self, trial: Trial) -> bool:
        """Says whether a trial should go on while more are still to come. Ties go on together."""
        return self.ahead_of(trial) < max(1, int(self.kept**_CHOOSINESS * len(self.standings)))

    def quota(self, arrivals: float) -> int:
        """Returns how many of so many trials go on in the end."""
        return round(min(arrivals, max(self.least, self.kept * arrivals)))

    def evidence(self, trial: Trial, plan: Plan) -> str:
        stood = where_it_stood(self.standings[trial.number], plan)
        return (
            f"at epoch {trial.last_epoch} it {stood}, "
            f"behind {self.ahead_of(trial)} of the {len(self.standings) - 1} other trials that got "
            f"this far; about the best {self.kept:.0%} go on"
        )


class Ladder:
    """Describes the rungs as they stand. Make a new one once a trial has changed."""

    def __init__(self, trials: Iterable[Trial], plan: Plan, standings: Standings) -> None:
        self._standings = standings
        self._plan, self._trials = plan, [trial for trial in trials if trial.usable]
        self._training = [t for t in self._trials if t.state == "running" and not t.set_aside]
        # A dead gradient shows from epoch 2 on, and must not pass for a poor score.
        diagnosed = any(trial.epochs[0].grad_norm is not None for trial in self._trials)
        self._epochs = rung_epochs(plan.training.epochs, 1 + diagnosed)

    @cached_property
    def _rungs(self) -> list[_Rung]:
        ends = [*self._epochs, self._plan.training.epochs]
        stood = [self._standings.at(epoch, self._trials) for epoch in ends]
        spec = self._plan.spec
        least = _LEAST_FINISHERS_IN_TIME if spec.budget.time else _LEAST_FINISHERS
        least = max(least, 0 if self._plan.counts_finalists else spec.finalists.count)
        rungs, aside = [], [trial for trial in self._trials if trial.set_aside]
        for at, epoch in enumerate(self._epochs):
            waiting = [trial for trial in aside if self._level(trial) == at]
            waiting.sort(key=lambda trial: stood[at][trial.number], reverse=True)
            kept = kept_share(_KEPT, stood[at], stood[at + 1 :])
            rungs.append(_Rung(epoch, ends[at + 1], stood[at], waiting, kept, least))
        return rungs

    def _level(self, trial: Trial) -> int:
        return bisect_right(self._epochs, trial.last_epoch) - 1

    def reason_to_wait(self, trial: Trial, since: int) -> str | None:
        """Says why a trial should be set aside after its latest epoch, or returns None.

        `since` is its furthest epoch before that, as a trainer may skip past a rung.
        """
        level = self._level(trial)
        if level < 0 or since >= self._epochs[level] or trial.number == 0:
            return None
        rung = self._rungs[level]
        return None if rung.leads(trial) else rung.evidence(trial, self._plan)

    def leader(self, busy: set[int]) -> Trial | None:
        """Returns a waiting trial that now leads its rung, the furthest first."""
        for rung in reversed(self._rungs):
            for trial in rung.waiting:
                if trial.number not in busy and rung.leads(trial):
                    return trial
        return None

    def next_in_closing(self, busy: set[int]) -> Trial | None:
        """Returns the next trial to fill a rung's quota, from the lowest rung up."""
        for rung in self._rungs:
            quota = rung.quota(len(rung.standings))
            for trial in rung.waiting if self._gone_on(rung) < quota else ():
                if trial.number not in busy and rung.ahead_of(trial) < quota:
                    return trial
        return None

    def closing_epochs(self, starting: int) -> float:
        """Estimates the epochs that would fill every quota, with so many trials `starting`."""
        total, arriving = starting * [*self._epochs, self._plan.training.epochs][0], float(starting)
        for rung in self._rungs:
            due = rung.quota(len(rung.standings) + arriving) - self._gone_on(rung)
            arriving = max(0, min(due, len(rung.waiting) + arriving))
            arriving += (training := self._training_after(rung))
            total += round((arriving - training / 2) * (rung.next_epoch - rung.epoch))
        return total

    def _training_after(self, rung: _Rung) -> int:
        return sum(rung.epoch <= trial.last_epoch < rung.next_epoch for trial in self._training)

    def _gone_on(self, rung: _Rung) -> int:
        further = sum(trial.last_epoch >= rung.next_epoch for trial in self._trials)
        return further + self._training_after(rung)

    def dropped(self, *, everyone: bool) -> list[tuple[Trial, Ending]]:
        """Returns the endings of the trials that no longer fit on the bench, or of all on it."""
        return [
            (trial, Ending("outperformed", rung.evidence(trial, self._plan)))
            if rung.ahead_of(trial)
            else (
                trial,
                Ending("budget", f"the search ended while it waited at epoch {rung.epoch}"),
            )
            for rung, places in zip(self._rungs, _BENCH, strict=False)
            for trial in rung.waiting[0 if everyone else places :]
        ]
