"""Serves the pages about studies and workers, and the form that launches a study."""

import shutil
from pathlib import PurePath
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Form, Request, Response, UploadFile
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BaseModel

from hpo.api.inputs import Cursor, Name, Number, Service
from hpo.api.pages.rendering import page
from hpo.api.problems import status_of, words_for
from hpo.service import datasets, lifecycle
from hpo.service.local import Local
from hpo.service.planning import draft_study
from hpo.specs import yaml_files
from hpo.specs.uploads import dataset_name
from hpo.store.workers import live_workers
from trials.errors import InputError

router = APIRouter(include_in_schema=False)

_ROWS = 50


class Launch(BaseModel):
    name: str = ""
    bars: UploadFile | str | None = None
    dataset: str = "nasdaq"
    features: str = ""
    trials: str = ""
    time: str = ""
    more: str = ""


@router.get("/")
def home(request: Request, service: Service, cursor: Cursor = None) -> HTMLResponse:
    return _home(request, service, Launch(), cursor=cursor)


def _home(
    request: Request,
    service: Local,
    form: Launch,
    error: InputError | None = None,
    cursor: str | None = None,
) -> HTMLResponse:
    return page(
        request,
        "studies.html",
        status_of(error) if error else 200,
        studies=service.studies(_ROWS, cursor),
        datasets=datasets.names(service.context),
        form=form,
        error=error and words_for(request, error),
    )


@router.post("/launch")
def launch(request: Request, service: Service, form: Annotated[Launch, Form()]) -> Response:
    """Submits the form's study. A refused form comes back filled in, and keeps its upload.

    The upload is kept as a dataset, which the form then names.
    """
    context = service.context
    try:
        if not isinstance(form.bars, str | None) and form.bars.filename:
            form.dataset = _upload(service, form.bars)
        written = _study_file(form, service)
        study, _ = lifecycle.submit(context, draft_study(written, context, None), may_extend=False)
    except InputError as error:
        return _home(request, service, form, error)
    return RedirectResponse(f"/studies/{quote(study.name)}", 303)


def _upload(service: Local, bars: UploadFile) -> str:
    with datasets.receiving(service.context) as upload:
        with upload.open("wb") as file:
            shutil.copyfileobj(bars.file, file)
        name = dataset_name(PurePath(bars.filename or "").stem, upload)
        datasets.put(service.context, name, upload)
    return name


def _study_file(form: Launch, service: Local) -> dict[str, Any]:
    more, limits = form.more.strip().encode(), service.context.limits
    written = yaml_files.parse(more, limits, "More settings") if more else {}
    task: dict[str, Any] = {"kind": "market", "dataset": form.dataset}
    if features := [name.strip() for name in form.features.split(",") if name.strip()]:
        task["features"] = features
    trials, budget = form.trials.strip(), dict[str, Any]()
    if trials:
        budget["trials"] = (
            int(trials) if trials.isascii() and trials.isdigit() and len(trials) < 20 else trials
        )
    if form.time.strip():
        budget["time"] = form.time.strip()
    for key, fields in (("task", task), ("budget", budget)):
        given = written.get(key) or {}
        # Settings that name another kind of task replace the form's task.
        if isinstance(given, dict) and given.get("kind") in (None, fields.get("kind")):
            written[key] = fields | given
    return {**written, "name": form.name.strip()}


@router.get("/studies/{name}")
def study(request: Request, name: Name, service: Service, cursor: Cursor = None) -> HTMLResponse:
    stored = service.stored(name)
    return page(
        request,
        "study.html",
        study=service.described(stored),
        has_policy=stored.policy_trial and not stored.plan.kind.ask_and_tell,
        optuna_id=stored.optuna_id,
        trials=service.trials(name, 2 * _ROWS, cursor),
    )


@router.post("/studies/{name}/{action}")
def control(
    name: Name, action: Literal["pause", "resume", "cancel", "delete"], service: Service
) -> Response:
    getattr(service, action)(name)
    return RedirectResponse("/" if action == "delete" else f"/studies/{quote(name)}", 303)


@router.get("/studies/{name}/trials/{number}")
def trial(request: Request, name: Name, number: Number, service: Service) -> HTMLResponse:
    found, log = service.trial(name, number), service.log(name, number)
    return page(request, "trial.html", name=name, trial=found, log=log[-20_000:])


@router.get("/workers")
def workers(request: Request, service: Service) -> HTMLResponse:
    return page(request, "workers.html", workers=live_workers(service.context.database))
