"""Counts the time that a study has spent, and says what its budget still leaves room for."""

from collections.abc import Callable
from dataclasses import replace

from hpo.backends.machine import CLOCK
from hpo.search.history import History
from hpo.search.pacing import Pace, epochs_left, set_pace
from hpo.search.race import Room
from hpo.storage.study import Study


class Timekeeper:
    def __init__(self, study: Study, history: History, capacity: Callable[[], int]) -> None:
        self._study, self._history, self._capacity = study, history, capacity
        self._asking = study.stage == "search" and not study.progress.restoring
        self._clock = CLOCK.now()
        self.set_pace()

    def set_pace(self) -> None:
        """Sets the deadlines anew, from what the trials so far have cost."""
        self._pace = set_pace(self._history, self._study.plan, self._capacity())

    def count(self, *, training: bool) -> None:
        """Charges the study for the time since the last call, if it was training."""
        before, self._clock = self._clock, CLOCK.now()
        if training:
            self._study.seconds += self._clock - before

    def deadlines(self) -> Pace:
        """Returns the deadlines, keeping no time back for finalists until a trial has a score."""
        pace = self._pace
        return pace if self._study.progress.tries else replace(pace, search_ends=pace.finalists_end)

    def searching(self) -> bool:
        if self._asking and self._search_seconds() <= 0:
            self.end_search()
        return self._asking

    def end_search(self) -> None:
        """Ends it for good, even if the deadline later moves out."""
        self._asking = False

    def trial_seconds(self) -> float:
        return min(self._pace.trial_share, self._search_seconds())

    def search_epochs(self) -> float:
        return epochs_left(self._search_seconds(), self._history, self.finalists_room().workers)

    def finalists_room(self) -> Room:
        return Room(self._pace.finalists_end - self._study.seconds, max(1, self._capacity()))

    def _search_seconds(self) -> float:
        return self.deadlines().search_ends - self._study.seconds
