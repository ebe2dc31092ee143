"""Says which columns hold the time: one, or a date and a clock."""

import re

import numpy as np

from trials.common.errors import InputError
from trials.market.io.columns import find_column, listed, most, sample_texts
from trials.market.io.headers import looks_like_time
from trials.market.io.hints import Hints
from trials.market.io.table import Table
from trials.market.io.vocabulary import meaning, plain

_CLOCK = re.compile(r"((1899|1900|1970)-..-..[ T])?\d{1,2}[:h]\d\d")
_CALENDAR = ("year", "month", "day")
_MOSTLY = 0.9


def _in_order(texts: list[str]) -> bool:
    steps = np.diff([float(each) for each in texts if each.isascii() and each.isdigit()])
    return bool(max((steps >= 0).sum(), (steps <= 0).sum()) >= _MOSTLY * len(steps))


def time_columns(table: Table, hints: Hints) -> list[int]:
    if (given := hints.columns.get("time")) is not None:
        wanted = given if isinstance(given, tuple) else (given,)
        chosen = [find_column(table, each, "task.columns.time") for each in wanted]
        return chosen if len(chosen) > 1 else _with_clock(table, chosen)
    names = [plain(name) for name in table.names]
    if set(_CALENDAR) <= set(names) and "date" not in names:
        return _with_clock(table, [names.index(each) for each in _CALENDAR])
    meanings = [meaning(name) for name in table.names]
    named = [at for at, found in enumerate(meanings) if found and found.role == "time"]
    standing = {}
    for at in dict.fromkeys([*named, *range(min(len(names), 12)), len(names) - 1]):
        texts, found = sample_texts(table, at), meanings[at]
        # A large volume looks like an epoch too, but it keeps to no order.
        stray = (
            at not in named
            and most([each.isdigit() for each in texts])
            and not _in_order(texts[:50])
        )
        if most([looks_like_time(each) for each in texts[:50]]) and not stray:
            ending = at in named and found is not None and bool(found.decoration & {"close", "end"})
            # Of a date and a timestamp, the finer; a column that is not so named comes last.
            finer = len(set(texts)) > len(texts) / 2
            unnamed = at not in named and (not most([each.isdigit() for each in texts]), -at)
            maybe_clock = most([len(each) <= 6 for each in texts])
            standing[at] = (not maybe_clock, at in named, finer, not ending, unnamed, -at)
    if standing:
        return _with_clock(table, [max(standing, key=standing.__getitem__)])
    if not named:
        raise InputError(
            f"no column holds the time; its columns are {listed(table)}. Name it in task.columns "
            "(--column time=NAME), with task.date_format if it is spelt in an unusual way."
        )
    return _with_clock(table, named[:1])


def _with_clock(table: Table, date: list[int]) -> list[int]:
    """Adds the column with the time of day, where the dates have none."""
    dates = sample_texts(table, date[0])
    timed = r"\d:\d\d|\d{9}|[ T]\d{4}\d*$|[AP]M$"
    if any(
        re.search(timed, re.sub(r"[ T]0?0:00(:00(\.0+)?)?$|, \d{4}$| \d{4}$", "", each))
        for each in dates[:200]
        if looks_like_time(each)
    ):
        return date
    for at in (each for each in range(min(len(table.names), 40)) if each not in date):
        texts, found = sample_texts(table, at), meaning(table.names[at])
        named = (
            found is not None
            and found.role == "time"
            and plain(table.names[at]) not in ("day", "period")
        )
        # In a file with no header, only a repeated date shows that a whole number is its clock.
        follows = not table.names[at] and at == date[-1] + 1 and len(set(dates)) < len(dates) / 2
        digits = most(
            [
                re.fullmatch(r"\d{1,9}|0\.\d+", each)
                and not (len(each) == 8 and looks_like_time(each))
                for each in texts
            ]
        )
        if most([_CLOCK.match(each) for each in texts]) or (digits and (named or follows)):
            return [*date, at]
    return date
