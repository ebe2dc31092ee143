"""Describes the sweep file, key by key."""

from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from hpo.specs.cron import checked_cron, checked_zone
from trials.fields import Duration, Name, Section, Whole

_DEFAULT_KEEP = 30


class ScheduleSpec(Section):
    cron: Annotated[str, AfterValidator(checked_cron)]
    timezone: Annotated[str, AfterValidator(checked_zone)] = "UTC"
    keep: Whole | None = Field(
        None, ge=1, le=100_000, description="The same as the sweep's `keep`."
    )
    champion_age: Duration = Field(90 * 86_400, description="A champion is retired at this age.")
    retune: Duration = Field(
        30 * 86_400, description="A cell whose file only gains bars is searched again after this."
    )


class SweepSpec(Section):
    """Describes a sweep file, which makes one study for each combination of the matrix."""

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
