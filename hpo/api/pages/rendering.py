"""Renders a page for the visitor's level of access."""

from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse

from hpo.report.templating import templates


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    rendered = (
        templates("hpo.api")
        .get_template(template)
        .render(actor=request.state.actor, locked=request.app.state.credentials.locked, **values)
    )
    return HTMLResponse(rendered, status, {"Cache-Control": "no-store"})
