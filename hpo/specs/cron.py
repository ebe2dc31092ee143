"""Checks cron lines and time zones, and works out when a schedule fires."""

from datetime import datetime
from difflib import get_close_matches
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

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
