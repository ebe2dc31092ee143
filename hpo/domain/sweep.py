"""A sweep's runs and its schedule, as the service remembers them."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel


class Cell(BaseModel):
    key: str
    """The same in every run of the sweep."""
    values: dict[str, Any]
    study: str
    content: str | None = None
    """The hash of its bars, or why they could not be read."""
    unread: bool = False


class RunBody(BaseModel):
    version: Literal[1] = 1
    written: dict[str, Any]
    cells: list[Cell]
    keep: int


@dataclass
class Run:
    id: int
    name: str
    number: int
    body: RunBody
    created: float
    ended: float | None


class Firing(BaseModel):
    time: str
    outcome: Literal["started", "skipped", "failed"]
    reason: str | None = None
    run: int | None = None


class ScheduleBody(BaseModel):
    version: Literal[1] = 1
    written: dict[str, Any]
    folder: str | None
    """That of the sweep file; None if it came in a request."""
    files: list[str]
    """What its globs last matched, so that a file which goes missing is noticed."""
    firings: list[Firing] = []


@dataclass
class Schedule:
    name: str
    body: ScheduleBody
    next_firing: float | None
    """None while it is paused."""
    version: str = ""
    """Changes with every write, so that of two services that fire it, only one can commit."""
