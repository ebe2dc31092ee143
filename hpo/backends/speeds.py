"""Remembers how fast each sort of trial has trained on each device."""

import math

from hpo.backends.protocol import Needs

CPU = ""
# Trials whose epochs cost within this factor count as alike. A GPU gains most on the large ones.
_ALIKE = 4
_MOST_KEPT = 10_000

Sort = tuple[str, int]


def sort_of(needs: Needs) -> Sort:
    return needs.study, round(math.log(max(needs.epoch_operations, 1), _ALIKE))


class Speeds:
    """Takes a device as a GPU's UUID, or as `CPU`."""

    def __init__(self) -> None:
        self._seconds: dict[tuple[Sort, str], float] = {}

    def note(self, needs: Needs, device: str, seconds: float, sharers: int) -> None:
        """Records an epoch that took `seconds`, while `sharers` trials were on the device."""
        if len(self._seconds) > _MOST_KEPT:
            self._seconds.clear()
        self._seconds[sort_of(needs), device] = seconds / sharers / max(needs.epoch_operations, 1)

    def expected(self, needs: Needs, device: str, sharers: int) -> float | None:
        """Returns the seconds for one operation, or None before any measurement.

        Processes take turns on a GPU. Where they overlap, as under MPS, each measurement shows
        that, and makes room for more.
        """
        alone = self._seconds.get((sort_of(needs), device))
        return None if alone is None else alone * sharers
