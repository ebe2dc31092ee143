"""Serves the routes for search spaces, comparisons, workers, health probes and metrics."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel

from hpo.config.dimensions import DimensionDocument, describe_space
from hpo.schemas.access import AuditDocument
from hpo.schemas.documents import Comparison, WorkerDocument
from hpo.schemas.errors import SqlError, UnavailableError
from hpo.schemas.page import Page
from hpo.server.inputs import Cursor, Limit, Service, gives
from hpo.server.problems import documented, problem
from hpo.service.studies import position
from hpo.storage.workers import live_workers, prove_writable
from trials.rl.problem import problem_types

router = APIRouter(tags=["Service"])
probes = APIRouter(tags=["Service"])

_PROBE_SECONDS = 3


class Status(BaseModel):
    status: str


@router.get("/v1/spaces/{agent}", responses=documented(404))
def get_space(
    agent: Annotated[str, Path(examples=["rainbow"])],
    task: Annotated[str, Query(json_schema_extra={"enum": [*problem_types()]})] = "market",
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[DimensionDocument]:
    """Lists the dimensions that a study of this agent searches."""
    return Page.of(describe_space(agent, task), limit, position(cursor))


@router.get("/v1/comparison", tags=["Studies"], responses=documented(404))
def compare_studies(
    service: Service, study: Annotated[list[str], Query(description="Give it for each study.")]
) -> Comparison:
    """Sets studies' results side by side, with the settings that differ."""
    return service.compare(*study)


@router.get("/v1/workers")
def list_workers(
    service: Service, limit: Limit = 100, cursor: Cursor = None
) -> Page[WorkerDocument]:
    """Lists the workers of every controller on this database, and each `hpo worker`."""
    return Page.of(live_workers(service.context.database), limit, position(cursor))


@router.get("/v1/audit")
def list_changes(
    service: Service,
    limit: Limit = 100,
    cursor: Cursor = None,
    name: Annotated[
        str | None, Query(description="Only the changes to what has this name.")
    ] = None,
) -> Page[AuditDocument]:
    """Lists who changed what, newest first."""
    return service.audit(limit, cursor, name=name)


@router.get("/metrics", response_class=Response, responses=gives("text/plain", "For Prometheus."))
def get_metrics(request: Request) -> Response:
    """Counts studies, trials and workers by state, and times this service's requests."""
    return Response(request.app.state.metrics.render(), media_type="text/plain; version=0.0.4")


@probes.get("/healthz", openapi_extra={"security": []})
async def check_alive() -> Status:
    """Confirms that the process answers."""
    return Status(status="ok")


@probes.get(
    "/readyz", openapi_extra={"security": []}, response_model=Status, responses=documented(503)
)
async def check_ready(request: Request) -> Any:
    """Confirms that the database takes writes, and that the controller is working."""
    state = request.app.state
    try:  # In a thread apart from the requests', which may all be waiting for the database.
        writing = asyncio.to_thread(prove_writable, state.context.database)
        await asyncio.wait_for(writing, _PROBE_SECONDS)
        trouble = state.supervisor.trouble
    except (UnavailableError, SqlError, TimeoutError):
        # Anyone may ask this, so it does not say where the database is.
        trouble = "The database cannot be reached, or takes no writes."
    return problem(request, 503, trouble, {"Retry-After": "2"}) if trouble else Status(status="ok")
