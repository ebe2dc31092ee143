"""Keeps a form's uploads while the user settles how they are to be read."""

import os
import re
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any, Self

from pydantic import BaseModel

from hpo.config.uploads import dataset_name, hints_from
from hpo.schemas.documents import DatasetDocument
from hpo.service import datasets
from hpo.service.context import Context
from trials.common.errors import InputError, printable, shown
from trials.common.files import remove, symbol_of
from trials.market.io.hints import Hints, parsed_symbols

_TICKET = re.compile(r"([0-9a-f]{32}):(.*)")


class ReadingFields(BaseModel):
    """Holds the fields of a form that say how to read an ambiguous file."""

    symbol: str = ""
    symbols: str = ""
    date_format: str = ""
    timezone: str = ""
    decimal: str = ""
    encoding: str = ""
    columns: str = ""

    def reading(self) -> dict[str, Any]:
        """Returns those that are filled in, as keys of a study's `task`."""
        given = {name: getattr(self, name).strip() for name in ReadingFields.model_fields}
        if given["columns"]:
            given["columns"] = hints_from([given["columns"]]).model_dump(mode="json")["columns"]
        given["symbols"] = parsed_symbols(given["symbols"]) if given["symbols"] else ""
        return {name: value for name, value in given.items() if value}


@dataclass(frozen=True)
class Upload:
    """Stands for a file that is not yet a dataset. It is cleared away after an hour unused."""

    key: str
    filename: str

    @classmethod
    def hold(cls, context: Context, content: IO[bytes], filename: str) -> Self:
        held = cls(uuid.uuid4().hex, printable(PurePath(filename).name)[:200])
        context.make_folder(context.home.datasets)
        with held._path(context).open("wb") as file:
            shutil.copyfileobj(content, file)
        return held

    @classmethod
    def of_ticket(cls, ticket: str) -> Self:
        if not (found := _TICKET.fullmatch(ticket)):
            raise InputError(f"The upload is {shown(ticket)}, which is unknown. Choose it again.")
        return cls(*found.groups())

    @property
    def ticket(self) -> str:
        return f"{self.key}:{self.filename}"

    def store(
        self, context: Context, hints: Hints, *, name: str = "", basket: bool = False
    ) -> DatasetDocument:
        """Makes it a dataset, by default named for its file. If that is refused, it stays held."""
        if not (path := self._path(context)).is_file():
            raise InputError(f"{self.filename} is no longer here. Choose the file again.")
        os.utime(path)
        name = name or dataset_name(symbol_of(self.filename), path)
        with datasets.receiving(context) as copy:
            shutil.copyfile(path, copy)
            try:
                document, _ = datasets.put(context, name, copy, hints, "all" if basket else None)
            except InputError as error:
                said = str(error).replace(f"The dataset {name!r}", self.filename)
                raise type(error)(said) from None
        remove(path)
        return document

    def _path(self, context: Context) -> Path:
        return context.home.datasets / f".{self.key}.upload"
