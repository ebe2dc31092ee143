"""Serves the pages that list, show and control sweeps and schedules."""

from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from hpo.config.yaml_files import as_yaml
from hpo.reporting import leaderboard
from hpo.reporting.page import figure_data
from hpo.schemas.limits import Limits
from hpo.server import browsing
from hpo.server.inputs import Cursor, Name, Service
from hpo.server.pages.launch_form import MORE, filled, merged, parsed
from hpo.server.pages.rendering import go_to, page
from hpo.server.problems import refusal
from trials.common.errors import InputError

router = APIRouter(include_in_schema=False)

_ROWS = 20
_RUNS_SHOWN = 30


@router.get("/sweeps")
def sweeps(
    request: Request, service: Service, cursor: Cursor = None, after: Cursor = None
) -> HTMLResponse:
    found, older = browsing.sweep_summaries(service.context, _ROWS, cursor)
    schedules = service.schedules(_ROWS, after, with_champions=False)
    asked = {"cursor": cursor, "after": after}
    return page(request, "sweeps.html", sweeps=found, older=older, schedules=schedules, **asked)


@router.get("/sweeps/{name}")
def sweep(request: Request, name: Name, service: Service, run: int | None = None) -> HTMLResponse:
    found, context = service.sweep(name, run), service.context
    first, latest = browsing.run_numbers(context, name)
    return page(
        request,
        "sweep.html",
        sweep=found,
        first=first,
        latest=latest,
        scheduled=browsing.has_schedule(context, name),
        figures=figure_data({"intervals": leaderboard.intervals(found)}),
    )


@router.post("/sweeps/{name}/{action}")
def control_sweep(
    name: Name, action: Literal["pause", "resume", "cancel", "delete"], service: Service
) -> Response:
    getattr(service, f"{action}_sweep")(name)
    return go_to("sweeps") if action == "delete" else go_to("sweeps", name)


@router.get("/schedules/{name}")
def schedule(request: Request, name: Name, service: Service) -> HTMLResponse:
    found, runs = service.schedule(name), service.recent_runs(name, _RUNS_SHOWN)
    entries = {(entry.cell, run.run): entry for run in runs for entry in run.studies}
    return page(
        request,
        "schedule.html",
        schedule=found,
        runs=runs,
        cells=sorted({cell for cell, _ in entries}),
        entries=entries,
        with_policy={cell for (cell, _), entry in entries.items() if entry.state == "finished"},
        judged=any(entry.corrected_verdict for entry in entries.values()),
        figures=figure_data({"over_time": leaderboard.over_time(runs)}),
    )


class ScheduleForm(BaseModel):
    cron: str = ""
    zone: str = ""
    more: str = ""

    @classmethod
    def of(cls, written: dict[str, Any]) -> Self:
        rest, when = dict(written), dict(written["schedule"])
        cron, zone = when.pop("cron"), when.pop("timezone", None) or ""
        del rest["name"], rest["schedule"]
        return cls(cron=cron, zone=zone, more=as_yaml(rest | filled(schedule=when)))

    def written(self, name: str, limits: Limits) -> dict[str, Any]:
        when = filled(cron=self.cron.strip(), timezone=self.zone.strip())
        return merged({"name": name, "schedule": when}, parsed(self.more, limits, MORE))


@router.get("/schedules/{name}/edit")
def edit_form(request: Request, name: Name, service: Service) -> HTMLResponse:
    service.context.actor.require_owner("schedule", name, (found := service.schedule(name)).owner)
    return page(request, "edit_schedule.html", name=name, form=ScheduleForm.of(found.spec))


@router.post("/schedules/{name}/edit")
def edit(
    request: Request, name: Name, service: Service, form: Annotated[ScheduleForm, Form()]
) -> Response:
    try:
        service.edit_schedule(name, form.written(name, service.context.limits))
    except InputError as error:
        return page(request, "edit_schedule.html", name=name, form=form, **refusal(request, error))
    return go_to("schedules", name)


@router.post("/schedules/{name}/{action}")
def control_schedule(
    name: Name, action: Literal["trigger", "force", "pause", "resume", "remove"], service: Service
) -> Response:
    if action == "force":
        service.trigger_schedule(name, force=True)
    else:
        getattr(service, f"{action}_schedule")(name)
    return go_to("sweeps") if action == "remove" else go_to("schedules", name)
