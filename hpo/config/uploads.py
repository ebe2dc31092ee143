"""Names the datasets that are uploaded, and spells their reading hints as flags."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trials.common.errors import InputError, shown
from trials.common.fields import validated
from trials.common.files import files_matching, with_home
from trials.market.io.hints import Hints, parsed_symbols


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def settings_of(hints: Hints, symbols: Any = None, feature: str | None = None) -> dict[str, Any]:
    """Returns what a dataset remembers of how it was read."""
    uses = {"symbols": parsed_symbols(symbols), "feature": feature}
    return {key: value for key, value in (hints.model_dump(mode="json") | uses).items() if value}


def bars_hash(content_hash: str, settings: Mapping[str, Any]) -> str:
    """Identifies a file's bars, which differ with the settings that it is read with."""
    if not settings:
        return content_hash
    return hashlib.sha256(json.dumps([content_hash, settings], sort_keys=True).encode()).hexdigest()


def dataset_name(stem: str, content: Path, settings: Mapping[str, Any] | None = None) -> str:
    """Names a file by its stem and its bars, so that other bars never replace it.

    The same file with the same settings gets the same name again.
    """
    words = re.sub(r"\W+", "_", stem).strip("_")[:40] or "bars"
    return f"{words}-{bars_hash(file_hash(content), settings or {})[:12]}"


def local_files(pattern: str, folder: Path) -> list[str]:
    """Lists the files that a study file in `folder` means by a path or a glob."""
    path = with_home(pattern)
    return [path] if (folder / path).is_file() else files_matching(path, folder)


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
