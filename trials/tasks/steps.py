"""Turns the steps that a script prints into how far it has come."""

import math

from trials.contract import Epoch

STEP = "step"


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
