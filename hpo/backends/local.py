"""Runs jobs on one machine, in worker processes that are started as needed and then reused."""

import json
import math
import selectors
import socket
from collections import Counter
from collections.abc import Sequence
from typing import IO, Any

from hpo.backends import machine
from hpo.backends.execution import GPU_FAILED, exit_status_of
from hpo.backends.logs import log_tail
from hpo.backends.machine import CLOCK
from hpo.backends.placement import Placement
from hpo.backends.process import WorkerProcess
from hpo.backends.protocol import EVENTS, Ended, Event, Job, Needs, Reported, Started, WorkerState
from trials.common.contract import TrainerError
from trials.common.gpus import Gpu, find_gpus
from trials.rl.work import Assignment

IDLE_GPU_SECONDS = 20.0
"""An idle GPU worker is ended after this long, since it holds GPU memory as long as it lives."""
_STOP_SECONDS = 3.0
_START_UP_SECONDS = 300.0
_MEASURE_SECONDS = 1.0
_INVENTORY_SECONDS = 30.0
_NEARLY_ALL_MEMORY = 0.7


class LocalBackend:
    def __init__(
        self,
        workers: int,
        memory_bytes: int | None = None,
        gpus: Sequence[str] | None = None,
        trials_per_gpu: int | None = None,
        function: IO[bytes] | None = None,
        presumed_per_gpu: int = 1,
    ) -> None:
        """Takes the file that holds the caller's `function`, if its workers are to run one."""
        self._most_workers, self._gpus, self._function = workers, gpus, function
        self._placement = Placement(
            find_gpus(gpus), workers, trials_per_gpu, presumed_per_gpu=presumed_per_gpu
        )
        self._memory_bytes = memory_bytes or machine.memory_bytes()
        self._cores_each = max(1, machine.cores() // max(1, workers))
        self._workers: list[WorkerProcess] = []
        self._held: dict[int, Job] = {}
        self._unsent: list[Event] = []
        self._selector = selectors.DefaultSelector()
        self._measure_at, self._inventory_at = 0.0, CLOCK.now() + _INVENTORY_SECONDS

    def capacity(self, needs: Needs) -> int:
        return self._placement.capacity(needs)

    def has_room(self, needs: Needs, without: int | None = None) -> bool:
        return self._placement.has_room(needs, without)

    def describe(self, needs: Needs) -> str:
        self.await_health_checks(needs)
        said = self._placement.describe(needs)
        held_back = self.capacity(needs) < self._most_workers and needs.presumed
        if self._function and held_back and needs.device == "auto":
            said += f" If the function uses no GPU, that becomes {self._most_workers}."
        return said

    def await_health_checks(self, needs: Needs) -> None:
        self._placement.await_health_checks(needs)

    def start(self, job: Job) -> None:
        if why := self._placement.refusal(job.needs):  # Ray gives out GPUs that it has not tried.
            self._unsent.append(Ended(job=job.id, status="lost", detail=f"{GPU_FAILED}: {why}"))
            return
        self._placement.take(job.id, job.needs, Counter(each.gpu for each in self._idle()))
        self._held[job.id] = job
        self._begin_held()

    def stop(self, job: int) -> None:
        if self._held.pop(job, None):
            del self._placement.slots[job]
            self._unsent.append(Ended(job=job, status="stopped"))
        for worker in self._workers:
            if worker.job and worker.job.id == job and not worker.stopping:
                worker.stopping, worker.kill_at = True, CLOCK.now() + _STOP_SECONDS
                worker.send(json.dumps([job]))

    def answer(self, job: int, answer: Any) -> None:
        for worker in self._workers:
            if worker.job and worker.job.id == job:
                worker.send(json.dumps([job, answer]))

    def poll(self, timeout: float) -> list[Event]:
        events, self._unsent = self._unsent, []
        for worker in self._workers:
            worker.flush()
        for key, _ in self._selector.select(0 if events else timeout):
            events += self._read(key.data)
        now = CLOCK.now()
        for worker in [each for each in self._workers if now > each.kill_at]:
            events += self._remove_worker(worker)
        if now > self._measure_at:
            self._measure(now)
        self._begin_held()
        return events

    def workers(self) -> list[WorkerState]:
        host = socket.gethostname()
        listed = [
            WorkerState(host, w.process.pid, w.job.id if w.job else None) for w in self._workers
        ]
        return listed + [WorkerState(host, None, None)] * (self._most_workers - len(listed))

    def close(self) -> None:
        for worker in list(self._workers):
            self._remove_worker(worker)
        self._selector.close()

    def _idle(self) -> list[WorkerProcess]:
        return [each for each in self._workers if each.job is None and each.process.poll() is None]

    def _begin_held(self) -> None:
        for job in [each for each in self._held.values() if self._placement.may_begin(each.id)]:
            del self._held[job.id]
            gpu = self._placement.slots[job.id].gpu
            own = [each for each in self._idle() if each.gpu == (gpu.uuid if gpu else "")]
            if gpu:
                self._make_way(job, gpu, own[1:])
            if own:
                worker = own[0]
            else:
                if len(self._workers) >= self._most_workers and (others := self._idle()):
                    self._remove_worker(others[0])
                worker = WorkerProcess(gpu, self._function, torch=bool(job.work.problem))
                self._add_worker(worker)
            given: dict[str, object] = {"cores": self._cores_each}
            if isinstance(job.work, Assignment):
                given["device"] = "cuda" if gpu else "cpu"
            job = job.model_copy(update={"work": job.work.model_copy(update=given)})
            worker.job, worker.memory, worker.gpu_bytes = job, 0, job.needs.gpu_bytes
            worker.kill_at = CLOCK.now() + _START_UP_SECONDS
            worker.send(job.model_dump_json())

    def _make_way(self, job: Job, gpu: Gpu, spares: list[WorkerProcess]) -> None:
        """Ends the idle workers that do not fit, since each holds the memory of its last job."""
        left = self._placement.spare_bytes(gpu)
        for spare in spares:
            left -= spare.gpu_bytes
            if job.needs.alone or left < 0:
                self._remove_worker(spare)

    def _add_worker(self, worker: WorkerProcess) -> None:
        self._workers.append(worker)
        self._selector.register(worker.channel, selectors.EVENT_READ, worker)

    def _measure(self, now: float) -> None:
        self._measure_at = now + _MEASURE_SECONDS
        for worker in self._workers:
            if worker.job:
                worker.measure()
                self._watch_gpu(worker, has_trained=False)
        # Free memory is read only while none of it is ours, so that nothing is counted twice.
        unused = self._placement.inventory.gpus and not any(each.gpu for each in self._workers)
        if unused and now > self._inventory_at:
            self._inventory_at = now + _INVENTORY_SECONDS
            if (found := find_gpus(self._gpus)).gpus:
                self._placement.inventory = found

    def _watch_gpu(self, worker: WorkerProcess, *, has_trained: bool) -> bool:
        """Notes whether the caller's function uses the GPU that it was given, and returns that."""
        if not (self._function and worker.gpu):
            return bool(worker.gpu)
        if (used := worker.has_opened_gpu()) or has_trained:
            self._placement.function_uses_gpu = used or bool(self._placement.function_uses_gpu)
        return used

    def _read(self, worker: WorkerProcess) -> list[Event]:
        try:
            chunk = worker.channel.recv(1 << 16)
        except BlockingIOError:
            return []
        except OSError:
            chunk = b""
        if not chunk:
            return self._remove_worker(worker)
        *lines, worker.unread = (worker.unread + chunk).split(b"\n")
        return [self._received(worker, EVENTS.validate_json(line)) for line in lines]

    def _received(self, worker: WorkerProcess, event: Event) -> Event:
        if isinstance(event, Started) and not worker.stopping:
            worker.kill_at = math.inf
        elif isinstance(event, Reported):
            if event.report.epoch.epoch > 1 or event.report.last:  # The first includes recording.
                self._placement.timed(event.job, event.report.seconds)
            gpu = self._placement.slots[event.job].gpu
            if gpu and self._watch_gpu(worker, has_trained=True):
                report = event.report.model_copy(update={"device": f"cuda:{gpu.index}"})
                return Reported(job=event.job, report=report)
        elif isinstance(event, Ended):
            if (gpu := self._placement.slots[event.job].gpu) and GPU_FAILED in event.detail:
                self._placement.health.doubt(gpu)
            self._watch_gpu(worker, has_trained=event.status == "finished")
            event = self._ended(worker, event)
            worker.job, worker.stopping = None, False
            worker.kill_at = CLOCK.now() + IDLE_GPU_SECONDS if worker.gpu else math.inf
            # After an error, a CUDA context may fail every later call.
            if worker.gpu and event.status not in ("finished", "stopped"):
                self._remove_worker(worker)
        return event

    def _remove_worker(self, worker: WorkerProcess) -> list[Event]:
        worker.kill()
        self._selector.unregister(worker.channel)
        worker.channel.close()
        self._workers.remove(worker)
        if worker.job is None:
            return []
        if worker.stopping:
            return [self._ended(worker, Ended(job=worker.job.id, status="stopped"))]
        code = worker.process.returncode
        # After a signal, the log's last line is an ordinary report and explains nothing.
        tail = log_tail(worker.job.log, 5) if code > 0 else ""
        status, detail = exit_status_of(TrainerError.of_exit("its worker", code, tail))
        return [self._ended(worker, Ended(job=worker.job.id, status=status, detail=detail))]

    def _ended(self, worker: WorkerProcess, ended: Ended) -> Ended:
        """Frees a job's slot, and counts a job lost with the memory nearly full as out of memory.

        A SIGKILL alone is no evidence of that.
        """
        crowded = self._placement.slots.pop(ended.job).crowded
        if ended.status != "lost" or worker.memory < _NEARLY_ALL_MEMORY * self._memory_bytes:
            return ended.model_copy(update={"crowded": crowded})
        detail = (
            f"it held {worker.memory / 1e9:.2f} GB of the {self._memory_bytes / 1e9:.2f} GB of "
            f"memory when {ended.detail}"
        )
        return Ended(job=ended.job, status="out_of_memory", detail=detail)
