"""Runs jobs on Ray actors, each of which holds a core and perhaps a share of a GPU."""

import hashlib
import logging
import math
import signal
import socket
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError

from hpo.backends.cluster.actor import (
    Folder,
    Function,
    Input,
    TrialActor,
    Update,
    Watcher,
    apply_changes,
    with_inputs,
)
from hpo.backends.cluster.shipping import packed
from hpo.backends.local import IDLE_GPU_SECONDS
from hpo.backends.machine import CLOCK
from hpo.backends.protocol import Asked, Ended, Event, Job, Needs, WorkerState
from hpo.schemas.errors import UnavailableError
from trials.common.errors import printable
from trials.rl.work import Assignment
from trials.runners.command.runner import Command
from trials.runners.function.pickling import PackedFunction

_CONNECT_SECONDS = 5
_POLL_SECONDS = 0.2
_STOP_SECONDS = 8.0
_COUNT_SECONDS = 1.0
_FOLDERS_KEPT = 8
# Ray counts resources in parts of this size.
_PARTS = 10_000


class Node(NamedTuple):
    cores: int
    gpus: int


def connect(address: str) -> None:
    """Joins the Ray cluster at `address`. It never starts a cluster."""
    if ray.is_initialized():
        return
    advice = "Check that it runs, and that this machine is one of its nodes and has its token."
    parts = urlsplit(address if "://" in address else f"//{address}")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        # Ray itself would go on trying for minutes.
        socket.create_connection((str(parts.hostname), parts.port or 0), _CONNECT_SECONDS).close()
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, RayError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UnavailableError(
            f"backend.address is {address!r}, and no Ray cluster can be joined there ({cause}). "
            + advice
        ) from None
    finally:
        # Ray replaces our SIGTERM handler, which hands the studies back before exiting.
        if signal.getsignal(signal.SIGTERM) != handler:
            signal.signal(signal.SIGTERM, handler)


def living_nodes() -> list[Node]:
    offered = (node["Resources"] for node in ray.nodes() if node["Alive"])  # type: ignore[no-untyped-call]
    return [Node(int(each.get("CPU", 0)), int(each.get("GPU", 0))) for each in offered]


# A worker ends its trainer's descendants when its actor goes. Killed with it, it could not.
_SPARE_CHILDREN = {"RAY_kill_child_processes_on_worker_exit": "false"}


@dataclass(eq=False)
class _Actor:
    handle: Any
    gpu_parts: int
    job: Job | None = None
    call: Any = None
    """The one call under way for `job`, unless that awaits an answer. It gives the next update."""
    state: WorkerState | None = None
    stopping: bool = False
    kill_at: float = math.inf


@lru_cache(maxsize=16)
def _shipped(path: Path, modified: int) -> Input:
    content = path.read_bytes()
    return Input(hashlib.sha256(content).hexdigest(), ray.put(content))


