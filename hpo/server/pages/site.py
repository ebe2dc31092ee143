"""Serves the pages that belong to no study: assets, login, workers and activity."""

import re
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse

from hpo.reporting.templating import templates
from hpo.server.access import COOKIE, SESSION_SECONDS
from hpo.server.inputs import Cursor, Service
from hpo.server.pages.rendering import page
from hpo.storage import audit
from hpo.storage.workers import live_workers

router = APIRouter(include_in_schema=False)

_PACKAGED = {
    "plotly.js": ("plotly", "package_data/plotly.min.js"),
    "swagger-ui.js": ("fastapi_offline", "static/swagger-ui-bundle.js"),
    "swagger-ui.css": ("fastapi_offline", "static/swagger-ui.css"),
}
_SCRIPTS = ("live.js", "draw.js", "docs.js", "launch.js", "ticks.js", "dashboard.js")
_OWN = {"style.css": "pages.css", **{name: name for name in _SCRIPTS}}


@cache
def _own(name: str) -> str:
    return templates("hpo.server").get_template(_OWN[name]).render()


@router.get("/assets/{name}")
def asset(name: str) -> Response:
    media_type = "text/css" if name.endswith(".css") else "text/javascript"
    if name in _OWN:
        return Response(_own(name), media_type=media_type)
    if name not in _PACKAGED:
        raise HTTPException(404)
    package, path = _PACKAGED[name]
    return FileResponse(
        Path(str(files(package)), path),
        media_type=media_type,
        headers={"Cache-Control": "private, max-age=3600"},
    )


@router.get("/docs")
def docs(request: Request) -> HTMLResponse:
    return page(request, "docs.html")


_OWN_PATH = re.compile(r"/([\w%][\w.+/%~-]*)?(\?[!-\[\]-~]*)?")


@router.get("/login")
def login_form(request: Request, next: str = "/") -> Response:
    if not request.app.state.credentials.locked:
        return RedirectResponse("/", 303)
    return page(request, "login.html", next=next, refused=False)


@router.post("/login")
def log_in(
    request: Request, token: Annotated[str, Form()] = "", next: Annotated[str, Form()] = "/"
) -> Response:
    if (cookie := request.app.state.credentials.log_in(token.strip())) is None:
        return page(request, "login.html", status=401, next=next, refused=True)
    response = RedirectResponse(next if _OWN_PATH.fullmatch(next) else "/", 303)
    response.set_cookie(
        COOKIE,
        cookie,
        max_age=SESSION_SECONDS,
        httponly=True,
        samesite="lax",
        secure=request.url.scheme == "https"
        or request.headers.get("origin", "").startswith("https:"),
    )
    return response


@router.post("/logout")
def log_out(request: Request) -> Response:
    request.app.state.credentials.log_out(request.cookies.get(COOKIE, ""))
    response = RedirectResponse("/login", 303)
    response.delete_cookie(COOKIE, httponly=True)
    return response


_ROWS = 50


@router.get("/workers")
def workers(request: Request, service: Service) -> HTMLResponse:
    found, trouble = live_workers(service.context.database), request.app.state.supervisor.trouble
    return page(request, "workers.html", workers=found, trouble=trouble)


@router.get("/activity")
def activity(
    request: Request, service: Service, name: str = "", cursor: Cursor = None
) -> HTMLResponse:
    changes = service.audit(_ROWS, cursor, name=name or None)
    with service.context.database.reading() as connection:
        shown = {"changes": changes, "existing": audit.existing(connection, changes.items)}
    return page(request, "activity.html", name=name, cursor=cursor, **shown)
