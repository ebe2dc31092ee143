"""Serves the routes for datasets, which are uploaded or built-in files of price bars."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from hpo.config.uploads import hints_from
from hpo.schemas.documents import DatasetDocument
from hpo.schemas.page import Page
from hpo.server.inputs import Cursor, Limit, Name, Service
from hpo.server.problems import documented
from hpo.service import datasets

router = APIRouter(prefix="/v1/datasets", tags=["Datasets"], responses=documented(404, 409))

_EXAMPLE = "Date,Close\n2024-01-02,472.65\n2024-01-03,468.79\n"
_BODY = {
    "required": True,
    "content": {
        "text/csv": {"schema": {"type": "string"}, "example": _EXAMPLE},
        "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
    },
}


@router.put(
    "/{name}",
    status_code=201,
    openapi_extra={"requestBody": _BODY},
    responses={200: {"model": DatasetDocument, "description": "It replaced one of that name."}},
)
async def put_dataset(
    name: Name,
    request: Request,
    service: Service,
    response: Response,
    column: Annotated[list[str] | None, Query(description="ROLE=NAME, as in close=Last.")] = None,
    date_format: str | None = None,
    timezone: str | None = None,
    symbol: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    symbols: Annotated[str | None, Query(description="`all`, to check it as a basket.")] = None,
    feature: Annotated[str | None, Query(description="The column, if it holds a feature.")] = None,
) -> DatasetDocument:
    """Uploads a dataset. The body is the file itself.

    Studies that used an earlier file of this name keep their own copy. The parameters say how to
    read an ambiguous file. A study on the dataset uses those that its `task` does not give.
    """
    hints = hints_from(
        column,
        date_format=date_format,
        timezone=timezone,
        symbol=symbol,
        decimal=decimal,
        encoding=encoding,
    )
    datasets.check_upload_name(service.context, name)
    with datasets.receiving(service.context) as upload:
        with upload.open("wb") as file:
            async for chunk in request.stream():
                await run_in_threadpool(file.write, chunk)
        document, created = await run_in_threadpool(
            datasets.put, service.context, name, upload, hints, symbols, feature
        )
    response.status_code = 201 if created else 200
    return document


@router.get("")
def list_datasets(
    service: Service, limit: Limit = 100, cursor: Cursor = None
) -> Page[DatasetDocument]:
    """Lists the datasets by name, including the built-in ones."""
    return datasets.page(service.context, limit, cursor)


@router.get("/{name}")
def get_dataset(name: Name, service: Service) -> DatasetDocument:
    """Describes how the dataset's file was read."""
    return datasets.get(service.context, name)


@router.delete("/{name}", status_code=204)
def delete_dataset(name: Name, service: Service) -> None:
    """Deletes an uploaded dataset. Studies that used it keep their own copy."""
    datasets.remove(service.context, name)
