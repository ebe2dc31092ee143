"""The back end of one machine: warm worker processes, started as they are needed."""

import math
import os
import selectors
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from hpo.backends import machine
from hpo.backends.fates import fate_of
from hpo.backends.logs import log_tail
from hpo.backends.protocol import EVENTS, Ended, Event, Job
from trials.command.runner import without_secrets
from trials.contract import TrainerError

_STOP_SECONDS = 3.0
_MEASURE_SECONDS = 1.0
_NEARLY_ALL_MEMORY = 0.7
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class _Worker:
    def __init__(self, environment: dict[str, str]) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            # -P: a file called trials.py in the user's folder must not be imported as ours.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hpo.backends.worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the controller, which stops trials cleanly.
            )
        self.job: Job | None = None
        self.kill_at = math.inf
        self.memory = 0
        self.unread = b""

    def send(self, line: str) -> None:
        with suppress(OSError):  # Its death shows when the channel is next read.
            self.channel.sendall(line.encode() + b"\n")

    def family(self) -> list[psutil.Process]:
        """The worker and all that it started, including what its death has orphaned."""
        found = []
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == self.process.pid:
                    found.append(psutil.Process(pid))
        for process in list(found):
            with suppress(psutil.Error):
                found += process.children(recursive=True)
        return list(set(found))

    def measure(self) -> None:
        self.memory = 0
        with suppress(psutil.Error):
            own = psutil.Process(self.process.pid)
            for process in (own, *own.children(recursive=True)):
                self.memory += process.memory_info().rss

    def kill(self) -> None:
        for process in self.family():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()


class LocalBackend:
    def __init__(
        self, workers: int, memory_bytes: int | None = None, gpus: tuple[str, ...] | None = None
    ) -> None:
        self._environment = _ONE_THREAD | without_secrets()
        if gpus is not None:
            self._environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        self._capacity = workers
        self._memory_bytes = memory_bytes or machine.memory_bytes()
        self._workers: list[_Worker] = []
        self._selector = selectors.DefaultSelector()
        self._measure_at = 0.0

    def capacity(self) -> int:
        return self._capacity

    def start(self, job: Job) -> None:
        idle = (each for each in self._workers if each.job is None and each.process.poll() is None)
        worker = next(idle, None)
        if worker is None:
            worker = _Worker(self._environment)
            self._workers.append(worker)
            self._selector.register(worker.channel, selectors.EVENT_READ, worker)
        worker.job, worker.memory = job, 0
        worker.send(job.model_dump_json())

    def stop(self, job: int) -> None:
        for worker in self._workers:
            if worker.job and worker.job.id == job and worker.kill_at == math.inf:
                worker.kill_at = time.monotonic() + _STOP_SECONDS
                worker.send(str(job))

    def poll(self, timeout: float) -> list[Event]:
        events = [
            event for key, _ in self._selector.select(timeout) for event in self._read(key.data)
        ]
        now = time.monotonic()
        for worker in [each for each in self._workers if now > each.kill_at]:
            events += self._bury(worker)
        if now > self._measure_at:
            self._measure_at = now + _MEASURE_SECONDS
            for worker in self._workers:
                if worker.job:
                    worker.measure()
        return events

    def processes(self) -> dict[int, int | None]:
        return {each.process.pid: each.job.id if each.job else None for each in self._workers}

    def close(self) -> None:
        for worker in list(self._workers):
            self._bury(worker)
        self._selector.close()

    def _read(self, worker: _Worker) -> list[Event]:
        try:
            chunk = worker.channel.recv(1 << 16)
        except OSError:
            chunk = b""
        if not chunk:
            return self._bury(worker)
        *lines, worker.unread = (worker.unread + chunk).split(b"\n")
        events = [EVENTS.validate_json(line) for line in lines]
        if events and isinstance(events[-1], Ended):
            events[-1] = self._with_memory(events[-1], worker)
            worker.job, worker.kill_at = None, math.inf
        return events

    def _bury(self, worker: _Worker) -> list[Event]:
        worker.kill()
        self._selector.unregister(worker.channel)
        worker.channel.close()
        self._workers.remove(worker)
        if worker.job is None:
            return []
        if worker.kill_at < math.inf:
            return [Ended(job=worker.job.id, fate="stopped")]
        status = worker.process.returncode
        # After a signal, the log's last line is an ordinary report and explains nothing.
        tail = log_tail(worker.job.log, 5) if status > 0 else ""
        fate, detail = fate_of(TrainerError.of_exit("its worker", status, tail))
        return [self._with_memory(Ended(job=worker.job.id, fate=fate, detail=detail), worker)]

    def _with_memory(self, ended: Ended, worker: _Worker) -> Ended:
        """A bare SIGKILL is no evidence, but one that strikes with the memory nearly full is."""
        if ended.fate != "lost" or worker.memory < _NEARLY_ALL_MEMORY * self._memory_bytes:
            return ended
        detail = (
            f"it held {worker.memory / 1e9:.2f} GB of the {self._memory_bytes / 1e9:.2f} GB of "
            f"memory when {ended.detail}"
        )
        return Ended(job=ended.job, fate="out_of_memory", detail=detail)
