"""Says which reruns fit in the time that is left."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

_LEAST_WAVES = 2
"""Runs that all start at once get twice their time, or one delay would cut them all short."""


@dataclass(frozen=True)
class Room:
    """Holds the time that is left for reruns, and the workers that share it."""

    seconds: float = math.inf
    workers: int = 1

    def runs(self, seconds_each: float) -> float:
        """Returns how many more runs fit, when one worker is free and the others are half done."""
        if math.isinf(self.seconds) or seconds_each <= 0:
            return math.inf if self.seconds > 0 else 0
        waves = max(0, self.seconds / seconds_each)
        return math.floor(waves) + (self.workers - 1) * max(0, math.floor(waves - 0.5))

    def before(self, batch: Sequence[float]) -> "Room":
        """Returns the room ahead of a last batch of runs, which take so many seconds each."""
        return replace(self, seconds=self.seconds - batch_seconds(batch, self.workers))

    def holds(self, batch: Sequence[float]) -> bool:
        return batch_seconds(batch, self.workers) <= self.seconds


def batch_seconds(batch: Sequence[float], workers: int) -> float:
    """Returns the time to allow for runs that idle workers take in turn."""
    free = [0.0] * max(1, min(workers, len(batch)))
    for seconds in batch:
        heapq.heapreplace(free, free[0] + seconds)
    return max(*free, _LEAST_WAVES * max(batch, default=0))
