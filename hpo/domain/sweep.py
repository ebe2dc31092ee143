"""The sweep file, and a run of it as the service remembers it."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from hpo.domain.cron import checked_cron, checked_zone
from hpo.domain.fields import Name, Section, Whole

_DEFAULT_KEEP = 30


class ScheduleSpec(Section):
    cron: Annotated[str, AfterValidator(checked_cron)]
    timezone: Annotated[str, AfterValidator(checked_zone)] = "UTC"
    keep: Whole | None = Field(
        None, ge=1, le=100_000, description="The same as the sweep's `keep`."
    )


class SweepSpec(Section):
    """A sweep file: one study for each combination of the matrix."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "name": "nightly",
                    "study": {"task": {"kind": "market"}, "budget": {"trials": 30}},
                    "matrix": {"task.dataset": ["nasdaq", "planted"]},
                    "schedule": {"cron": "0 2 * * 1-5", "timezone": "America/New_York"},
                    "warm_start": True,
                }
            ]
        }
    )

    name: Name
    study: dict[str, Any] = Field({}, description="A study file without a name.")
    matrix: dict[str, Any] = Field({}, max_length=50)
    schedule: ScheduleSpec | None = None
    warm_start: bool = False
    keep: Whole | None = Field(None, ge=1, le=100_000, description="Runs that keep their files.")

    @property
    def runs_kept(self) -> int:
        return self.keep or (self.schedule and self.schedule.keep) or _DEFAULT_KEEP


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
