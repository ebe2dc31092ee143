"""Defines what an outside worker sends and receives in ask, report and tell."""

from pydantic import BaseModel, ConfigDict, Field

from hpo.schemas.documents import TrialDocument
from trials.common.contract import MAX_EPOCHS
from trials.common.fields import Number, Whole


class LeasedTrial(TrialDocument):
    source: int = Field(description="The trial that a rerun repeats. In the search, its `number`.")
    attempt: int = Field(description="Send it with every report and with the end.")
    lease_seconds: float = Field(description="Stay silent for longer, and the trial is lost.")
    last_epoch: int = Field(description="The furthest that an earlier attempt reported.")
    planned_epochs: int


class EpochReport(BaseModel):
    """Reports one epoch of a trial. Sending the same report again only renews the lease.

    Any further number is a metric, whether it stands in `metrics` or beside the score.
    """

    __pydantic_extra__: dict[str, Number] = Field(init=False)

    model_config = ConfigDict(
        extra="allow",
        json_schema_extra={"examples": [{"attempt": 1, "epoch": 2, "score": 0.41, "loss": 0.03}]},
    )

    attempt: Whole
    epoch: Whole = Field(ge=1, le=MAX_EPOCHS)
    score: Number | None = Field(description="Null stands for a score that is not finite.")
    loss: Number | None = None
    grad_norm: Number | None = None
    metrics: dict[str, Number] = {}


class Advice(BaseModel):
    stop: bool = Field(description="True once the trial has ended; a tell is then not needed.")


class FinalReport(BaseModel):
    """Ends a trial. With neither `score` nor `error`, the reported epochs give the score."""

    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"attempt": 1, "score": 0.52}]}
    )

    attempt: Whole
    score: Number | None = None
    error: str | None = None
    metrics: dict[str, Number] = {}
