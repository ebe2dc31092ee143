"""Defines a sweep's runs and its schedule, as the service stores them."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from hpo.domain.access import ADMIN_NAME


class Cell(BaseModel):
    key: str
    """It names one combination of the matrix, and is the same in every run of the sweep."""
    values: dict[str, Any]
    study: str
    content: str | None = None
    """It is the hash of the study's price bars, or the reason why they could not be read."""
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
    owner: str = ADMIN_NAME


class Firing(BaseModel):
    time: str
    outcome: Literal["started", "skipped", "failed"]
    reason: str | None = None
    run: int | None = None


class ScheduleBody(BaseModel):
    version: Literal[1] = 1
    written: dict[str, Any]
    folder: str | None
    """It is the folder of the sweep file, or None if the sweep came in a request."""
    files: list[str]
    """These are the files that the globs last matched, kept so that a missing one is noticed."""
    firings: list[Firing] = []


@dataclass
class Schedule:
    name: str
    body: ScheduleBody
    next_firing: float | None
    """It is the time of the next firing, or None while the schedule is paused."""
    version: str = ""
    """It changes with every write, so that if two services fire the schedule, only one commits."""
    owner: str = ADMIN_NAME
