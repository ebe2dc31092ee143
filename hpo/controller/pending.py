"""Notes which files a change is about to make or drop, so that a kill leaves none behind.

Only noted files are ever swept up. Their mere absence from the database proves nothing, since
`HPO_DB` may be wrong, or may name an older backup.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hpo.domain.home import Home
from hpo.store.database import Database
from trials.files import abandoned, remove
from trials.identity import new_mark

_NOTE = re.compile(r"\w+\.(drop|tidy)\.(studies|datasets)\.(\w+(?:\.\w+)?)\.[\w-]+")


class Pending:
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
