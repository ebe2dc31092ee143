"""Serves the routes for studies, their trials and their events."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, PlainTextResponse, StreamingResponse
from starlette.concurrency import run_in_threadpool

from hpo.config.retraining import RetrainSpec
from hpo.config.study_file import StudySpec
from hpo.schemas.documents import StudyDocument, TrialDocument
from hpo.schemas.errors import NotFoundError, UnavailableError
from hpo.schemas.page import Page
from hpo.server import downloads
from hpo.server.access import identify
from hpo.server.inputs import Cursor, Limit, Name, Number, Service, Written, gives, takes
from hpo.server.problems import documented
from hpo.service import lifecycle
from hpo.service.planning import Draft, draft_study
from hpo.service.retraining import draft_retraining
from hpo.sweeps.schedules import Local
from trials.common.errors import InputError, shown
from trials.common.fields import validated

router = APIRouter(prefix="/v1/studies", tags=["Studies"], responses=documented(404, 409))
AcceptChanges = Annotated[bool, Query(description="Go on although the trainer's files changed.")]


def check_same_name(name: str, written: dict[str, Any]) -> None:
    if str(written.get("name")) != name:
        raise InputError(
            f"name is {shown(written.get('name'))}. Make it {shown(name)}, as in the path."
        )


@router.post(
    "",
    status_code=201,
    openapi_extra=takes(StudySpec, yaml=True),
    responses={200: {"model": StudyDocument, "description": "The same study again."}},
)
def create_study(written: Written, service: Service, response: Response) -> StudyDocument:
    """Queues a study. The body is a study file, in JSON or YAML. It is safe to repeat."""
    return _created(draft_study(written, service.context, None), service, response)


def _created(draft: Draft, service: Local, response: Response) -> StudyDocument:
    study, created = lifecycle.submit(service.context, draft, may_extend=False)
    response.status_code = 201 if created else 200
    response.headers["Location"] = f"/v1/studies/{quote(study.name)}"
    return service.described(study)


@router.patch("/{name}", openapi_extra=takes(StudySpec, yaml=True))
def extend_study(
    name: Name, written: Written, service: Service, accept_changes: AcceptChanges = False
) -> StudyDocument:
    """Gives a study a larger budget. The body is its study file, with nothing else changed.

    Its `priority` and `collaborators` may change too.
    """
    service.context.actor.require_owner("study", name, service.stored(name).owner)
    check_same_name(name, written)
    draft = draft_study(written, service.context, None)
    return service.submit_draft(draft, to_run_here=False, accept_changes=accept_changes)


@router.get("")
def list_studies(service: Service, limit: Limit = 20, cursor: Cursor = None) -> Page[StudyDocument]:
    """Lists the studies, newest first."""
    return service.studies(limit, cursor)


@router.get("/{name}")
def get_study(name: Name, service: Service) -> StudyDocument:
    """Returns the study, with its state, counts of trials, best trial, failures and result."""
    return service.study(name)


@router.delete("/{name}", status_code=204)
def delete_study(name: Name, service: Service) -> None:
    """Stops the study, and removes it with its trials and files."""
    service.delete(name)


@router.post("/{name}/pause")
def pause_study(name: Name, service: Service) -> StudyDocument:
    """Pauses the study, which frees its workers. Its trials keep their checkpoints."""
    return service.pause(name)


@router.post("/{name}/resume")
def resume_study(
    name: Name, service: Service, accept_changes: AcceptChanges = False
) -> StudyDocument:
    """Queues a paused or failed study again, or has an ended one train its lost policy again."""
    return service.resume(name, accept_changes=accept_changes)


@router.post("/{name}/cancel")
def cancel_study(name: Name, service: Service) -> StudyDocument:
    """Stops the study, and keeps its results."""
    return service.cancel(name)


@router.post(
    "/{name}/retrain",
    status_code=201,
    openapi_extra=takes(RetrainSpec, yaml=True),
    responses={200: {"model": StudyDocument, "description": "The same retraining again."}},
)
def retrain_study(
    name: Name, written: Written, service: Service, response: Response
) -> StudyDocument:
    """Queues a study that trains this one's winner again, and searches nothing.

    It is safe to repeat.
    """
    service.context.actor.require_owner("study", name, (source := service.stored(name)).owner)
    asked = validated(RetrainSpec, written)
    return _created(draft_retraining(service.context, source, asked), service, response)


@router.get("/{name}/params")
def get_params(
    name: Name,
    service: Service,
    as_space: Annotated[bool, Query(description="Spell lists as a study file must.")] = False,
) -> dict[str, Any]:
    """Returns the winner's exact parameters or, before there is a result, the best trial's."""
    return service.params(name, as_space=as_space)


@router.get(
    "/{name}/curves",
    response_class=Response,
    responses=gives("text/csv", "The columns env, seed, step and score."),
)
def get_curves(
    name: Name,
    service: Service,
    trial: Annotated[int | None, Query(ge=0, description="Another finalist's number.")] = None,
) -> Response:
    """Returns the scores of the winner's fresh seeds as they trained."""
    headers = downloads.attachment(f"{name}-curves.csv")
    return Response(service.curves(name, trial), media_type="text/csv", headers=headers)


