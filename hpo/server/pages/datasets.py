"""Serves the pages that list, show, upload and delete datasets."""

import os
import re
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Annotated, Any, Self

from fastapi import APIRouter, Form, Request, Response, UploadFile
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from hpo.config.uploads import dataset_name, hints_from, settings_of
from hpo.schemas.documents import DatasetDocument
from hpo.server import browsing
from hpo.server.inputs import Cursor, Name, Service
from hpo.server.pages.rendering import go_to, page
from hpo.server.problems import refusal
from hpo.service import datasets
from hpo.service.context import Context
from hpo.sweeps.schedules import Local
from trials.common.errors import InputError, printable, shown
from trials.common.fields import validated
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
        self, context: Context, hints: Hints, *, name: str = "", symbols: Any = None
    ) -> DatasetDocument:
        """Makes it a dataset, by default named for its file. If that is refused, it stays held."""
        if not (path := self._path(context)).is_file():
            raise InputError(f"{self.filename} is no longer here. Choose the file again.")
        os.utime(path)
        name = name or dataset_name(symbol_of(self.filename), path, settings_of(hints, symbols))
        with datasets.receiving(context) as copy:
            shutil.copyfile(path, copy)
            try:
                document, _ = datasets.put(context, name, copy, hints, symbols)
            except InputError as error:
                said = str(error).replace(f"The dataset {name!r}", self.filename)
                raise type(error)(said) from None
        remove(path)
        return document

    def _path(self, context: Context) -> Path:
        return context.home.datasets / f".{self.key}.upload"


router = APIRouter(include_in_schema=False)

_ROWS, _STUDIES = 25, 10


class UploadForm(ReadingFields):
    name: str = ""
    bars: UploadFile | str | None = None
    held: str = ""
    replace: str = ""
    """The name of the dataset that the user has agreed to replace."""


@router.get("/datasets")
def listed(request: Request, service: Service, cursor: Cursor = None) -> HTMLResponse:
    return _listed(request, service, UploadForm(), cursor)


def _listed(
    request: Request, service: Local, form: UploadForm, cursor: str | None = None, **more: Any
) -> HTMLResponse:
    found = datasets.page(service.context, _ROWS, cursor)
    return page(
        request,
        "datasets.html",
        datasets=found,
        form=form,
        cursor=cursor,
        **{"replacing": None} | more,
    )


@router.post("/datasets")
def upload(request: Request, service: Service, form: Annotated[UploadForm, Form()]) -> Response:
    context = service.context
    try:
        if not isinstance(form.bars, str | None) and form.bars.filename:
            form.held = Upload.hold(context, form.bars.file, form.bars.filename).ticket
        if not form.held:
            raise InputError("No file is chosen. Choose a file of price bars.")
        reading = form.reading()
        symbols = reading.pop("symbols", None)
        hints, name = validated(Hints, reading, "task"), form.name.strip()
        if name in datasets.names(context) and name != form.replace:
            datasets.check_upload_name(context, name)
            context.actor.require_owner("dataset", name, datasets.get(context, name).owner)
            question = (
                f"There is a dataset named {name!r}. Replace it, or use another name. Its studies "
                "keep their bars, and schedules take the new ones."
            )
            return _listed(request, service, form, status=409, error=question, replacing=name)
        stored = Upload.of_ticket(form.held).store(context, hints, name=name, symbols=symbols)
    except InputError as error:
        return _listed(request, service, form, **refusal(request, error))
    return go_to("datasets", stored.name)


@router.get("/datasets/{name}")
def dataset(request: Request, name: Name, service: Service) -> HTMLResponse:
    found = datasets.get(service.context, name)
    studies = browsing.studies_on(service.context, name, _STUDIES)
    return page(request, "dataset.html", dataset=found, studies=studies)


@router.post("/datasets/{name}/delete")
def delete(name: Name, service: Service) -> Response:
    datasets.remove(service.context, name)
    return go_to("datasets")
