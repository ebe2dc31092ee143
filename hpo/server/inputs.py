"""Defines the routes' inputs. Bodies are read here, so that errors match those of the commands."""

import json
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Path, Query, Request
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from hpo.config import yaml_files
from hpo.sweeps.schedules import Local
from trials.common.errors import InputError
from trials.common.fields import validated

_Model = TypeVar("_Model", bound=BaseModel)


async def _service(request: Request) -> Local:
    return Local(request.app.state.context.acting_as(request.state.actor))


Service = Annotated[Local, Depends(_service)]


async def _written(request: Request, service: Service) -> dict[str, Any]:
    body, limits = await request.body(), service.context.limits
    return await run_in_threadpool(yaml_files.parse, body, limits, "The body")


Written = Annotated[dict[str, Any], Depends(_written)]
Name = Annotated[str, Path(examples=["nasdaq-daily"])]
Number = Annotated[int, Path(ge=0, examples=[0])]
Limit = Annotated[int, Query(ge=1, le=10_000, description="The most items on a page.")]
Cursor = Annotated[str | None, Query(description="The `next` of the page before.")]


def json_body(model: type[_Model]) -> Callable[[Request], Awaitable[_Model]]:
    """Returns a dependency that reads a JSON body as `model`.

    Unlike a study file, a worker's report may hold NaN.
    """

    async def read(request: Request) -> _Model:
        body = await request.body()
        try:
            data = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"The body is not JSON ({str(error)[:100]}). Send an object."
            ) from None
        return validated(model, data)

    return read


def takes(model: type[BaseModel], *, yaml: bool = False) -> dict[str, Any]:
    """Returns the OpenAPI description of a body that is read here."""
    schema = {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}
    types = ("application/json", "application/yaml") if yaml else ("application/json",)
    return {"requestBody": {"required": True, "content": dict.fromkeys(types, schema)}}


def gives(media_type: str, text: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"description": text, "content": {media_type: {"schema": {"type": "string"}}}}}
