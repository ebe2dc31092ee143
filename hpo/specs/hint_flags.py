"""Converts the hints for reading a file of bars to and from flags and query parameters."""

import re
from collections.abc import Sequence
from typing import Any

from trials.bars.hints import Hints
from trials.errors import InputError, shown
from trials.fields import validated


def hints_from(columns: Sequence[str] | None, **settings: str | None) -> Hints:
    """Builds the hints for reading a file of bars from flags or query parameters.

    Each of `columns` is ROLE=NAME, or several such pairs with commas between them. The time may
    name two columns, as in time=DATE,CLOCK.
    """
    named: dict[str, Any] = {}
    for pair in (each for flag in columns or () for each in re.split(r",\s*(?=\w+=)", flag)):
        role, equals, name = (part.strip() for part in pair.partition("="))
        if not equals or not name:
            raise InputError(f"column is {shown(pair)}. Write a role and a name, as in close=Last.")
        named[role] = name.split(",") if role == "time" and "," in name else name
    return validated(Hints, {"columns": named, **settings}, "task")


def as_query(hints: Hints) -> dict[str, Any]:
    pairs = [
        f"{role}={','.join(map(str, name)) if isinstance(name, tuple) else name}"
        for role, name in hints.columns.items()
    ]
    return hints.model_dump(exclude={"columns"}, exclude_none=True) | {"column": pairs}
