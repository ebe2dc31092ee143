"""Serves the form that launches a study, a sweep or a schedule."""

import re
from contextlib import suppress
from itertools import chain, count
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import HTMLResponse

from hpo.config.dimensions import DimensionDocument, describe_dimensions, describe_space
from hpo.config.study_file import DEFAULT_AGENT, NO_AGENT
from hpo.reporting.sentences import datasets_of
from hpo.schemas.documents import ACTIVE_STATES
from hpo.schemas.errors import AccessError, ConflictError, NotFoundError
from hpo.server.inputs import Service
from hpo.server.pages import launch_data
from hpo.server.pages.dimension_fields import DimensionRow
from hpo.server.pages.launch_form import LaunchForm
from hpo.server.pages.rendering import go_to, page
from hpo.server.problems import refusal
from hpo.service import datasets, lifecycle
from hpo.service.planning import draft_study
from hpo.sweeps.schedules import Local
from trials.common.errors import InputError
from trials.common.files import is_whole, without_hash
from trials.common.task import KINDS
from trials.market.io.builtin import BUILTIN
from trials.market.io.hints import Hints
from trials.rl.agents.registry import AGENTS
from trials.rl.problem import problem_types

router = APIRouter(include_in_schema=False)


@router.get("/launch")
def launch_form(
    request: Request,
    service: Service,
    what: Literal["study", "sweep"] = "study",
    copy: str = "",
    winner: bool = False,
    dataset: Annotated[list[str] | None, Query()] = None,
    symbols: str = "",
) -> HTMLResponse:
    if not service.context.actor.writes:
        raise AccessError("This token can only look. Log in with one that has the role write.")
    form, note = LaunchForm(dataset=dataset or [], symbols=symbols), ""
    if copy:
        form, note = _copy_of(service, copy, from_winner=winner)
    form.what, form.kind, form.apart = what, form.kind or next(iter(KINDS)), True
    return _shown(request, service, form, note=note)


@router.post("/launch")
def launch(request: Request, service: Service, form: Annotated[LaunchForm, Form()]) -> Response:
    """Submits the form. A refused one comes back filled in, and keeps its uploads."""
    form.kind, more = form.kind or next(iter(KINDS)), dict[str, Any]()
    try:
        if form.step == "dimensions":
            return _shown(request, service, form)
        launch_data.take_uploads(service.context, form)
        if form.step == "check":
            more["reading"] = launch_data.reading(service.context, form)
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
                more["reading"] = launch_data.reading(service.context, form)
    return _shown(request, service, form, **more)


def _shown(request: Request, service: Local, form: LaunchForm, **more: Any) -> HTMLResponse:
    operator = service.context.operator
    kinds = [kind for kind in KINDS.values() if getattr(kind.task, "driven_by", "") != "caller"]
    replaced = set(map(without_hash, form.uploaded))
    others = (
        name
        for name in datasets.names(service.context)
        if name in BUILTIN or without_hash(name) not in replaced
    )
    listed = sorted({*others, *form.dataset, *form.uploaded})
    values = {
        "form": form,
        "kinds": kinds,
        "having": lambda key: " ".join(k.name for k in kinds if key in k.spec.model_fields),
        "agents": [*AGENTS, NO_AGENT],
        "datasets": sorted(listed, key=lambda name: name not in form.dataset),
        "operator": operator,
        "built_in": set(BUILTIN),
        **_dimensions(service, form, exact=form.step != "check" and request.method == "POST"),
        "environments": [each.rpartition(":")[2] for each in operator.environments or ()],
    }
    absent = dict.fromkeys(("reading", "note", "taken"))
    return page(request, "launch.html", **values | absent | more)


def _dimensions(service: Local, form: LaunchForm, *, exact: bool) -> dict[str, Any]:
    """Lists the dimensions. Only to be `exact` does it read the task, which may take seconds."""
    context, written, found = service.context, dict[str, Any](), list[DimensionDocument]()
    with suppress(InputError):
        written = form.study_file(context.limits, with_table=False) | {"name": "draft"}
    agent = str(written.get("agent") or form.agent or DEFAULT_AGENT)
    with suppress(InputError):
        kinds = problem_types()
        found = describe_space(agent, form.kind if form.kind in kinds else next(iter(kinds)))
    try:
        if exact and found:
            found = describe_dimensions(draft_study(written, context, None).plan.space)
    except InputError:
        exact = False
    given, fields = written.get("space"), form.model_extra or {}
    rows = [DimensionRow(d, fields, isinstance(given, dict) and d.name in given) for d in found]
    return {"dimensions": rows, "exact": exact}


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


def _copy_of(service: Local, name: str, *, from_winner: bool) -> tuple[LaunchForm, str]:
    """Returns the form for a study like this one, and what the user should know about that."""
    stored, context = service.stored(name), service.context
    document = service.described(stored)
    written, note = document.spec, f"These are the settings of {name}."
    if from_winner:
        written, note = written | {"warm_start": name}, f"{note} It will try its winner first."
    task = dict(written["task"])
    own = stored.plan.task.inputs(context.home.study(stored.uid).path, test=True).get("bars")
    # A request cannot name a file of the server's, a table from Python, or a dataset as it was.
    named = datasets_of(document)
    if named and not {*named, *stored.plan.datasets} <= {*datasets.still_held(context, stored)}:
        named, note = [], f"{note} Its dataset no longer holds the same bars."
        del task["dataset"]
    if own and is_whole(own) and not named:
        task = stored.plan.task.repeatable(task, own.parent)
        task = {k: value for k, value in task.items() if k not in ("data", *Hints.model_fields)}
        task["dataset"] = datasets.put_snapshot(context, name, own, basket="symbols" in task)
        note += " Its own copy of the bars is now the dataset that is ticked below."
    if task.pop("command", None) or task.pop("cwd", None) or stored.plan.driven_by == "caller":
        task.pop("cwd", None)
        note += " It ran code of its own, which a page may not name. Choose what to train with."
    return LaunchForm.copying(written | {"task": task}, _taken(service, name)[1]), note