@router.get("/{name}/trials")
def list_trials(
    name: Name, service: Service, limit: Limit = 100, cursor: Cursor = None
) -> Page[TrialDocument]:
    """Lists the search's trials in order, without the finalists' reruns."""
    return service.trials(name, limit, cursor)


@router.get("/{name}/trials/{number}")
def get_trial(name: Name, number: Number, service: Service) -> TrialDocument:
    """Returns one trial, with its epochs and the reason why it stopped."""
    return service.trial(name, number)


@router.get("/{name}/trials/{number}/log", response_class=PlainTextResponse)
def get_log(name: Name, number: Number, service: Service) -> str:
    """Returns what the trial's trainer printed. A very long log loses its middle.

    That of a user's own trainer is for the study's owner and the admins.
    """
    return service.log(name, number)


@router.get("/{name}/trials/{number}/config")
def get_replay(name: Name, number: Number, service: Service) -> dict[str, Any]:
    """Returns a study file for which `hpo train` repeats the trial."""
    return service.replay(name, number)


@router.get(
    "/{name}/bars",
    response_class=Response,
    responses=gives("application/octet-stream", "A safetensors file that `task.data` can name."),
)
def get_bars(name: Name, service: Service) -> Response:
    """Returns the study's own copy of its price bars, which replaying a trial needs."""
    study = service.stored(name)
    folder = service.context.home.study(study.uid).path
    path = study.plan.task.inputs(folder, test=True).get("bars")
    if path is None or not path.is_file():
        raise NotFoundError(f"The study {name!r} keeps no bars.")
    return FileResponse(path, media_type="application/octet-stream")


@router.get("/{name}/report", response_class=HTMLResponse)
def get_report(name: Name, service: Service) -> HTMLResponse:
    """Returns the study's report as one self-contained page."""
    return downloads.self_contained(service.report(name))


@router.get(
    "/{name}/policy",
    response_class=Response,
    responses=gives("application/zip", "The files that `hpo export` writes."),
)
def get_policy(name: Name, service: Service) -> Response:
    """Returns the study's policy or, before there is a result, that of its best trial."""
    return downloads.policy_archive(service, name)


@router.get(
    "/{name}/test-rows",
    response_class=Response,
    responses=gives("text/csv", "The columns that `hpo predict` writes."),
)
def get_test_rows(name: Name, service: Service) -> Response:
    """Returns what a market study's test traded, with a row for each bar of each instrument."""
    return downloads.test_rows(service, name)


@router.get("/{name}/importances")
def get_importances(name: Name, service: Service) -> dict[str, float]:
    """Returns each dimension's share of the importance (PED-ANOVA), largest first.

    The answer is empty while there are too few trials.
    """
    return service.importances(name)


events = APIRouter(prefix="/v1/studies", tags=["Studies"], responses=documented(404))

_POLL_SECONDS = 0.3
_POLLS_A_HEARTBEAT = 30
_ENDED = ("finished", "failed", "cancelled")
_LARGEST = 2**31 - 1


@events.get(
    "/{name}/events",
    response_class=Response,
    responses=gives("text/event-stream", "Events named `study`, `trial` and `epoch`.")
    | {204: {"description": "The study has ended, and there is no further event."}},
)
async def follow_events(
    request: Request,
    name: Name,
    service: Service,
    after: Annotated[int, Query(ge=0, le=_LARGEST, description="The last id already seen.")] = 0,
    follow: Annotated[bool, Query(description="False stops at the present.")] = True,
    last_event_id: Annotated[int | None, Header(ge=0, le=_LARGEST)] = None,
) -> Response:
    """Streams server-sent events, from the first or after `Last-Event-ID`, until the study ends."""
    study = await run_in_threadpool(service.stored, name)
    first = after if last_event_id is None else last_event_id
    if follow and study.state in _ENDED and first >= study.events:
        return Response(status_code=204)  # Nothing else stops a browser from reconnecting.
    return StreamingResponse(
        _stream(request, service, name, study.uid, first, follow),
        media_type="text/event-stream",
        headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
    )


async def _stream(
    request: Request, service: Local, name: str, uid: str, after: int, follow: bool
) -> AsyncIterator[str]:
    polls = 0
    while not request.app.state.stopping():
        with suppress(UnavailableError):
            if await identify(request) is None:  # The token has been revoked since.
                return
            try:
                study = await run_in_threadpool(service.stored, name)
                pending = study.uid == uid and study.events > after
                found = await run_in_threadpool(service.events, name, after) if pending else []
            except NotFoundError:
                return
            if found:
                after = found[-1].id
                yield "".join(
                    f"id: {e.id}\nevent: {e.kind}\ndata: {json.dumps(e.data)}\n\n" for e in found
                )
                continue
            if not follow or study.state in _ENDED or study.uid != uid:
                return
        if polls % _POLLS_A_HEARTBEAT == 0:
            yield ": waiting\n\n"  # Proxies close a connection that stays silent.
        polls += 1
        await asyncio.sleep(_POLL_SECONDS)