class RayBackend:
    def __init__(
        self,
        address: str,
        workers: int | None = None,
        memory_bytes: int | None = None,
        trials_per_gpu: int | None = None,
        function: PackedFunction | None = None,
        home: Path | None = None,
    ) -> None:
        """Joins the cluster. Without `workers`, it uses every core that the cluster has.

        That count follows the nodes as they join and leave. The `home` never travels with a folder.
        """
        self._joined = not ray.is_initialized()  # Otherwise the session is the caller's own.
        connect(address)
        self._address, self._memory_bytes = address, memory_bytes
        self._most_workers, self._most_per_gpu = workers, trials_per_gpu
        self._class: Any = ray.remote(runtime_env={"env_vars": _SPARE_CHILDREN})(TrialActor)
        self._spared, self._folder = [home] if home else [], lru_cache(_FOLDERS_KEPT)(self._pack)
        self._function = function and self._shipped_function(function)
        self._actors: list[_Actor] = []
        self._unsent: list[Event] = []
        self._nodes, self._count_at = living_nodes(), CLOCK.now() + _COUNT_SECONDS

    def _pack(self, folder: Path, vital: tuple[Path, ...], version: str = "") -> Folder:
        listing, contents = packed(folder, vital, self._spared)
        return Folder(listing, ray.put(contents))

    def _shipped_function(self, function: PackedFunction) -> Function:
        function.file.seek(0)
        folders = [self._pack(each, tuple(code)) for each, code in function.folders.items()]
        return Function(ray.put(function.file.read()), folders)

    def _folders_of(self, job: Job) -> list[Folder]:
        """Packs a command's folder once for each study, and again if its script is edited."""
        if not (isinstance(runner := job.runner, Command) and isinstance(job.work, Assignment)):
            return []
        vital = tuple(runner.cwd / name for name in runner.identity)
        return [self._folder(runner.cwd, vital, f"{job.log.parents[1]} {runner.identity}")]

    def capacity(self, needs: Needs) -> int:
        parts = 0 if needs.either else self._gpu_parts(needs)
        count = sum(
            min(node.cores, node.gpus * (_PARTS // parts)) if parts else node.cores
            for node in self._nodes
        )
        return count if self._most_workers is None else min(count, self._most_workers)

    def has_room(self, needs: Needs, without: int | None = None) -> bool:
        busy = self._busy(without)
        if len(busy) >= self.capacity(Needs()):
            return False
        return needs.either or not self._gpu_parts(needs) or self._has_gpu_room(needs, busy)

    def _busy(self, without: int | None = None) -> list[_Actor]:
        return [actor for actor in self._actors if actor.job and actor.job.id != without]

    def _has_gpu_room(self, needs: Needs, busy: list[_Actor]) -> bool:
        needs, parts = needs.model_copy(update={"device": "cuda"}), self._gpu_parts(needs)
        on_gpus = [actor for actor in busy if actor.gpu_parts]
        # Ray cannot empty a GPU for one job while others keep taking shares of it.
        if any(each.job and each.job.needs.alone and not each.state for each in on_gpus):
            return False
        free = sum(node.gpus for node in self._nodes) * _PARTS - sum(a.gpu_parts for a in on_gpus)
        if needs.alone:
            return self.capacity(needs) > 0
        return len(on_gpus) < self.capacity(needs) and parts <= free

    def describe(self, needs: Needs) -> str:
        where, count = f"the Ray cluster at {self._address}", self.capacity(needs)
        kind = "GPUs" if self._gpu_parts(needs) else "CPUs"
        if not count:
            return f"Waiting for a node with {kind} to join {where}."
        kind += " and spare cores" * (needs.either and kind == "GPUs")
        why = ", which has no GPU" if needs.device == "auto" and kind == "CPUs" else ""
        return f"Training {count} at a time on the {kind} of {where}{why}."

    def start(self, job: Job) -> None:
        inputs: dict[Path, Input] = {}

        def ship(path: Path) -> Path:
            inputs[path] = _shipped(path, path.stat().st_mtime_ns)
            return path

        try:
            job = with_inputs(job, ship)
            files, folders = Watcher(job.log.parent).changes(), self._folders_of(job)
        except OSError as error:
            detail = f"its files could not be read: {error}"
            self._unsent.append(Ended(job=job.id, status="lost", detail=detail))
            return
        parts = self._gpu_parts(job.needs)
        spills = parts and job.needs.either and not self._has_gpu_room(job.needs, self._busy())
        actor = self._actor_for(0 if spills else parts)
        actor.job, actor.kill_at = job, math.inf
        actor.call = actor.handle.start.remote(job, inputs, files, folders)

    def stop(self, job: int) -> None:
        for actor in self._actors:
            if actor.job and actor.job.id == job and not actor.stopping:
                actor.handle.stop.remote(job)
                actor.stopping, actor.call = True, actor.call or actor.handle.poll.remote(0)
                actor.kill_at = CLOCK.now() + (_STOP_SECONDS if actor.state else 0)

    def answer(self, job: int, answer: Any) -> None:
        for actor in self._actors:
            if actor.job and actor.job.id == job and not actor.call:
                actor.call = actor.handle.answer.remote(job, answer, _POLL_SECONDS)

    def poll(self, timeout: float) -> list[Event]:
        events, self._unsent = self._unsent, []
        deadline = CLOCK.now() + timeout
        while True:
            events += self._collect(
                0 if events else min(max(0, deadline - CLOCK.now()), _POLL_SECONDS)
            )
            now = CLOCK.now()
            for actor in [each for each in self._actors if now > each.kill_at]:
                events += self._remove_actor(actor, "")
            if now > self._count_at:
                self._nodes, self._count_at = living_nodes(), now + _COUNT_SECONDS
            if events or now >= deadline:
                return events

    def workers(self) -> list[WorkerState]:
        placed = [(actor.state, actor.job) for actor in self._actors if actor.state]
        listed = [state._replace(job=job.id if job else None) for state, job in placed]
        unused = self.capacity(Needs()) - len(listed)
        return listed + [WorkerState(self._address, None, None)] * unused

    def close(self) -> None:
        for actor in list(self._actors):
            self._remove_actor(actor, "")
        _shipped.cache_clear()
        self._folder.cache_clear()
        if self._joined:
            ray.shutdown()

    def _gpu_parts(self, needs: Needs) -> int:
        """Returns a job's share of a GPU, out of `_PARTS`, or 0 if it runs on the CPU.

        A GPU's memory is not known from here, so the cores decide how many jobs share one.
        """
        nodes = [node for node in self._nodes if node.gpus and node.cores]
        if needs.device == "cpu" or (needs.device == "auto" and not nodes):
            return 0
        by_cores = max((-(-node.cores // node.gpus) for node in nodes), default=1)
        return max(1, _PARTS // needs.most_per_gpu(self._most_per_gpu, by_cores))

    def _actor_for(self, gpu_parts: int) -> _Actor:
        idle = [actor for actor in self._actors if actor.job is None]
        if warm := [actor for actor in idle if actor.gpu_parts == gpu_parts]:
            return warm[0]
        for actor in idle:  # They may hold what the new one needs.
            self._remove_actor(actor, "")
        wanted = self._class.options(num_cpus=1, num_gpus=gpu_parts / _PARTS)
        self._actors.append(_Actor(wanted.remote(self._memory_bytes, self._function), gpu_parts))
        return self._actors[-1]

    def _collect(self, timeout: float) -> list[Event]:
        calls = {actor.call: actor for actor in self._actors if actor.call}
        if not calls:
            time.sleep(timeout)
            return []
        ray.wait(list(calls), timeout=timeout)
        ready, _ = ray.wait(list(calls), num_returns=len(calls), timeout=0)
        return [event for call in ready for event in self._receive(calls[call])]

    def _receive(self, actor: _Actor) -> list[Event]:
        job = actor.job
        assert job is not None
        try:
            update: Update = ray.get(actor.call)
            # Before the events, so that no report names a checkpoint that is not yet here.
            if job.log.parent.is_dir():
                apply_changes(job.log.parent, update.changes)
        except RayError as error:
            # Idle actors may have gone with it, and each would cost the trial another attempt.
            for idle in [each for each in self._actors if each.job is None]:
                self._remove_actor(idle, "")
            said = printable(str(error))
            return self._remove_actor(actor, f"its node or Ray actor was lost: {said[-300:]}")
        except OSError as error:
            return self._remove_actor(actor, f"the disk failed: {error}")
        actor.state = update.worker
        if not update.events or not isinstance(ended := update.events[-1], Ended):
            # An actor takes one call at a time, so an answer would have to wait for a poll.
            asks = update.events and isinstance(update.events[-1], Asked) and not actor.stopping
            actor.call = None if asks else actor.handle.poll.remote(_POLL_SECONDS)
            return update.events
        actor.job, actor.call, actor.stopping = None, None, False
        unplaced = any(each.state is None for each in self._actors)
        actor.kill_at = CLOCK.now() + (0 if unplaced and actor.gpu_parts else IDLE_GPU_SECONDS)
        crowded = 0 < actor.gpu_parts < _PARTS
        return [*update.events[:-1], ended.model_copy(update={"crowded": crowded})]

    def _remove_actor(self, actor: _Actor, why: str) -> list[Event]:
        ray.kill(actor.handle)
        self._actors.remove(actor)
        self._count_at = 0
        if actor.job is None:
            return []
        return [Ended(job=actor.job.id, status="stopped" if actor.stopping else "lost", detail=why)]
