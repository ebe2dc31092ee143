"""Holds the home, the operator's file and the database that a command or a service works with."""

import copy
import re
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, HttpUrl, model_validator

from hpo.config import yaml_files
from hpo.schemas.access import ADMIN, Actor
from hpo.schemas.limits import Limits
from hpo.storage.home import Home
from trials.common.errors import InputError, shown
from trials.common.fields import OneOrMany, Section, Text, Whole, validated
from trials.common.files import with_home
from trials.common.origin import NamedTrainer, Permissions

if TYPE_CHECKING:
    from hpo.storage.database import Database

_ADDRESS = re.compile(r"(ray://)?([\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}")


class BackendChoice(Section):
    kind: Literal["local", "ray"] = "local"
    address: Text | None = None

    @model_validator(mode="after")
    def _addressed(self) -> Self:
        if self.kind == "local" and self.address is not None:
            raise InputError("backend.address is set, but backend.kind is 'local'. Make it ray.")
        if self.kind == "ray" and not _ADDRESS.fullmatch(self.address or ""):
            raise InputError(
                f"backend.address is {shown(self.address)}. Give the host and port of a running "
                'cluster\'s head, such as "head:6379".'
            )
        return self


class Operator(Permissions):
    backend: BackendChoice = BackendChoice()
    gpus: Annotated[tuple[Text, ...], OneOrMany] | None = None
    trials_per_gpu: Whole | None = Field(None, ge=1)
    hosts: Annotated[tuple[Text, ...], OneOrMany] = ()
    webhook: HttpUrl | None = None
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _own_gpus(self) -> Self:
        if self.gpus is not None and self.backend.kind == "ray":
            raise InputError(
                f"gpus is {list(self.gpus)}, but on a Ray cluster each node chooses its GPUs. "
                "Remove it, and set CUDA_VISIBLE_DEVICES where you run `ray start`."
            )
        return self


def read_operator(path: Path | None) -> Operator:
    """Reads the operator's file, or gives the defaults. Paths in the file are relative to it."""
    if path is None:
        return Operator()
    written = yaml_files.read_file(path, Limits())
    try:
        operator = validated(Operator, written)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    base = path.resolve().parent

    def folder(field: str, given: Path) -> Path:
        resolved = (base / with_home(given)).resolve()
        if not resolved.is_dir():
            raise InputError(f"{path}: {field} is {str(given)!r}, which is no folder. Create it.")
        return resolved

    trainers = {
        name: NamedTrainer(command=each.command, cwd=folder(f"trainers.{name}.cwd", each.cwd))
        for name, each in operator.trainers.items()
    }
    data_dir = operator.data_dir and folder("data_dir", operator.data_dir)
    return operator.model_copy(update={"data_dir": data_dir, "trainers": trainers})


class Context:
    def __init__(self, home: Path, db: str | None = None, config: Path | None = None) -> None:
        self.home = Home(Path(with_home(home)).resolve())
        self.operator = read_operator(config)
        self.limits = self.operator.limits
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
