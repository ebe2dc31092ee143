"""Carries a job's files to a node and back, since the node and the controller share no disk."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from hpo.backends.protocol import Job
from trials.common.files import is_temporary, write_atomically
from trials.rl.work import Assignment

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
