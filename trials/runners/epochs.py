"""Turns a trainer's reports into epochs, and averages them where there are too many to keep.

An epoch spans so many reports or, where the trainer gives its step, so many steps. The span starts
as the study's and doubles when the trial outgrows it. At the end it is set from the trial's own
length alone, so that its score does not depend on which trials came before.
"""

import math
import time
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from trials.common.contract import MAX_EPOCHS, Epoch, Report
from trials.common.errors import shown
from trials.common.objectives import ReportError, as_number, mean
from trials.rl.work import Assignment
from trials.runners.runner import Note

STEP = "step"
_HEARTBEAT_SECONDS = 0.5


class Numbering:
    def __init__(self, note: Callable[[Note], None], *, from_zero: bool) -> None:
        self._note, self._from_zero = note, from_zero
        self.latest = 0

    def following(self, start: int = 0) -> int:
        """Numbers a report that has no number, of a trainer that began after epoch `start`."""
        self.latest = (self.latest or start) + 1
        return self.latest

    def of(self, written: Any) -> int:
        """Numbers a report that has the trainer's own number."""
        try:
            number = float(written if isinstance(written, str) else as_number(written))  # type: ignore[arg-type]
        except (TypeError, ValueError):
            number = math.nan
        if number == 0 and not (self._from_zero or self.latest):
            self._from_zero = True
            self._note(Note(counts_from_zero=True))
        number += self._from_zero
        if not (number.is_integer() and number >= 1):
            raise ReportError(f"has the epoch {shown(written)}; count in whole numbers from 1")
        self.latest = int(number)
        return self.latest


class Steps:
    """Allows for a count that begins high, as after a checkpoint, and for one that begins again."""

    def __init__(self, origin: float | None = None) -> None:
        self._origin = origin
        """The count began here. Until a second step has shown that, the reports are held."""
        self._held: list[Epoch] = []
        self._first = self._latest = math.nan
        self._before = self._position = 0.0

    def positions(self, report: Epoch) -> list[tuple[float, Epoch]]:
        """Takes a report, and returns those whose positions are now known."""
        self._held.append(report)
        first, step = (each.metrics.get(STEP, math.nan) for each in (self._held[0], report))
        if self._origin is None:
            if step == first:
                return []
            self._origin = max(0, first - abs(step - first)) if math.isfinite(step - first) else 0
        held, self._held = self._held, []
        return [(self._advance(each.metrics.get(STEP, math.nan)), each) for each in held]

    def unplaced(self) -> list[tuple[float, Epoch]]:
        """Returns the reports whose step has never moved, counted in their order."""
        held, self._held = self._held, []
        return list(enumerate(held, start=1))

    def _advance(self, step: float) -> float:
        if math.isfinite(step):
            self._first = step if math.isnan(self._first) else self._first
            # A smaller fall is only that of environments which print out of turn.
            if step < self._latest and (step <= self._first or 2 * step < self._latest):
                self._before, self._origin = self._position, min(self._origin or 0, step)
            self._latest = step
            self._position = max(self._position, self._before + step - (self._origin or 0))
        return self._position


class _Series:
    """Holds every value of one figure, in the order of their positions."""

    def __init__(self) -> None:
        self.positions, self.values = array("d"), array("d")

    def drop_from(self, position: float) -> None:
        first = bisect_left(self.positions, position)
        del self.positions[first:], self.values[first:]


def _is_broken(report: Epoch) -> bool:
    return not all(
        math.isfinite(each or 0) for each in (report.score, report.loss, report.grad_norm)
    )


def _origin(work: Assignment) -> float | None:
    """Returns the step at which an earlier attempt's count began, to within a span."""
    if not work.recorded:
        return None
    origin = work.recorded[-1].metrics.get(STEP, 0) - work.recorded[-1].epoch * work.span
    return origin if origin > work.span else 0


