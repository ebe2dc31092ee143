"""Serves ask, report and tell to outside workers."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from hpo.schemas.ask_tell import Advice, EpochReport, FinalReport, LeasedTrial
from hpo.schemas.documents import TrialDocument
from hpo.server.inputs import Name, Number, Service, json_body, takes
from hpo.server.problems import documented
from hpo.service import external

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
