"""The reader's settings as flags and query parameters spell them."""

import re
from collections.abc import Sequence
from typing import Any

from trials.bars.hints import Hints
from trials.errors import InputError, shown
from trials.fields import validated


def hints_from(columns: Sequence[str] | None, **settings: str | None) -> Hints:
    """Each of `columns` is ROLE=NAME. The time may be DATE,CLOCK, and pairs may share a flag."""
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
