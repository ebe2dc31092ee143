"""Defines the documents of a sweep and of a schedule."""

from typing import Any

from pydantic import BaseModel, Field

from hpo.domain.access import ADMIN_NAME
from hpo.domain.documents import StudyDocument, StudyState, Verdict
from hpo.domain.sweep import CellOrders, Firing


class Entry(StudyDocument):
    cell: str = Field(description="Its name in the sweep, the same in every run.")
    values: dict[str, Any] = Field(description="What the matrix set.")
    corrected_verdict: Verdict | None = Field(description="Allowing for the size of the sweep.")
    corrected_p_value: float | None
    previous_verdict: Verdict | None = Field(description="The cell's verdict in the run before.")


class SweepDocument(BaseModel):
    name: str
    state: StudyState
    run: int
    spec: dict[str, Any]
    created: str
    studies: list[Entry] = Field(description="Best first.")
    owner: str = ADMIN_NAME


class Champion(BaseModel):
    """Names a cell's newest study with an edge after correction."""

    cell: str
    study: str
    run: int
    retires: str = Field(description="It is retired then, unless a later run finds an edge.")


class ScheduleDocument(BaseModel):
    name: str
    state: str = Field(description="`active` or `paused`.")
    cron: str
    timezone: str
    next_firing: str | None
    last_outcome: str | None = Field(description="The last firing and its run, in words.")
    runs: int
    firings: list[Firing] = Field(description="Newest first.")
    champions: list[Champion] = []
    orders: list[CellOrders] = Field([], description="Those of each champion.")
    spec: dict[str, Any]
    owner: str = ADMIN_NAME
