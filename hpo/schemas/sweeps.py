"""Defines sweeps and schedules, as they are stored and as the API returns them."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from hpo.schemas.access import ADMIN_NAME
from hpo.schemas.documents import ChampionRecord, StudyDocument, StudyState, Verdict
from trials.market.data.segments import Listing


class Cell(BaseModel):
    key: str
    """Names one combination of the matrix, and is the same in every run of the sweep."""
    values: dict[str, Any]
    study: str
    content: str | None = None
    """The hash of the study's price bars, or the reason why they could not be read."""
    unread: bool = False


class RunBody(BaseModel):
    version: Literal[1] = 1
    written: dict[str, Any]
    cells: list[Cell]
    keep: int
    resting: list[str] = []
    """The cells that needed no new search, and so have no study in this run."""


@dataclass
class SweepRun:
    id: int
    name: str
    number: int
    body: RunBody
    created: float
    ended: float | None
    owner: str = ADMIN_NAME


STILL_GOING = "is still going"


class Firing(BaseModel):
    time: str
    outcome: Literal["started", "skipped", "failed"]
    reason: str | None = None
    run: int | None = None
    problems: list[str] = Field([], description="The cells whose bars or orders failed, and why.")


class CellOrder(BaseModel):
    """Describes one of the `orders` of `hpo predict`. Sizes are shares of the whole equity."""

    symbol: str | None = Field(description="It is null unless the cell is a basket.")
    time: str
    target: float = Field(description="The position to hold.")
    position: float = Field(description="What the champion itself holds before the order.")
    side: str
    size: float
    order_type: str
    urgency: str
    price: float | None
    action: int
    warnings: list[str]


class CellOrders(BaseModel):
    """Gives a champion's target positions on its cell's latest bars."""

    cell: str
    study: str = Field(description="The champion.")
    time: str | None = Field(None, description="That of the last bar behind the orders.")
    orders: list[CellOrder] = []
    record: ChampionRecord | None = None
    warnings: list[str] = []
    problem: str | None = Field(None, description="Why the last firing gave no fresh orders.")


class ScheduleBody(BaseModel):
    version: Literal[1] = 1
    written: dict[str, Any]
    folder: str | None
    """The folder of the sweep file, or None if the sweep came in a request."""
    files: list[str]
    """The files that the globs last matched, kept so that a missing one is noticed."""
    firings: list[Firing] = []
    seen: dict[str, list[Listing]] = {}
    """The extent of each cell's bars at the last firing that accepted them."""
    orders: dict[str, CellOrders] = {}
    published: float = 0
    """The time at which the orders last changed."""
    deleted_runs: int = 0
    """The runs up to this number were deleted with its sweep. Their numbers are not used again."""


@dataclass
class Schedule:
    name: str
    body: ScheduleBody
    next_firing: float | None
    """The time of the next firing, or None while the schedule is paused."""
    version: str = ""
    """Changes with every write, so that if two services fire the schedule, only one commits."""
    owner: str = ADMIN_NAME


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
    deleted_runs: int = Field(0, description="The runs up to this number have been deleted.")
    firings: list[Firing] = Field(description="Newest first.")
    champions: list[Champion] = []
    orders: list[CellOrders] = Field([], description="Those of each champion.")
    spec: dict[str, Any]
    owner: str = ADMIN_NAME
