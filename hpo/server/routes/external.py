"""Serves outside workers: programs that ask, report and tell, and `hpo worker`."""

from contextlib import ExitStack
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from hpo.backends.exchange import Update
from hpo.schemas.ask_tell import Advice, EpochReport, FinalReport, LeasedTrial
from hpo.schemas.documents import TrialDocument
from hpo.server.inputs import Name, Number, Service, gives, json_body, takes
from hpo.server.problems import documented
from hpo.service import external, worker_files, workers

router = APIRouter(prefix="/v1/studies", tags=["Outside workers"], responses=documented(404, 409))


@router.post(
    "/{name}/ask",
    response_model=LeasedTrial,
    responses={204: {"description": "Every trial is with another worker. Ask again later."}},
)
def ask(name: Name, service: Service) -> LeasedTrial | Response:
    """Leases out a trial to train. It answers 409 if the study has ended or is paused."""
    return external.ask(service.context, name) or Response(
        status_code=204, headers={"Retry-After": "2"}
    )


@router.post("/{name}/trials/{number}/report", openapi_extra=takes(EpochReport))
def report(
    name: Name,
    number: Number,
    sent: Annotated[EpochReport, Depends(json_body(EpochReport))],
    service: Service,
) -> Advice:
    """Reports an epoch, and renews the lease.

    It answers 409 if the attempt has lost the lease. It is safe to repeat.
    """
    return Advice(stop=external.report(service.context, name, number, sent))


@router.post("/{name}/trials/{number}/tell", openapi_extra=takes(FinalReport))
def tell(
    name: Name,
    number: Number,
    sent: Annotated[FinalReport, Depends(json_body(FinalReport))],
    service: Service,
) -> TrialDocument:
    """Ends the trial with a score or an error. It is safe to repeat."""
    return external.tell(service.context, name, number, sent)


_JSON = "application/json"
_OURS = "For `hpo worker` of the same release. It is not meant for other programs."
_ZIP = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
_OBJECT = {"required": True, "content": {_JSON: {"schema": {"type": "object"}}}}


@router.get("/{name}/brief", response_class=Response, responses=gives(_JSON, _OURS))
def get_brief(name: Name, service: Service) -> Response:
    """Tells `hpo worker` what it needs to know of a study before it asks for a run."""
    return Response(workers.brief(service.context, name).model_dump_json(), media_type=_JSON)


@router.post(
    "/{name}/exchange",
    response_class=Response,
    responses=gives(_JSON, _OURS),
    openapi_extra={"requestBody": _OBJECT},
)
def exchange(
    name: Name, sent: Annotated[Update, Depends(json_body(Update))], service: Service
) -> Response:
    """Hears how the runs of `hpo worker` are going, and leases out more. It is safe to repeat."""
    orders = workers.exchange(service.context, name, sent)
    return Response(orders.model_dump_json(), media_type=_JSON)


@router.put("/{name}/trials/{number}/files", status_code=204, openapi_extra={"requestBody": _ZIP})
async def put_files(
    name: Name,
    number: Number,
    attempt: Annotated[int, Query(examples=[1])],
    request: Request,
    service: Service,
) -> None:
    """Takes what a run saved, as a zip archive, if the study has asked `hpo worker` for it."""
    with ExitStack() as stack:
        receiving = worker_files.receiving(service.context, name, number)
        archive = await run_in_threadpool(stack.enter_context, receiving)
        with archive.open("wb") as file:
            async for chunk in request.stream():
                await run_in_threadpool(file.write, chunk)
        await run_in_threadpool(worker_files.put, service.context, name, number, attempt, archive)
