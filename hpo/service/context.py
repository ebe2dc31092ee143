"""Holds the home, the operator's file and the database that a command or a service works with."""

import copy
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Self

from hpo.schemas.access import ADMIN, Actor
from hpo.schemas.limits import Limits
from hpo.service.operator import BackendChoice, Operator, OperatorFile
from hpo.storage.home import Home
from trials.common.errors import InputError
from trials.common.files import with_home

if TYPE_CHECKING:
    from hpo.storage.database import Database


class Context:
    def __init__(self, home: Path, db: str | None = None, config: Path | None = None) -> None:
        self.home = Home(Path(with_home(home)).resolve())
        self._operator = OperatorFile(config)
        self.chosen_backend: BackendChoice | None = None
        """A caller in Python may choose another than the operator's."""
        self._db = db
        self.settings = {
            "home": str(self.home.path),
            "db": db,
            "config": config and str(config.resolve()),
        }
        """What another process needs to build the same context."""
        self._database: Database | None = None
        self._opening = threading.Lock()
        self.actor = ADMIN
        """Who owns what is made through this context, and whose rights bound it."""

    @property
    def operator(self) -> Operator:
        return self._operator.current()

    @property
    def limits(self) -> Limits:
        return self.operator.limits

    @property
    def backend(self) -> BackendChoice:
        return self.chosen_backend or self.operator.backend

    def acting_as(self, actor: Actor) -> Self:
        """Returns a context for one request, which shares this one's database once that is open."""
        acting = copy.copy(self)
        acting.actor = actor
        return acting

    @property
    def database(self) -> "Database":
        """Opens the database on first use, so that bad input is refused before anything is made."""
        from hpo.storage.migrate import require_current

        with self._opening:
            if self._database is None:
                database = self.connect()
                require_current(database)
                self._database = database
        return self._database

    def connect(self) -> "Database":
        """Returns the database without checking the revision of its schema."""
        from hpo.storage.database import Database, database_url

        url = database_url(self._db, self.home.path)
        if not self._db:
            self.make_folder(self.home.path)
        return Database(url, self.limits.wait_seconds)

    def make_folder(self, path: Path) -> None:
        try:
            self.home.make()
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"HPO_HOME (--home) is {self.home.path}, which cannot be written to "
                f"({error.strerror}). Choose a folder that can."
            ) from None

    def close(self) -> None:
        if self._database:
            self._database.close()
