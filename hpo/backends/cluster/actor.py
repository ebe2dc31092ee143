"""Runs a job on a Ray node, and carries its files there and back, since they share no disk."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import ray

from hpo.backends.cluster.shipping import MOST_BYTES, Listing, on_this_node, unpack
from hpo.backends.local import LocalBackend
from hpo.backends.logs import BoundedLog
from hpo.backends.protocol import Ended, Event, Job, Reported, WorkerState
from trials.common.files import is_temporary, write_atomically
from trials.rl.work import Assignment
from trials.runners.command.runner import Command
from trials.runners.function.pickling import relocated

_UNUSED_SECONDS = 86_400
_LOG_SECONDS = 2.0

Changes: TypeAlias = dict[str, bytes | None]
"""The content of each path within a trial's folder, or None for a deleted file."""


def with_inputs(job: Job, move: Callable[[Path], Path]) -> Job:
    """Returns the job with the path of each file that it only reads replaced by `move(path)`."""
    work = job.work
    # A folder, such as a package, does not travel: nodes must have it installed.
    files = {name: move(path) for name, path in work.inputs.items() if not path.is_dir()}
    changes: dict[str, Any] = {"inputs": files}
    if not isinstance(work, Assignment):
        changes["checkpoints"] = tuple(map(move, work.checkpoints))
        changes["compared"] = tuple(
            side.model_copy(update={"checkpoints": tuple(map(move, side.checkpoints))})
            for side in work.compared
        )
    return job.model_copy(update={"work": work.model_copy(update=changes)})


def in_folder(job: Job, folder: Path) -> Job:
    """Returns the job with its trial's log and checkpoints placed in `folder`."""
    work = job.work
    if work.folder:
        work = work.model_copy(update={"folder": folder / work.folder.relative_to(job.log.parent)})
    return job.model_copy(update={"work": work, "log": folder / job.log.name})


def apply_changes(folder: Path, changes: Changes) -> None:
    for name, content in changes.items():
        path = folder / name
        if content is None:
            path.unlink(missing_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)


class Watcher:
    """Tells what has changed in a folder since it last looked."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[str, tuple[int, int, int]] = {}

    def changes(self) -> Changes:
        found: Changes = {}
        present = {}
        for path in self._folder.rglob("*"):
            name = str(path.relative_to(self._folder))
            with suppress(FileNotFoundError):  # The trainer goes on meanwhile.
                if (
                    path.is_file()
                    and not path.is_symlink()
                    and not any(map(is_temporary, path.parts))
                ):
                    facts = path.stat()
                    stamp = (facts.st_ino, facts.st_mtime_ns, facts.st_size)
                    if self._known.get(name) != stamp:
                        found[name] = path.read_bytes()
                    present[name] = stamp
        found |= dict.fromkeys(self._known.keys() - present.keys())
        self._known = present
        return found

    def discard(self, path: Path) -> None:
        """Deletes a file without counting that as a change."""
        self._known.pop(str(path.relative_to(self._folder)), None)
        path.unlink(missing_ok=True)


class Input(NamedTuple):
    key: str
    """The content's hash, so that a node fetches the file once for all its workers."""
    content: "ray.ObjectRef[Any]"


class Folder(NamedTuple):
    listing: Listing
    contents: "ray.ObjectRef[Any]"


class Function(NamedTuple):
    pickled: "ray.ObjectRef[Any]"
    folders: list[Folder]


class Update(NamedTuple):
    events: list[Event]
    changes: Changes
    worker: WorkerState


class TrialActor:
    """Runs a trial in a process of its own, so that it is stopped and judged as a local one is."""

    def __init__(self, memory_bytes: int | None, function: Function | None) -> None:
        self._scratch = Path(ray.get_runtime_context().get_temp_dir(), "rainbow-hpo")
        self._scratch.mkdir(mode=0o700, exist_ok=True)
        self._inputs: list[Path] = []
        self._look_at = 0.0
        for old in self._scratch.iterdir():
            with suppress(OSError):
                if old.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                    shutil.rmtree(old)
        self._function = function
        file = function and relocated(ray.get(function.pickled), self._places(function.folders))
        # Ray has set CUDA_VISIBLE_DEVICES to the GPU that it gave us a share of.
        self._backend = LocalBackend(1, memory_bytes, None if ray.get_gpu_ids() else (), None, file)

    def start(
        self, job: Job, inputs: dict[Path, Input], files: Changes, folders: list[Folder]
    ) -> Update:
        self._folder = Path(tempfile.mkdtemp(dir=self._scratch))
        self._inputs, self._watcher = [self._folder], Watcher(self._folder)
        self._job = with_inputs(in_folder(job, self._folder), lambda p: self._fetch(p, inputs[p]))
        apply_changes(self._folder, files)
        if isinstance(self._job.work, Assignment) and self._job.work.folder:
            self._job.work.folder.mkdir(exist_ok=True)
        self._watcher.changes()
        folders = self._function.folders if self._function else folders
        places = self._places(folders)
        if isinstance(job.runner, Command):
            self._job = self._job.model_copy(update={"runner": on_this_node(job.runner, places)})
        for listing, _ in folders:
            if listing.left_out and places[listing.folder] != listing.folder:
                with closing(BoundedLog(self._job.log)) as log:
                    log.line(
                        f"hpo: {listing.left_out} large files of {listing.folder} were not copied "
                        f"to this node, since a folder may take {MOST_BYTES // 10**6} MB."
                    )
        self._backend.await_health_checks(job.needs)
        self._backend.start(self._job)
        return self.poll(0)

    def stop(self, job: int) -> None:
        self._backend.stop(job)

    def answer(self, job: int, answer: Any, timeout: float) -> Update:
        self._backend.answer(job, answer)
        return self.poll(timeout)

    def poll(self, timeout: float) -> Update:
        events, changes = self._backend.poll(timeout), {}
        if events or time.monotonic() > self._look_at:
            self._look_at = time.monotonic() + _LOG_SECONDS
            changes = self._watcher.changes()
            for used in self._inputs:
                os.utime(used)
        self._forget_checkpoints(events)
        if any(isinstance(event, Ended) for event in events):
            shutil.rmtree(self._folder, ignore_errors=True)
        return Update(events, changes, self._backend.workers()[0])

    def _forget_checkpoints(self, events: list[Event]) -> None:
        """Deletes the node's copy of each checkpoint that has been reported.

        The controller has its own copy, and deletes that once it has committed the next.
        """
        work = self._job.work
        for event in events:
            name = event.report.checkpoint if isinstance(event, Reported) else None
            if name and isinstance(work, Assignment) and work.folder:
                self._watcher.discard(work.folder / name)

    def _places(self, folders: list[Folder]) -> dict[Path, Path]:
        """Says where each folder is on this node, once those that it lacked have been fetched."""
        places = {}
        for listing, contents in folders:
            copy = self._scratch / listing.key / (listing.folder.name or "root")
            if listing.is_here:
                places[listing.folder] = listing.folder
                continue
            copy.parent.mkdir(exist_ok=True)
            self._inputs.append(copy.parent)
            if not copy.is_dir():
                unpack(ray.get(contents), copy)
            places[listing.folder] = copy
        return places

    def _fetch(self, original: Path, given: Input) -> Path:
        path = self._scratch / given.key / original.name
        path.parent.mkdir(exist_ok=True)
        self._inputs.append(path.parent)
        if not path.exists():
            write_atomically(path, ray.get(given.content))
        return path
