"""Finds the cores, memory and running time that this machine really offers."""

import math
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

_LONGEST_WAIT = 0.5
_TICK_SECONDS = 0.1


class RunningClock:
    """Leaves out stalls, such as Ctrl-Z, a paused container or a frozen database.

    It must be read several times a second. A longer wait between two readings is a stall, except
    for the part of it that the process spent computing.
    """

    def __init__(self) -> None:
        self._wall, self._computed = time.monotonic(), time.process_time()
        self._stalled, self._reading = 0.0, threading.Lock()

    def now(self) -> float:
        return self._read()[0]

    def stalled(self) -> float:
        """Returns all the seconds that have been left out so far."""
        return self._read()[1]

    def keep_reading(self) -> None:
        """Reads the clock from a thread, for a process whose own waits should count."""

        def tick() -> None:
            while True:
                time.sleep(_TICK_SECONDS)
                self._read()

        threading.Thread(target=tick, daemon=True).start()

    def _read(self) -> tuple[float, float]:
        with self._reading:
            wall, computed = time.monotonic(), time.process_time()
            waited = (wall - self._wall) - (computed - self._computed)
            self._wall, self._computed = wall, computed
            self._stalled += max(0.0, waited - _LONGEST_WAIT)
            return wall - self._stalled, self._stalled


CLOCK = RunningClock()

_CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = (_CGROUP / "cpu.max").read_text().split()
        return min(count or 1, math.ceil(int(quota) / int(period)))
    return count or 1


def memory_bytes() -> int:
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        return min(total, int((_CGROUP / "memory.max").read_text()))
    return total
