"""Serves the routes for sweeps and schedules."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse

from hpo.config.sweep_file import SweepSpec
from hpo.reporting.leaderboard import leaderboard_csv
from hpo.reporting.page import render_leaderboard
from hpo.schemas.documents import StudyDocument
from hpo.schemas.page import Page
from hpo.schemas.sweeps import CellOrders, ScheduleDocument, SweepDocument
from hpo.server import downloads
from hpo.server.inputs import Cursor, Limit, Name, Service, Written, gives, takes
from hpo.server.problems import documented
from hpo.server.routes.studies import check_same_name

router = APIRouter(prefix="/v1/sweeps", tags=["Sweeps"], responses=documented(404, 409))

RunNumber = Annotated[int | None, Query(ge=1, description="By default the latest.")]


@router.post(
    "",
    status_code=201,
    openapi_extra=takes(SweepSpec, yaml=True),
    responses={200: {"model": SweepDocument, "description": "The same sweep again."}},
)
def create_sweep(written: Written, service: Service, response: Response) -> SweepDocument:
    """Checks the whole sweep, then queues all of its studies. It is safe to repeat."""
    sweep, created = service.submit_sweep(written, None, may_change=False)
    response.status_code = 201 if created else 200
    return sweep


@router.patch("/{name}", openapi_extra=takes(SweepSpec, yaml=True))
def run_sweep_again(
    name: Name,
    written: Written,
    service: Service,
    force: Annotated[
        bool, Query(description="Accept bars that end earlier than they did.")
    ] = False,
) -> SweepDocument:
    """Starts the next run if the last has ended and the data has changed.

    Otherwise a larger budget extends the last run.
    """
    service.context.actor.require_owner("sweep", name, service.sweep(name).owner)
    check_same_name(name, written)
    return service.submit_sweep(written, None, may_change=True, force=force)[0]


@router.get("")
def list_sweeps(service: Service, limit: Limit = 100, cursor: Cursor = None) -> Page[SweepDocument]:
    """Lists each sweep's latest run, newest first. A schedule's runs are a sweep of its name."""
    return service.sweeps(limit, cursor)


@router.get("/{name}")
def get_sweep(name: Name, service: Service, run: RunNumber = None) -> SweepDocument:
    """Returns the leaderboard of one run of the sweep."""
    return service.sweep(name, run)


@router.get("/{name}/csv", response_class=Response, responses=gives("text/csv", "A row a study."))
def get_sweep_csv(name: Name, service: Service, run: RunNumber = None) -> Response:
    """Returns the leaderboard as CSV."""
    text = leaderboard_csv(service.sweep(name, run))
    return Response(text, media_type="text/csv", headers=downloads.attachment(f"{name}.csv"))


@router.get("/{name}/report", response_class=HTMLResponse)
def get_sweep_report(name: Name, service: Service, run: RunNumber = None) -> HTMLResponse:
    """Returns the leaderboard as one self-contained page."""
    return downloads.self_contained(render_leaderboard(service.sweep(name, run)))


@router.delete("/{name}", status_code=204)
def delete_sweep(name: Name, service: Service) -> None:
    """Removes every run, with its studies and their files."""
    service.delete_sweep(name)


@router.post("/{name}/pause")
def pause_sweep(name: Name, service: Service) -> SweepDocument:
    """Pauses the latest run's studies."""
    return service.pause_sweep(name)


@router.post("/{name}/resume")
def resume_sweep(name: Name, service: Service) -> SweepDocument:
    """Resumes the latest run's paused and failed studies."""
    return service.resume_sweep(name)


@router.post("/{name}/cancel")
def cancel_sweep(name: Name, service: Service) -> SweepDocument:
    """Cancels the latest run's unfinished studies."""
    return service.cancel_sweep(name)


schedules = APIRouter(prefix="/v1/schedules", tags=["Schedules"], responses=documented(404, 409))


@schedules.post(
    "",
    status_code=201,
    openapi_extra=takes(SweepSpec, yaml=True),
    responses={200: {"model": ScheduleDocument, "description": "The same schedule again."}},
)
def create_schedule(written: Written, service: Service, response: Response) -> ScheduleDocument:
    """Creates a schedule. The body is a sweep file with a `schedule`. It is safe to repeat."""
    schedule, created = service.add_schedule(written, None, may_change=False)
    response.status_code = 201 if created else 200
    return schedule


@schedules.patch("/{name}", openapi_extra=takes(SweepSpec, yaml=True))
def change_schedule(name: Name, written: Written, service: Service) -> ScheduleDocument:
    """Replaces the schedule's sweep file from the next firing on.

    Its runs and its record of firings stay.
    """
    service.context.actor.require_owner("schedule", name, service.schedule(name).owner)
    check_same_name(name, written)
    return service.add_schedule(written, None, may_change=True)[0]


@schedules.get("")
def list_schedules(
    service: Service, limit: Limit = 100, cursor: Cursor = None
) -> Page[ScheduleDocument]:
    """Lists the schedules by name."""
    return service.schedules(limit, cursor)


@schedules.get("/{name}")
def get_schedule(name: Name, service: Service) -> ScheduleDocument:
    """Returns the schedule, with its next firing and the record of those before."""
    return service.schedule(name)


@schedules.delete("/{name}", status_code=204)
def delete_schedule(name: Name, service: Service) -> None:
    """Deletes the schedule. Its runs stay, as a sweep of the same name."""
    service.remove_schedule(name)


@schedules.post("/{name}/pause")
def pause_schedule(name: Name, service: Service) -> ScheduleDocument:
    """Stops the schedule from firing until it is resumed. A run in progress goes on."""
    return service.pause_schedule(name)


@schedules.post("/{name}/resume")
def resume_schedule(name: Name, service: Service) -> ScheduleDocument:
    """Lets the schedule fire again. Firings missed while it was paused are not made up."""
    return service.resume_schedule(name)


@schedules.post("/{name}/trigger")
def trigger_schedule(
    name: Name,
    service: Service,
    force: Annotated[bool, Query(description="Search now, on the bars as they are.")] = False,
) -> ScheduleDocument:
    """Fires the schedule now. The first of `firings` says whether a run started.

    Its `orders` are those on the bars that it has just read.
    """
    return service.trigger_schedule(name, force=force)


@schedules.get("/{name}/cells/{cell}")
def get_newest_study(name: Name, cell: str, service: Service) -> StudyDocument:
    """Returns the newest finished study of a cell, which is one combination of the matrix."""
    return service.study(service.newest_study(name, cell))


@schedules.get(
    "/{name}/cells/{cell}/policy",
    response_class=Response,
    responses=gives("application/zip", "The files that `hpo export` writes."),
)
def get_newest_policy(name: Name, cell: str, service: Service) -> Response:
    """Returns the policy of the cell's newest finished study, at an address that never changes."""
    return downloads.policy_archive(service, service.newest_study(name, cell))


@schedules.get(
    "/{name}/cells/{cell}/champion",
    response_class=Response,
    responses=gives("application/zip", "The files that `hpo export` writes."),
)
def get_champion(name: Name, cell: str, service: Service) -> Response:
    """Returns the cell's newest policy with a corrected edge, or 404 if none is young enough."""
    return downloads.policy_archive(service, service.champion(name, cell))


@schedules.get("/{name}/cells/{cell}/orders")
def get_orders(name: Name, cell: str, service: Service) -> CellOrders:
    """Returns the champion's target positions on the latest bars, with the time of those bars.

    If the last firing could not use its bars, these are the orders before, and `problem` says why.
    """
    return service.orders(name, cell)
