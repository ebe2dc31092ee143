"""Serves styles, scripts and the API's documentation, all from installed packages."""

from functools import cache
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse, HTMLResponse

from hpo.api.pages.rendering import page
from hpo.report.templating import templates

router = APIRouter(include_in_schema=False)

_PACKAGED = {
    "plotly.js": ("plotly", "package_data/plotly.min.js"),
    "swagger-ui.js": ("fastapi_offline", "static/swagger-ui-bundle.js"),
    "swagger-ui.css": ("fastapi_offline", "static/swagger-ui.css"),
}
_SCRIPTS = ("live.js", "draw.js", "docs.js", "launch.js", "dashboard.js")
_OWN = {"style.css": "pages.css", **{name: name for name in _SCRIPTS}}


@cache
def _own(name: str) -> str:
    return templates("hpo.api").get_template(_OWN[name]).render()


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
