"""Holds the launch form's table of dimensions, each of which is searched, narrowed or fixed."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hpo.config.dimensions import DimensionDocument
from trials.common.choices import as_text
from trials.common.errors import InputError


def _value(text: str) -> Any:
    """Reads a number or a switch. Anything else stays text, for the study's checks to judge."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), bool | int | float):
            return value
    return text.strip()


def space_of(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Reads the fields `how.NAME`, and with it `low.`, `high.`, `keep.` or `value.NAME`."""
    space: dict[str, Any] = {}
    for key, how in fields.items():
        what, _, name = key.partition(".")
        if what == "how" and how == "fix":
            space[name] = _value(str(fields.get(f"value.{name}", "")))
        elif what == "how" and how == "narrow":
            space[name] = _narrowed(name, fields)
    return space


def _narrowed(name: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    if f"low.{name}" in fields:
        typed = {end: str(fields.get(f"{end}.{name}", "")).strip() for end in ("low", "high")}
        return {end: _value(text) for end, text in typed.items() if text}
    kept = [_value(str(text)) for key, text in fields.items() if key.startswith(f"keep.{name}.")]
    if not kept:
        raise InputError(f"No choice of {name} is ticked. Tick one, or search them all.")
    return {"choices": kept}


@dataclass(frozen=True)
class DimensionRow:
    dimension: DimensionDocument
    fields: Mapping[str, Any]
    written: bool
    """Whether the form's YAML sets it, so that the table only shows it."""

    @property
    def how(self) -> str:
        return str(self.fields.get(f"how.{self.dimension.name}", "search"))

    @property
    def choices(self) -> list[str]:
        return [as_text(each) for each in self.dimension.choices or ()]

    def typed(self, what: str) -> str:
        """Returns what the user has typed as its `low`, `high` or `value`, or else the usual."""
        usual = as_text(getattr(self.dimension, "default" if what == "value" else what))
        key = f"{what}.{self.dimension.name}"
        return usual if self.how == "search" else str(self.fields.get(key, usual))

    def keeps(self, choice: str) -> bool:
        return self.how != "narrow" or f"keep.{self.dimension.name}.{choice}" in self.fields
