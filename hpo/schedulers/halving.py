"""Decides which trials go on from a rung, by successive halving that never waits for one to fill.

Every decision follows from the stored trials, so a restart changes none.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from functools import cached_property

from hpo.analysis.fronts import dominated_counts
from hpo.analysis.ranking import Rank, kept_share, rung_score
from hpo.schedulers.scheduler import Scheduler
from hpo.schemas.run import Continue, Decision, Pause, Run, Scoring, Stop
from trials.common.errors import figure

# Each rung has its place, as a share of a trial's epochs, and the share of trials that go on.
_PAUSING = {0.1: 0.55, 0.3: 0.55, 0.6: 0.55}
_STOPPING = {0.2: 0.6, 0.3: 0.45, 0.6: 0.5}  # The first is mild, since a stop is for good.
_LEAST_PEERS = 3
# While more trials are coming, only a clear leader is worth its next epochs.
_CHOOSINESS = 1.5
_MOST_PAUSED = (16, 8, 4)
"""So many trials may wait at each rung, which bounds the checkpoints on the disk."""


def rung_epochs(epochs: int, first: int, *, pauses: bool = True) -> list[int]:
    """Returns the epochs after which trials are compared, from the epoch `first` on."""
    found: list[int] = []
    for share in _PAUSING if pauses else _STOPPING:
        earliest = found[-1] + (math.ceil(epochs / 5) if pauses else 1) if found else first
        found.append(max(earliest, round(share * epochs)))
    return [epoch for epoch in found if epoch < epochs]


@dataclass(frozen=True)
class _Rung:
    epoch: int
    next_epoch: int
    scores: dict[int, Rank]
    """The rung score of each healthy trial that got this far, by its number."""
    paused: list[Run]
    """The best comes first."""
    kept: float

    @cached_property
    def _ordered(self) -> list[Rank]:
        return sorted(self.scores.values())

    def ahead_of(self, run: Run) -> int:
        return len(self._ordered) - bisect_right(self._ordered, self.scores[run.number])

    def leads(self, run: Run) -> bool:
        """Says whether a trial should go on while more are still to come. Ties go on together."""
        return self.ahead_of(run) < max(1, int(self.kept**_CHOOSINESS * len(self.scores)))


class SuccessiveHalving(Scheduler):
    def __init__(
        self, trials: Callable[[], Iterable[Run]], scoring: Scoring, *, pauses: bool, least: int = 3
    ) -> None:
        """Compares `trials`. If it `pauses` them, `least` go on in the end, however few arrive."""
        self._source, self._scoring, self._pauses, self._least = trials, scoring, pauses, least
        self._read: set[int] = set()
        """The trials that have not changed since their scores were worked out."""
        self._healthy: dict[int, Run] = {}
        self._with_gradients: set[int] = set()
        self._scores: dict[int, dict[int, Rank]] = {}
        """For each rung's epoch and the last, the healthy trials that got so far."""

    def forget(self, run: Run) -> None:
        self._read.discard(run.number)
        for name in ("_epochs", "_rungs"):
            vars(self).pop(name, None)

    @cached_property
    def _epochs(self) -> list[int]:
        """Reads the trials that have changed, and returns the rungs' epochs, which they decide."""
        trials = {run.number: run for run in self._source()}
        changed = [trials[number] for number in trials.keys() - self._read]
        self._read = set(trials)
        for number in (self._healthy.keys() - self._read).union(run.number for run in changed):
            self._with_gradients.discard(number)
            self._healthy.pop(number, None)
            for table in self._scores.values():
                table.pop(number, None)
        changed = [run for run in changed if run.usable and self._comparable(run)]
        self._healthy |= {run.number: run for run in changed}
        self._with_gradients |= {t.number for t in changed if t.epochs[0].grad_norm is not None}
        # A dead gradient shows from epoch 2 on, and must not pass for a poor score.
        late = not self._pauses or bool(self._with_gradients)
        epochs = rung_epochs(self._scoring.epochs, 1 + late, pauses=self._pauses)
        if list(self._scores) != (ends := [*epochs, self._scoring.epochs]):
            self._scores, changed = {epoch: {} for epoch in ends}, list(self._healthy.values())
        for run in changed:
            for epoch in (each for each in ends if each <= run.last_epoch):
                if score := rung_score(run, max(epoch, run.epochs[0].epoch), self._scoring):
                    self._scores[epoch][run.number] = score
        return epochs

    def _comparable(self, run: Run) -> bool:
        return bool(run.epochs) and math.isclose(run.span, self._scoring.span, rel_tol=0.1)

    @cached_property
    def _rungs(self) -> list[_Rung]:
        ends, rungs = [*self._epochs, self._scoring.epochs], []
        scores = [self._ranks(self._scores[epoch]) for epoch in ends]
        usual = list((_PAUSING if self._pauses else _STOPPING).values())
        waiting = [run for run in self._healthy.values() if run.state == "paused"]
        for at, epoch in enumerate(self._epochs):
            paused = [run for run in waiting if epoch <= run.last_epoch < ends[at + 1]]
            paused.sort(key=lambda run: (scores[at][run.number], -run.number), reverse=True)
            kept = kept_share(usual[at], scores[at], scores[at + 1 :])
            rungs.append(_Rung(epoch, ends[at + 1], scores[at], paused, kept))
        return rungs

    def _ranks(self, scores: dict[int, Rank]) -> dict[int, Rank]:
        """With several objectives, a trial is ranked by how many others beat it on all."""
        if not self._scoring.objectives.several:
            return scores
        counts = dominated_counts(list(scores.values()))
        return {n: (scores[n][0], -count) for n, count in zip(scores, counts, strict=True)}

    def _level(self, run: Run) -> int:
        return bisect_right(self._epochs, run.last_epoch) - 1

    def _evidence(self, run: Run, rung: _Rung) -> str:
        admissible, merit = rung.scores[run.number]
        stood = f"stood at {figure(self._scoring.sign * merit)}"
        if 0 < admissible < 1:
            stood = "was outside the constraints"
        elif self._scoring.objectives.several:
            stood = f"was beaten on every objective by {-merit:.0f}"
        return (
            f"at epoch {run.last_epoch} it {stood}, behind {rung.ahead_of(run)} of the "
            f"{len(rung.scores) - 1} other trials that got this far; about the best "
            f"{rung.kept:.0%} go on"
        )

    def on_report(self, run: Run, since: int) -> Decision:
        level = self._level(run)
        if level < 0 or since >= self._epochs[level] or run.last_epoch >= self._scoring.epochs:
            return Continue()
        if run.number not in (rung := self._rungs[level]).scores:
            return Continue()
        if self._pauses:
            goes_on = run.number == 0 or rung.leads(run)
            return Continue() if goes_on else Pause(self._evidence(run, rung))
        arrived = len(rung.scores)
        if arrived <= _LEAST_PEERS or rung.ahead_of(run) < rung.kept * arrived - 1e-9:
            return Continue()
        return Stop("outperformed", self._evidence(run, rung))

    def to_resume(self, busy: Container[int], *, closing: bool) -> Run | None:
        """Prefers the furthest leader. In closing it fills each rung's quota, the lowest first."""
        for rung in self._rungs[:: 1 if closing else -1] if self._pauses else ():
            quota = self._quota(rung, len(rung.scores))
            for run in (each for each in rung.paused if each.number not in busy):
                if (
                    max(self._gone_on(rung), rung.ahead_of(run)) < quota
                    if closing
                    else rung.leads(run)
                ):
                    return run
        return None

    def closing_epochs(self, starting: int) -> float:
        if not self._pauses:
            return 0
        total, arriving = starting * [*self._epochs, self._scoring.epochs][0], float(starting)
        for rung in self._rungs:
            due = self._quota(rung, len(rung.scores) + arriving) - self._gone_on(rung)
            arriving = max(0, min(due, len(rung.paused) + arriving))
            arriving += (training := self._training_after(rung))
            total += round((arriving - training / 2) * (rung.next_epoch - rung.epoch))
        return total

    def _quota(self, rung: _Rung, arrivals: float) -> int:
        return round(min(arrivals, max(self._least, rung.kept * arrivals)))

    def _training_after(self, rung: _Rung) -> int:
        running = (run for run in self._healthy.values() if run.state == "running")
        return sum(rung.epoch <= run.last_epoch < rung.next_epoch for run in running)

    def _gone_on(self, rung: _Rung) -> int:
        further = sum(run.last_epoch >= rung.next_epoch for run in self._healthy.values())
        return further + self._training_after(rung)

    def hopeless(self, *, closed: bool) -> list[tuple[Run, Stop]]:
        return [
            (run, Stop("outperformed", self._evidence(run, rung)))
            for rung, places in zip(self._rungs, _MOST_PAUSED, strict=False)
            for run in rung.paused[0 if closed else places :]
            if rung.ahead_of(run) or not closed
        ]
