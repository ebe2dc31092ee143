"""Renders a page for its visitor."""

from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse

from hpo.config.yaml_files import as_yaml
from hpo.reporting.templating import templates


def address(*parts: object, **query: object) -> str:
    """Builds a page's address. Empty parameters are left out."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    path = "/" + "/".join(quote(str(part), safe="") for part in parts)
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def go_to(*parts: object, **query: object) -> RedirectResponse:
    return RedirectResponse(address(*parts, **query), 303)


def page(request: Request, template: str, /, **values: Any) -> HTMLResponse:
    """Takes the template's `values`, among them the answer's `status` if that is not 200."""
    shared = {
        "actor": getattr(request.state, "actor", None),
        "locked": request.app.state.credentials.locked,
        "address": address,
        "as_yaml": as_yaml,
        "error": None,
    }
    rendered = templates("hpo.server").get_template(template).render(shared | values)
    return HTMLResponse(rendered, values.get("status", 200), {"Cache-Control": "no-store"})
