"""Proves by a short training that our torch works on a GPU, before any trial depends on it."""

import logging
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence

from hpo.backends.machine import CLOCK
from trials.common.errors import printable
from trials.common.gpus import VISIBLE, Gpu
from trials.common.processes import without_secrets

_PROOF_SECONDS = 90
_RETRY_SECONDS = 300.0
_log = logging.getLogger(__name__)


def run_selfcheck(gpu: Gpu | None, seconds: float, *flags: str) -> subprocess.CompletedProcess[str]:
    """Runs it on the GPU or else the CPU, in a process of its own that alone loads torch."""
    return subprocess.run(
        [sys.executable, "-P", "-m", "trials.selfcheck", "cuda" if gpu else "cpu", *flags],
        env=without_secrets() | {VISIBLE: gpu.uuid if gpu else ""},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=seconds,
    )


def fault_of(gpu: Gpu) -> str:
    """Returns why training on the GPU fails, or nothing if it works."""
    try:
        done = run_selfcheck(gpu, _PROOF_SECONDS, "--brief")
    except (OSError, subprocess.TimeoutExpired):
        return f"a short training on {gpu.label} did not end within {_PROOF_SECONDS} s"
    said = printable(done.stdout)[:300] or f"status {done.returncode}"
    return f"a short training on {gpu.label} failed ({said})" if done.returncode else ""


class HealthChecks:
    """Runs each check in the background, so that the controller goes on meanwhile."""

    def __init__(self, prove: Callable[[Gpu], str] = fault_of) -> None:
        self._prove, self._faults = prove, dict[str, str]()
        self._running: dict[str, threading.Thread] = {}
        self._retry_at: dict[str, float] = {}

    def pending(self, gpus: Sequence[Gpu]) -> bool:
        """Starts the checks that are due, and says whether a GPU has had no verdict yet."""
        for gpu in gpus:
            due = self._faults.get(gpu.uuid) and CLOCK.now() > self._retry_at[gpu.uuid]
            if (due or gpu.uuid not in self._faults) and not self._is_running(gpu):
                self._running[gpu.uuid] = threading.Thread(
                    target=self._run, args=[gpu], daemon=True
                )
                self._running[gpu.uuid].start()
        return any(gpu.uuid not in self._faults for gpu in gpus)

    def wait(self) -> None:
        for thread in self._running.values():
            thread.join()

    def fault(self, gpu: Gpu) -> str | None:
        return self._faults.get(gpu.uuid)

    def doubt(self, gpu: Gpu) -> None:
        """Has a GPU proven again, after an error of its driver."""
        self._faults.pop(gpu.uuid, None)

    def _is_running(self, gpu: Gpu) -> bool:
        return gpu.uuid in self._running and self._running[gpu.uuid].is_alive()

    def _run(self, gpu: Gpu) -> None:
        if (fault := self._prove(gpu)) and fault != self.fault(gpu):
            _log.warning("Built-in trials will not use %s: %s.", gpu.label, fault)
        self._retry_at[gpu.uuid] = CLOCK.now() + _RETRY_SECONDS
        self._faults[gpu.uuid] = fault