class Spans:
    def __init__(self, work: Assignment, *, by_step: bool = False) -> None:
        self._work, self._by_step, self._span = work, by_step, work.span
        self._series = defaultdict[str, _Series](_Series)
        self._position, self._steps = 0.0, Steps(_origin(work) if by_step else None)
        self._began = self._stale = False
        """The epochs that were sent are stale once the span has changed."""
        self._since = time.perf_counter()
        self._step: int | None = None
        self.sent = 0
        for epoch in work.recorded:
            self._keep(epoch.epoch * work.span, epoch)

    def add(self, report: Epoch) -> Iterator[Report]:
        """Takes a report, numbered as the trainer counts, and yields the epochs that it closes."""
        placed = self._steps.positions(report) if self._by_step else [(report.epoch, report)]
        if not placed and _is_broken(report):
            placed = self._steps.unplaced()
        for position, each in placed:
            yield from self._place(position, each)
        if time.perf_counter() > self._since + _HEARTBEAT_SECONDS:
            yield self._report(report, partial=True)

    def _place(self, position: float, report: Epoch) -> Iterator[Report]:
        self._span = self._span or max(position, 1)
        if not self._began or (position <= self._position and not self._by_step):
            for series in self._series.values():
                series.drop_from(position)
            self.sent = self._epoch_at(position) - 1
        self._began, self._position, self._step = True, position, report.step
        self._keep(position, report)
        # A step may overshoot the last span a little.
        most = self._work.training.epochs + 1 if self._by_step else MAX_EPOCHS
        while self._epoch_at(position) > most:
            self._span, self._stale = 2 * self._span, True
        if self._span == 1 and not self._by_step:
            yield self._report(report)
            return
        closes = _is_broken(report) or (not self._by_step and position % self._span == 0)
        yield from self._send(through=self._epoch_at(position) - (not closes))

    def finish(self) -> Iterator[Report]:
        """Yields what is left to send, once the trainer has ended well."""
        for position, each in self._steps.unplaced():
            yield from self._place(position, each)
        if not self._began:
            return
        if self._by_step:
            own = self._position / self._work.training.epochs or 1
        else:
            own = 2 ** max(0, math.ceil(math.log2(self._position / MAX_EPOCHS)))
        self._stale |= own != self._span
        self._span = own
        yield from self._send(through=self._epoch_at(self._position))

    def closing(self, final: Epoch) -> Report:
        """Returns the report of a score that the trainer gave at its end."""
        number = self.sent or (self._work.recorded[-1].epoch if self._work.recorded else 1)
        return self._report(final.model_copy(update={"epoch": number}), final=True)

    def _epoch_at(self, position: float) -> int:
        return max(1, math.ceil(position / self._span - 1e-9))

    def _keep(self, position: float, report: Epoch) -> None:
        own = {"loss": report.loss, "grad_norm": report.grad_norm}
        for name, value in (
            own | self._work.objectives.figures(report.score, report.metrics)
        ).items():
            if value is not None:
                self._series[name].positions.append(position)
                self._series[name].values.append(value)

    def _averaged(self, number: int) -> dict[str, float]:
        found = {}
        for name, series in self._series.items():
            first = bisect_left(series.positions, number, key=self._epoch_at)
            last = bisect_right(series.positions, number, first, key=self._epoch_at)
            if values := series.values[first:last]:
                found[name] = values[-1] if name == STEP else mean(values)
        return found

    def _send(self, through: int) -> Iterator[Report]:
        numbers = range(1 if self._stale else self.sent + 1, through + 1)
        epochs = [
            self._work.objectives.epoch(n, found) for n in numbers if (found := self._averaged(n))
        ]
        if epochs and self._stale:
            self._stale = False
            yield self._report(epochs[-1], earlier=tuple(epochs[:-1]))
        else:
            yield from map(self._report, epochs)
        self.sent = max(self.sent, through)

    def _report(self, epoch: Epoch, **fields: Any) -> Report:
        started, self._since = self._since, time.perf_counter()
        if not fields.get("partial"):
            epoch = epoch.model_copy(update={"step": self._step})
            self.sent = epoch.epoch
        seconds, device = self._since - started, self._work.device
        return Report(epoch=epoch, span=self._span, seconds=seconds, device=device, **fields)
