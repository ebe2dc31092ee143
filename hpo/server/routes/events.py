"""Streams a study's events as they happen."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from hpo.schemas.errors import NotFoundError, UnavailableError
from hpo.server.access import identify
from hpo.server.inputs import Name, Service, gives
from hpo.server.problems import documented
from hpo.sweeps.schedules import Local

router = APIRouter(prefix="/v1/studies", tags=["Studies"], responses=documented(404))

_POLL_SECONDS = 0.3
_POLLS_A_HEARTBEAT = 30
_ENDED = ("finished", "failed", "cancelled")
_LARGEST = 2**31 - 1


@router.get(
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
                events = await run_in_threadpool(service.events, name, after) if pending else []
            except NotFoundError:
                return
            if events:
                after = events[-1].id
                yield "".join(
                    f"id: {e.id}\nevent: {e.kind}\ndata: {json.dumps(e.data)}\n\n" for e in events
                )
                continue
            if not follow or study.state in _ENDED or study.uid != uid:
                return
        if polls % _POLLS_A_HEARTBEAT == 0:
            yield ": waiting\n\n"  # Proxies close a connection that stays silent.
        polls += 1
        await asyncio.sleep(_POLL_SECONDS)
