"""Deletes the files that nothing will read again."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hpo.schemas.documents import ACTIVE_STATES
from hpo.schemas.run import Key, Run
from hpo.storage import queries, schema
from hpo.storage.database import Database
from hpo.storage.home import CHECKPOINTS, Home, StudyFolder
from hpo.storage.study import Study
from trials.common.contract import TABLES_SUFFIX
from trials.common.files import abandoned, remove, remove_abandoned
from trials.common.processes import new_mark

_NOTE = re.compile(r"\w+\.(drop|tidy)\.(studies|datasets)\.(\w+(?:\.\w+)?)\.[\w-]+")


class Pending:
    """Notes which files a change is about to make or drop, so that a kill leaves none behind.

    Only noted files are ever swept up. Their mere absence from the database proves nothing, since
    `HPO_DB` may be wrong, or may name an older backup.
    """

    def __init__(self, home: Home, database: Database) -> None:
        self._home = home
        self._database = hashlib.sha256(database.label.encode()).hexdigest()[:12]

    def note(self, path: Path, *, droppable: bool = False) -> Path:
        """Notes a study's folder or a dataset's file, and returns the note.

        It is `droppable` only while it is being created or deleted. Otherwise it is only tidied.
        """
        aim = "drop" if droppable else "tidy"
        name = f"{self._database}.{aim}.{path.parent.name}.{path.name}.{new_mark()}"
        with suppress(OSError):  # The change itself will meet the same error, if it matters.
            self._home.make()
            self._home.pending.mkdir(exist_ok=True)
            (self._home.pending / name).touch()
        return self._home.pending / name

    @contextmanager
    def changing(self, path: Path, *, droppable: bool = True) -> Iterator[None]:
        """Keeps a note for as long as the block runs, and for good if the block raises."""
        note = self.note(path, droppable=droppable)
        yield
        remove(note)

    def abandoned(self) -> Iterator[tuple[Path, Path, bool]]:
        """Yields each note that no living process minds, its path, and whether to drop that."""
        for note in list(self._home.pending.glob(f"{self._database}.*.*.*")):
            with suppress(OSError):
                if (named := _NOTE.fullmatch(note.name)) and abandoned(note):
                    yield note, self._home.path / named[2] / named[3], named[1] == "drop"


def drop_checkpoints(folder: StudyFolder, key: Key) -> None:
    for path in list(folder.run(*key).glob(f"{CHECKPOINTS}*")):
        remove(path)


def drop_uncommitted(folder: StudyFolder, run: Run) -> None:
    """Deletes a run's checkpoints, except the one that the database names.

    Call it only while no worker has the run. The folder of a user's trainer is left alone, and
    so are its earlier ones until it has ended, since its files may refer to them.
    """
    current = folder.checkpoints(run)
    if run.ended:
        for path in set(current.parent.glob(f"{CHECKPOINTS}*")) - {current}:
            remove(path)
    if run.attempts.checkpoint is not None:
        with suppress(OSError):
            for path in set(current.iterdir()) - {folder.saved(run)}:
                remove(path)


def remove_unneeded(folder: StudyFolder, study: Study, needed: Iterable[Run]) -> None:
    """Deletes what a crash or a cancellation left, but the checkpoints of the `needed` runs."""
    kept = {folder.run(*run.key): run for run in needed}
    for path in list(folder.path.glob(f"*/{CHECKPOINTS}*")):
        if path.parent not in kept:
            remove(path)
    for run in kept.values():
        if run.ended:
            drop_uncommitted(folder, run)
    for pattern in (".*", "*/.*"):
        remove_abandoned(folder.path, pattern)
    if study.state not in ACTIVE_STATES:  # A worker builds them again if it is ever asked to.
        for path in folder.path.glob(f"*{TABLES_SUFFIX}*"):
            remove(path)


def tidy(database: Database, home: Home, uid: str, *, droppable: bool = False) -> bool:
    """Clears up after a study that has ended. It returns False for one that may yet go on.

    The folder of a study that is not in the database is removed only if it is `droppable`.
    """
    folder, columns = home.study(uid), schema.studies.c
    with database.reading() as connection:
        found = queries.studies_where(connection, columns.uid == uid)
        if found and found[0].state not in ("finished", "cancelled"):
            return found[0].state == "failed"  # It keeps its files, to be resumed.
        kept = [queries.run(connection, s, *key) for s in found for key in s.kept_runs]
    if found[0].progress.files_removed if found else droppable:
        remove(folder.path)
    elif found:
        remove_unneeded(folder, found[0], kept)
    return True
