"""Describes the sweep file, key by key."""

from datetime import datetime
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, ConfigDict, Field

from trials.common.fields import Duration, Name, Section, Whole

_DEFAULT_KEEP = 30

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
_ADVICE = "Give five fields (minute, hour, day, month, weekday), as in '0 2 * * 1-5'"


def checked_cron(line: str) -> str:
    line = _SHORTHANDS.get(line.strip().lower(), " ".join(line.split()))
    if len(line.split()) != 5 or len(line) > 1_000:
        raise ValueError(_ADVICE)
    try:
        next(CronSim(line, datetime(2000, 1, 1)))
    except CronSimError as error:
        raise ValueError(f"{error}. {_ADVICE}") from None
    except StopIteration:
        raise ValueError(f"That day never comes. {_ADVICE}") from None
    return line


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}


def checked_zone(name: str) -> str:
    if zone := _zones().get(name.strip().lower()):
        return zone
    nearest = get_close_matches(name[:100].lower(), _zones(), n=1)
    hint = _zones()[nearest[0]] if nearest else "America/New_York"
    raise ValueError(f"That time zone is unknown. Use an IANA name, such as {hint}")


def next_firing(line: str, zone: str, after: float) -> float:
    """Returns the first time past `after` at which the cron `line` fires, in seconds since 1970.

    When the clocks change, a skipped time fires just after the jump, and a repeated one fires once.
    """
    # In the repeated hour, the next local time can be one that has passed already.
    firings = CronSim(line, datetime.fromtimestamp(after, ZoneInfo(zone)))
    return next(moment.timestamp() for moment in firings if moment.timestamp() > after)


class ScheduleSpec(Section):
    cron: Annotated[str, AfterValidator(checked_cron)] = Field(
        description="When it runs: minute, hour, day, month and weekday."
    )
    timezone: Annotated[str, AfterValidator(checked_zone)] = Field(
        "UTC", description="The zone of those times."
    )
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

    name: Name = Field(description="It begins the names of its studies.")
    study: dict[str, Any] = Field({}, description="A study file without a name.")
    matrix: dict[str, Any] = Field(
        {}, max_length=50, description="Keys of the study file, each with the values to try."
    )
    schedule: ScheduleSpec | None = None
    warm_start: bool = Field(False, description="Whether each study learns from its last run.")
    keep: Whole | None = Field(
        None, ge=1, le=100_000, description="The latest runs that keep their files; by default 30."
    )

    @property
    def runs_kept(self) -> int:
        return self.keep or (self.schedule and self.schedule.keep) or _DEFAULT_KEEP
