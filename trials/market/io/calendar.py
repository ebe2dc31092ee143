"""Reads one date, or one time of day, from its text."""

import datetime
import re
from typing import NamedTuple

from trials.market.data.series import NANOSECONDS
from trials.market.io.vocabulary import month_of

_WORD = "[A-Za-zÀ-ÿА-я]{3,12}"
_DAY = r"[0-9]{1,2}(?:st|nd|rd|th|er|\.)?"
_YEAR = "'?(?:[0-9]{4}|[0-9]{2})"
_DATES = (
    "[0-9]{1,4} ?[-/.年년] ?[0-9]{1,2} ?[-/.月월] ?(?:[0-9]{4}|[0-9]{1,2})[日일.]?",
    "[0-9]{4}[ _][0-9]{2}[ _][0-9]{2}|[0-9]{1,2} [0-9]{1,2} [0-9]{4}",
    rf"[0-9]{{4}}[-/ ]{_WORD}\.?[-/ ][0-9]{{1,2}}",
    rf"{_DAY}[-/ ]?(?:de |of )?{_WORD}\.?,?[-/ ]?(?:de )?{_YEAR}",
    rf"{_WORD}\.?[-/ ]{_DAY}[-/, ]+{_YEAR}",
    rf"{_WORD}\.?[-/ ][0-9]{{4}}$|[0-9]{{4}}[-/M][0-9]{{2}}$",
    "[0-9]{8}|[0-9]{6}",
)
MOMENT = rf"^(?:[A-Za-zÀ-ÿ]{{2,10}}\.?,? +)??(?P<date>{'|'.join(_DATES)})(?P<clock>.*)$"
"""Splits a time's text, which may start with a weekday, into date and clock."""
ORDERS = ("ymd", "dmy", "mdy")

_CLOCK = re.compile(
    r"(?:(?P<hour>\d{1,2})(?:[:.h-]?(?P<minute>\d\d)(?:[:.-]?(?P<second>\d\d)"
    r"(?:[.,:]?(?P<fraction>\d{1,9}))?)?)?(?![\d:])[- ]?(?P<half>[AaPp]\.?[Mm]\.?)?)?"
    r"\s*(?P<zone>[A-Za-z]+(?:/[A-Za-z_/]+)?)?\s*"
    r"(?:(?P<sign>[-+−])(?P<hours>\d{1,2}):?(?P<minutes>\d\d)?)?\s*(?:[(\[].*[)\]]|[A-Z]{3,4})?",
    re.ASCII,
)
# Only unambiguous abbreviations are listed; CST, IST and BST each name several zones.
_ZONE_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "UT": 0, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7}
_ZONE_HOURS |= {"MST": -7, "MDT": -6, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2}
_ZONE_HOURS |= {"EEST": 3, "MSK": 3, "JST": 9, "KST": 9, "HKT": 8, "SGT": 8}
_FIRST_DAY = datetime.date(1970, 1, 1).toordinal()
FIRST_YEAR, LAST_YEAR = 1700, 2200


class Clock(NamedTuple):
    nanoseconds: int
    offset: int | None
    """How far ahead of UTC the time is, in nanoseconds, or None if the text does not say."""
    zone: str | None


def looks_like_date(text: str) -> bool:
    found = re.match(MOMENT, text.strip().lstrip("='").strip('"')[:100])
    return (
        found is not None
        and any(day_number(found["date"], order) is not None for order in ORDERS)
        and clock_of(found["clock"]) is not None
    )


def day_number(text: str, order: str) -> int | None:
    """Returns the days since 1970, or None for an invalid date.

    `order`, such as `dmy`, decides only what the text itself leaves open.
    """
    parts = re.findall(r"\d+|[^\W\d]{3,}", text)
    if text.isdigit():
        widths = [4 if field == "y" and len(text) == 8 else 2 for field in order]
        parts = [text[sum(widths[:at]) :][:width] for at, width in enumerate(widths)]
    elif words := [each for each in parts if not each.isdigit()]:
        numbers = [each for each in parts if each.isdigit()]
        parts = [*["1"][len(numbers) - 1 :], *numbers, str(month_of(words[0]) or 0)]
        order = "ydm" if len(parts[0]) == 4 else "dym"
    elif len(parts[0]) == 4:
        parts, order = [*parts, "1"][:3], "ydm" if order == "ydm" else "ymd"
    fields = dict(zip(order, parts, strict=True))
    year = int(fields["y"])
    if len(fields["y"]) == 2:  # Bars lie in the past.
        year += 2000 if 2000 + year <= datetime.date.today().year + 1 else 1900
    try:
        day = datetime.date(year, int(fields["m"]), int(fields["d"]))
    except ValueError:
        return None
    return day.toordinal() - _FIRST_DAY if FIRST_YEAR <= year <= LAST_YEAR else None


def clock_of(text: str) -> Clock | None:
    """Parses a time of day, or returns None if the text is not one. Empty text is midnight."""
    text = re.sub(r"^(?:[T_,;@:]|at | |- |-(?=\d\d-))*", "", " ".join(text[:100].split()))
    if not (found := _CLOCK.fullmatch(text)):
        return None
    hour, minute, second = (int(found[name] or 0) for name in ("hour", "minute", "second"))
    if half := found["half"]:
        hour = hour % 12 + 12 * (half[0] in "Pp") if hour <= 12 else hour
    if minute > 59 or second > 59 or (hour, minute, second) > (24, 0, 0):
        return None
    since = ((hour * 60 + minute) * 60 + second) * NANOSECONDS
    since += int((found["fraction"] or "").ljust(9, "0"))
    if found["sign"]:
        minutes = int(found["hours"]) * 60 + int(found["minutes"] or 0)
        offset = (minutes if found["sign"] == "+" else -minutes) * 60 * NANOSECONDS
        return Clock(since, offset, None) if minutes <= 14 * 60 else None
    if (zone := found["zone"]) and zone.upper() in _ZONE_HOURS:
        return Clock(since, _ZONE_HOURS[zone.upper()] * 3_600 * NANOSECONDS, None)
    if zone and not ("/" in zone or (zone.isupper() and len(zone) <= 5)):
        return None
    return Clock(since, None, zone)
