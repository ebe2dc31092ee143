"""Serves the pages about sweeps and schedules."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from hpo.api.inputs import Cursor, Name, Service
from hpo.api.pages.rendering import page
from hpo.report import leaderboard
from hpo.report.page import figure_data

router = APIRouter(include_in_schema=False)

_ROWS = 50
_RUNS_SHOWN = 30


@router.get("/sweeps")
def sweeps(request: Request, service: Service, cursor: Cursor = None) -> HTMLResponse:
    schedules = service.schedules(10 * _ROWS).items
    return page(request, "sweeps.html", sweeps=service.sweeps(_ROWS, cursor), schedules=schedules)


@router.get("/sweeps/{name}")
def sweep(request: Request, name: Name, service: Service, run: int | None = None) -> HTMLResponse:
    found = service.sweep(name, run)
    figures = figure_data({"intervals": leaderboard.intervals(found)})
    return page(request, "sweep.html", sweep=found, figures=figures)


@router.get("/schedules/{name}")
def schedule(request: Request, name: Name, service: Service) -> HTMLResponse:
    found, runs = service.schedule(name), service.recent_runs(name, _RUNS_SHOWN)
    cells = sorted({entry.cell for run in runs for entry in run.studies})
    entries = {(entry.cell, run.run): entry for run in runs for entry in run.studies}
    figures = figure_data({"over_time": leaderboard.over_time(runs)})
    return page(
        request,
        "schedule.html",
        schedule=found,
        runs=runs,
        cells=cells,
        entries=entries,
        figures=figures,
    )
