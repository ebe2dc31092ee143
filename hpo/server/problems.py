"""Answers every error as `application/problem+json` (RFC 9457)."""

import errno
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from hpo.schemas.errors import (
    AccessError,
    ConflictError,
    NotFoundError,
    SqlError,
    TooLargeError,
    UnavailableError,
)
from hpo.server.pages.rendering import go_to, page
from hpo.service.redaction import Redactor
from trials.common.errors import InputError, shown
from trials.common.fields import advice_for

MEDIA_TYPE = "application/problem+json"
_STATUSES = {
    AccessError: 403,
    NotFoundError: 404,
    ConflictError: 409,
    TooLargeError: 413,
    UnavailableError: 503,
}
_DESCRIPTIONS = {
    401: "No token, or a wrong one.",
    403: "The token may not do this, or another site's page sent the request.",
    404: "There is no such thing.",
    409: "What is stored does not allow this.",
    413: "The body is past a limit.",
    422: "Bad input; `detail` names the field, the value and the fix.",
    503: "The database cannot be reached; try again.",
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {
        status: {"description": _DESCRIPTIONS[status], "content": content} for status in statuses
    }


def status_of(error: InputError) -> int:
    return _STATUSES.get(type(error), 422)


def wants_page(request: Request) -> bool:
    """Says whether a person is looking. Under /v1, only a browser's own `Accept` shows that."""
    kind = "application/xhtml+xml" if request.scope["path"].startswith("/v1/") else "text/html"
    return kind in request.headers.get("accept", "")


def problem(
    request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Builds an error's response, which is a problem document or, for a browser, a page."""
    detail = detail.encode(errors="replace").decode()
    found = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    if wants_page(request):
        answer = page(request, "problem.html", status=status, problem=found)
        answer.headers.update(headers or {})
        return answer
    fields = found.model_dump()
    if request.scope["path"].startswith("/api/"):
        fields["reason"] = detail  # The dashboard looks for it under this key.
    return JSONResponse(fields, status, headers, MEDIA_TYPE)


def words_for(request: Request, error: Exception) -> str:
    """Words an error for whoever sent the request. Only an admin is told where things are."""
    actor = getattr(request.state, "actor", None)
    if actor and actor.is_admin:
        return str(error)
    if isinstance(error, UnavailableError):
        return "The database cannot be used just now. Try again, or tell the service's admin."
    if isinstance(error, SqlError) or not actor:
        return "The database answers, but it refused a statement. Tell the service's admin."
    return Redactor(request.app.state.context.acting_as(actor)).text(str(error))


def refusal(request: Request, error: InputError) -> dict[str, Any]:
    """Returns the arguments with which a page shows an error in its place."""
    return {"status": status_of(error), "error": words_for(request, error)}


def answer_error(request: Request, error: Exception) -> Response:
    if isinstance(error, InputError):
        retry = {"Retry-After": "2"} if isinstance(error, UnavailableError) else None
        return problem(request, status_of(error), words_for(request, error), retry)
    if isinstance(error, SqlError):
        return problem(request, 500, words_for(request, error))
    if isinstance(error, HTTPException):
        path = request.scope["path"]
        asked_again = error.status_code == 405 and request.method == "GET"
        if asked_again and not path.startswith("/v1/"):  # It is where a refused form was sent.
            return go_to(*path.split("/")[1:-1])
        unknown = error.status_code == 404 and wants_page(request)
        detail = "There is no page at this address." if unknown else error.detail
        return problem(request, error.status_code, detail, error.headers)
    if isinstance(error, RequestValidationError):
        lines = [
            f"{e['loc'][-1]} is {shown(e.get('input'))}. {advice_for(e)}." for e in error.errors()
        ]
        return problem(request, 422, "\n".join(lines))
    if isinstance(error, ClientDisconnect):
        return problem(request, 400, "The body ended early.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return problem(
            request, 507, "The service's disk is full, so nothing was stored. Make room."
        )
    if isinstance(error, OSError) and error.errno in (errno.EROFS, errno.EACCES):
        return problem(request, 503, f"The service's home cannot be used: {error.strerror}.")
    return problem(request, 500, "The service failed; its log has the details.")


def install(app: FastAPI) -> None:
    for kind in (
        InputError,
        SqlError,
        HTTPException,
        RequestValidationError,
        ClientDisconnect,
        Exception,
    ):
        app.add_exception_handler(kind, answer_error)
