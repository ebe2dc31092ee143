"""Serves the pages about the workers, and about who changed what."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from hpo.api.inputs import Cursor, Service
from hpo.api.pages.rendering import page
from hpo.store.workers import live_workers

router = APIRouter(include_in_schema=False)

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
    return page(request, "activity.html", changes=changes, name=name, cursor=cursor)
