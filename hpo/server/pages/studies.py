"""Serves the pages that list, show, compare and control studies."""

from contextlib import suppress
from typing import Annotated, Any, Literal, get_args

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from hpo.reporting import charts, tables
from hpo.reporting.comparison import result_rows
from hpo.reporting.page import figure_data, progress_figures, seed_figures
from hpo.reporting.sentences import winner_of
from hpo.schemas.documents import StudyState
from hpo.schemas.errors import AccessError, ConflictError
from hpo.schemas.run import Reason, State
from hpo.server import browsing, downloads
from hpo.server.inputs import Cursor, Name, Number, Service
from hpo.server.pages.launch_form import budget_of, filled, whole_number
from hpo.server.pages.rendering import address, go_to, page
from hpo.server.problems import refusal
from hpo.service import datasets, lifecycle
from hpo.service.winners import finalists_curves
from hpo.storage.study import Study
from hpo.sweeps.schedules import Local
from trials.common.errors import InputError

router = APIRouter(include_in_schema=False)

_STUDIES, _TRIALS = 20, 50
_MOST_PARAMETERS = 6
_CHARTS_KEPT, _RACE_REFRESH_SECONDS = 32, 5
_SHOWN_LOG = 20_000
_FILTERS = (*get_args(State), *(each for group in get_args(Reason) for each in get_args(group)))

_charts: dict[tuple[str, int, int], tuple[dict[str, Any], int]] = {}
"""The charts of a study as of an event, since every open page asks again and again."""


class TrialView(BaseModel):
    show: str = ""
    sort: browsing.TrialOrder = "number"
    order: Literal["asc", "desc"] = "desc"
    page: int = Field(1, ge=1, le=10**6)


@router.get("/")
def home(
    request: Request, service: Service, q: str = "", state: str = "", cursor: Cursor = None
) -> HTMLResponse:
    found = browsing.find_studies(service.context, q, state, _STUDIES, cursor)
    asked = {"q": q, "state": state, "cursor": cursor}
    return page(request, "studies.html", studies=found, states=get_args(StudyState), **asked)


@router.get("/compare")
def compare(
    request: Request, service: Service, study: Annotated[list[str] | None, Query()] = None
) -> HTMLResponse:
    if len(names := list(dict.fromkeys(study or ()))) < 2:
        raise InputError("Tick two or more studies in the list, then press Compare.")
    comparison, stored = service.compare(*names), [service.stored(name) for name in names]
    trials = {each.name: browsing.charted_trials(service.context, each) for each in stored}
    signs = {each.name: each.plan.sign for each in stored}
    figures = figure_data({"race": charts.best_so_far(trials, signs)})
    rows = result_rows(comparison.studies)
    return page(
        request, "compare.html", names=names, comparison=comparison, rows=rows, figures=figures
    )


@router.get("/studies/{name}")
def study(
    request: Request, name: Name, service: Service, view: Annotated[TrialView, Query()]
) -> HTMLResponse:
    return _study(request, service, name, view)


def _study(
    request: Request, service: Local, name: str, view: TrialView, **more: Any
) -> HTMLResponse:
    stored, context = service.stored(name), service.context
    rows = slice((view.page - 1) * _TRIALS, view.page * _TRIALS)
    trials, count = browsing.sorted_trials(
        context, stored, view.show, view.sort, view.order == "desc", rows
    )
    searched = [each.name for each in stored.plan.space.searched()]
    run, (figures, charted) = browsing.run_of(context, stored), _figures(service, stored)
    values = {
        "study": service.described(stored),
        "stored": stored,
        "run": run,
        "scheduled": run and browsing.has_schedule(context, run.name),
        "searched": searched,
        "columns": searched if len(searched) <= _MOST_PARAMETERS else [],
        "filters": _FILTERS,
        "typed": None,
        "retraining": None,
        "fixed": service.params(name, as_space=True) if stored.progress.leader else {},
        "held": datasets.still_held(context, stored),
    }
    listed = {"trials": trials, "count": count, "first": rows.start, "view": view}
    return page(request, "study.html", figures=figures, charted=charted, **values | listed | more)


def _figures(service: Local, stored: Study) -> tuple[dict[str, Any], int]:
    """Returns the study's charts, and the number of trials in them."""
    racing = stored.stage == "finalists"  # Reruns make no events.
    key = stored.uid, stored.events, int(stored.seconds // _RACE_REFRESH_SECONDS) * racing
    if not (found := _charts.get(key)):
        trials = browsing.charted_trials(service.context, stored)
        figures = seed_figures(stored, finalists_curves(service.context, stored))
        _charts[key] = found = figure_data(figures | progress_figures(stored, trials)), len(trials)
        for old in list(_charts)[:-_CHARTS_KEPT]:
            _charts.pop(old, None)
    return found


@router.post("/studies/{name}/extend")
def extend(
    request: Request,
    name: Name,
    service: Service,
    trials: Annotated[str, Form()] = "",
    time: Annotated[str, Form()] = "",
) -> Response:
    service.context.actor.require_owner("study", name, service.stored(name).owner)
    try:
        lifecycle.extend(service.context, name, budget_of(trials, time))
    except InputError as error:
        typed = {"trials": trials, "time": time}
        return _study(request, service, name, TrialView(), typed=typed, **refusal(request, error))
    return go_to("studies", name)


class RetrainForm(BaseModel):
    new_name: str = ""
    steps: str = ""
    seeds: str = ""


@router.post("/studies/{name}/retrain")
def retrain(
    request: Request, name: Name, service: Service, form: Annotated[RetrainForm, Form()]
) -> Response:
    options = filled(steps=form.steps.strip(), seeds=whole_number(form.seeds))
    try:
        made = service.retrain(name, form.new_name.strip(), **options)
    except InputError as error:
        return _study(
            request, service, name, TrialView(), retraining=form, **refusal(request, error)
        )
    return go_to("studies", made.name)


@router.post("/studies/{name}/{action}")
def control(
    request: Request,
    name: Name,
    action: Literal["pause", "resume", "accept", "cancel", "delete"],
    service: Service,
) -> Response:
    try:
        if action == "accept":
            service.resume(name, accept_changes=True)
        else:
            getattr(service, action)(name)
    except ConflictError as error:
        return _study(request, service, name, TrialView(), **refusal(request, error))
    return go_to() if action == "delete" else go_to("studies", name)


@router.get("/studies/{name}/report")
def report(name: Name, service: Service) -> HTMLResponse:
    return downloads.self_contained(service.report(name, back=address("studies", name)))


@router.get("/studies/{name}/trials.csv")
def trials_csv(name: Name, service: Service) -> Response:
    text = tables.trials_csv(list(service.trials(name, 1_000)), winner_of(service.study(name)))
    headers = downloads.attachment(f"{name}-trials.csv")
    return Response(text, media_type="text/csv", headers=headers)


@router.get("/studies/{name}/trials/{number}")
def trial(request: Request, name: Name, number: Number, service: Service) -> HTMLResponse:
    found, log = service.trial(name, number), ""
    with suppress(AccessError):
        log = service.log(name, number)[-_SHOWN_LOG:]
    return page(request, "trial.html", study=service.study(name), trial=found, log=log)
