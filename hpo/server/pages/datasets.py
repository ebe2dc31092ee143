"""Serves the pages that list, show, upload and delete datasets."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response, UploadFile
from fastapi.responses import HTMLResponse

from hpo.server import browsing
from hpo.server.inputs import Cursor, Name, Service
from hpo.server.pages.rendering import go_to, page
from hpo.server.pages.uploads import ReadingFields, Upload
from hpo.server.problems import refusal
from hpo.service import datasets
from hpo.sweeps.schedules import Local
from trials.common.errors import InputError
from trials.common.fields import validated
from trials.market.io.hints import Hints

router = APIRouter(include_in_schema=False)

_ROWS, _STUDIES = 25, 10


class UploadForm(ReadingFields):
    name: str = ""
    bars: UploadFile | str | None = None
    held: str = ""


@router.get("/datasets")
def listed(request: Request, service: Service, cursor: Cursor = None) -> HTMLResponse:
    return _listed(request, service, UploadForm(), cursor)


def _listed(
    request: Request, service: Local, form: UploadForm, cursor: str | None = None, **more: Any
) -> HTMLResponse:
    found = datasets.page(service.context, _ROWS, cursor)
    return page(request, "datasets.html", datasets=found, form=form, cursor=cursor, **more)


@router.post("/datasets")
def upload(request: Request, service: Service, form: Annotated[UploadForm, Form()]) -> Response:
    context = service.context
    try:
        if not isinstance(form.bars, str | None) and form.bars.filename:
            form.held = Upload.hold(context, form.bars.file, form.bars.filename).ticket
        if not form.held:
            raise InputError("No file is chosen. Choose a file of price bars.")
        reading = form.reading()
        basket = bool(reading.pop("symbols", None))
        hints, name = validated(Hints, reading, "task"), form.name.strip()
        stored = Upload.of_ticket(form.held).store(context, hints, name=name, basket=basket)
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
