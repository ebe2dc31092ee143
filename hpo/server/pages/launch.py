"""Serves the form that launches a study, a sweep or a schedule."""

import re
from contextlib import suppress
from itertools import chain, count
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import HTMLResponse

from hpo.config.study_file import NO_AGENT
from hpo.reporting.sentences import datasets_of
from hpo.schemas.documents import ACTIVE_STATES, DataDocument
from hpo.schemas.errors import AccessError, ConflictError, NotFoundError
from hpo.server.inputs import Service
from hpo.server.pages.datasets import Upload
from hpo.server.pages.launch_form import LaunchForm
from hpo.server.pages.rendering import go_to, page
from hpo.server.problems import refusal
from hpo.service import datasets, lifecycle
from hpo.service.planning import draft_study
from hpo.sweeps.schedules import Local
from trials.common.errors import InputError, shown
from trials.common.fields import validated
from trials.common.files import is_whole
from trials.common.task import KINDS
from trials.market.io.hints import Hints
from trials.rl.agents.registry import AGENTS

router = APIRouter(include_in_schema=False)


@router.get("/launch")
def launch_form(
    request: Request,
    service: Service,
    what: Literal["study", "sweep"] = "study",
    copy: str = "",
    dataset: Annotated[list[str] | None, Query()] = None,
) -> HTMLResponse:
    if not service.context.actor.writes:
        raise AccessError("This token can only look. Log in with one that has the role write.")
    form, note = _copy_of(service, copy) if copy else (LaunchForm(dataset=dataset or []), "")
    form.what, form.kind, form.apart = what, form.kind or next(iter(KINDS)), True
    return _shown(request, service, form, note=note)


@router.post("/launch")
def launch(request: Request, service: Service, form: Annotated[LaunchForm, Form()]) -> Response:
    """Submits the form. A refused one comes back filled in, and keeps its uploads."""
    form.kind, more = form.kind or next(iter(KINDS)), dict[str, Any]()
    try:
        _take_uploads(service, form)
        if form.step == "check":
            more["reading"] = _reading(service, form)
        elif form.what == "sweep":
            return _launch_sweep(service, form.whole_file(service.context.limits))
        else:
            return _launch_study(service, form.whole_file(service.context.limits))
    except InputError as error:
        more |= refusal(request, error)
        if isinstance(error, ConflictError) and form.what == "study":
            more["taken"], form.name = _taken(service, form.name.strip())
        if form.step == "launch":
            with suppress(InputError):
                more["reading"] = _reading(service, form)
    return _shown(request, service, form, **more)


def _shown(request: Request, service: Local, form: LaunchForm, **more: Any) -> HTMLResponse:
    operator = service.context.operator
    kinds = [kind for kind in KINDS.values() if getattr(kind.task, "driven_by", "") != "caller"]
    listed = sorted({*datasets.names(service.context), *form.dataset})
    values = {
        "form": form,
        "kinds": kinds,
        "having": lambda key: " ".join(k.name for k in kinds if key in k.spec.model_fields),
        "agents": [*AGENTS, NO_AGENT],
        "datasets": sorted(listed, key=lambda name: name not in form.dataset),
        "operator": operator,
        "environments": [each.rpartition(":")[2] for each in operator.environments or ()],
    }
    absent = dict.fromkeys(("reading", "note", "taken"))
    return page(request, "launch.html", **values | absent | more)


def _take_uploads(service: Local, form: LaunchForm) -> None:
    """Turns the form's uploads into datasets, and ticks them. Those that are refused stay held."""
    context, chosen = service.context, form.dataset
    if not form.takes("dataset"):
        form.held = []
    elif files := form.files:
        form.held = [Upload.hold(context, f.file, f.filename or "").ticket for f in files]
        if chosen and form.step == "launch":
            raise InputError(
                f"A file is uploaded, and the dataset {shown(chosen[0])} is ticked too. Untick one "
                "of them, or launch again to trade both as a basket."
            )
    for ticket in list(form.held):
        task = form.study_file(context.limits)["task"]
        stored = Upload.of_ticket(ticket).store(context, _hints(task), basket="symbols" in task)
        form.held.remove(ticket)
        form.dataset = list(dict.fromkeys([*form.dataset, stored.name]))


def _hints(task: dict[str, Any]) -> Hints:
    return validated(Hints, {key: task[key] for key in Hints.model_fields if key in task}, "task")


def _reading(service: Local, form: LaunchForm) -> DataDocument | None:
    if not (form.takes("dataset") and form.dataset) or form.held:
        return None
    task = form.study_file(service.context.limits)["task"]
    asked = {"kind": form.kind, "dataset": form.dataset, "symbols": task.get("symbols")}
    symbols = getattr(validated(KINDS[form.kind].spec, asked, "task"), "symbols", None)
    return datasets.read(service.context, form.dataset, _hints(task), symbols)


def _launch_study(service: Local, written: dict[str, Any]) -> Response:
    context = service.context
    study, created = lifecycle.submit(
        context, draft_study(written, context, None), may_extend=False
    )
    if not created and study.state not in ACTIVE_STATES:  # Otherwise it was a double click.
        raise ConflictError(f"This very study exists, and is {study.state}.")
    return go_to("studies", study.name)


def _launch_sweep(service: Local, written: dict[str, Any]) -> Response:
    if written.get("schedule"):
        return go_to("schedules", service.add_schedule(written, None, may_change=False)[0].name)
    sweep, created = service.submit_sweep(written, None, may_change=False)
    if not created and sweep.state not in ACTIVE_STATES:
        raise ConflictError(f"This very sweep exists, and is {sweep.state}. Use another name.")
    return go_to("sweeps", sweep.name)


def _taken(service: Local, name: str) -> tuple[str | None, str]:
    """Returns the name if a study has it, and the first name like it that none has."""
    stem, taken = re.sub(r"-\d{1,3}$", "", name)[: service.context.limits.name_length - 6], None
    for free in chain([name], (f"{stem}-{number}" for number in count(2))):
        try:
            service.stored(free)
        except NotFoundError:
            break
        taken = name
    return taken, free


def _copy_of(service: Local, name: str) -> tuple[LaunchForm, str]:
    """Returns the form for a study like this one, and what the user should know about that."""
    stored, context = service.stored(name), service.context
    document = service.described(stored)
    written, note = document.spec, f"These are the settings of {name}."
    task = dict(written["task"])
    own = stored.plan.task.inputs(context.home.study(stored.uid).path, test=True).get("bars")
    # A file of the server's, or a table that Python handed over, cannot be named in a request.
    named = set(datasets_of(document))
    if own and is_whole(own) and not (named and named <= set(datasets.names(context))):
        task = stored.plan.task.repeatable(task, own.parent)
        task = {k: value for k, value in task.items() if k not in ("data", *Hints.model_fields)}
        task["dataset"] = datasets.put_snapshot(context, name, own, basket="symbols" in task)
        note += " Its own copy of the bars is now the dataset that is ticked below."
    if task.pop("command", None) or task.pop("cwd", None) or stored.plan.driven_by == "caller":
        task.pop("cwd", None)
        note += " It ran code of its own, which a page may not name. Choose what to train with."
    return LaunchForm.copying(written | {"task": task}, _taken(service, name)[1]), note
