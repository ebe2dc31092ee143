"""Defines the settings that settle what a file of bars leaves ambiguous."""

import re
import zoneinfo
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

from trials.common.errors import InputError, shown, suggestion

ROLES = ("time", "open", "high", "low", "close", "adj_close", "volume", "symbol")
EPOCH_UNITS = ("s", "ms", "us", "ns", "excel")
QUOTE_SYMBOLS = "Put quotes around a symbol such as ON or NO, which YAML reads as true or false"
_ALIASES = {"date": "time", "datetime": "time", "timestamp": "time", "adj close": "adj_close"}

Column = str | int


class Hints(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    columns: dict[
        str, Column | Annotated[tuple[Column, ...], Field(min_length=1, max_length=4)]
    ] = Field({}, description="For a role, its column's name or number; `none` to go without it.")
    date_format: str | None = Field(
        None, max_length=100, description="Such as `%d/%m/%Y`; or `s`, `ms`, `us`, `ns` or `excel`."
    )
    timezone: str | None = Field(
        None, description="The zone of times without an offset; by default UTC."
    )
    symbol: str | None = Field(None, description="The instrument, in a file that holds several.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    encoding: str | None = Field(
        None, max_length=40, description="The code page of a text file, such as `cp1250`."
    )

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            b"date".decode(name or "utf-8", "replace")
        except (LookupError, ValueError):
            raise ValueError("Use a name such as cp1250, shift_jis or mac_roman") from None
        return name

    @field_validator("columns", mode="before")
    @classmethod
    def _known_roles(cls, columns: Any) -> Any:
        if not isinstance(columns, dict):
            return columns
        named = {}
        for key, column in columns.items():
            role = _ALIASES.get(word := str(key).strip().lower(), word)
            if role not in ROLES:
                raise InputError(
                    f"task.columns has the role {shown(key)}; it is written as {{close: Last}}. "
                    + suggestion(word[:100], ROLES)
                )
            if isinstance(column, list | tuple) and role != "time":
                raise InputError(f"task.columns.{role} is {shown(column)}. Name one column.")
            named[role] = "none" if str(column).lower() == "none" else column
            if named[role] == "none" and role in ("time", "close"):
                raise InputError(f"task.columns.{role} is none, but a bar needs one. Name it.")
        return named

    @field_validator("symbol", mode="before")
    @classmethod
    def _as_text(cls, symbol: Any) -> Any:
        return str(symbol) if type(symbol) is int else symbol

    @field_validator("date_format")
    @classmethod
    def _known_format(cls, text: str | None) -> str | None:
        if text is None or text in EPOCH_UNITS:
            return text
        try:
            if "%" in text:
                datetime.strptime(datetime(2024, 1, 31, tzinfo=UTC).strftime(text), text)
            if date_order(text):
                return text
        except (ValueError, re.error):
            pass
        raise ValueError(f"Use a format such as %d/%m/%Y, or one of {', '.join(EPOCH_UNITS)}")

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        if name is None or is_zone(name):
            return name
        known = {each.lower(): each for each in zoneinfo.available_timezones()}
        if name.lower() in known:
            return known[name.lower()]
        raise ValueError("Use a name such as America/New_York, Europe/Berlin or UTC")

    def over(self, remembered: Mapping[str, Any]) -> Self:
        """Fills what it leaves open from the settings that a dataset was read with."""
        usual = Hints(**{key: remembered[key] for key in remembered.keys() & Hints.model_fields})
        filled = {key: value for key, value in usual if not getattr(self, key) and value}
        return self.model_copy(update=filled | {"columns": usual.columns | self.columns})


def is_zone(name: str) -> bool:
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return True


def date_order(date_format: str | None) -> str | None:
    """Returns the order of a date format's fields, or None if it gives none.

    For example, `%d/%m/%Y`, `DD/MM/YYYY` and `dayfirst` all give `dmy`.
    """
    text = date_format or ""
    if "%" in text:
        letters = "".join(re.findall("%-?([dmbByY])", text.replace("%F", "%Y%m%d")))
    else:
        words = {"dayfirst": "dmy", "monthfirst": "mdy", "yearfirst": "ymd"}
        letters = words.get(re.sub(r"[\W_]", "", text.lower()), text)
    order = "".join(dict.fromkeys(re.findall("[dmy]", letters.lower().replace("b", "m"))))
    return order if order in ("dmy", "mdy", "ymd", "ydm") else None


def parsed_symbols(symbols: Any) -> Any:
    """Reads `all`, or symbols with commas between them. Anything but text stays as it is."""
    if isinstance(symbols, str):
        return "all" if symbols.lower() == "all" else [each.strip() for each in symbols.split(",")]
    if isinstance(symbols, list) and any(isinstance(each, bool) for each in symbols):
        raise ValueError(QUOTE_SYMBOLS)
    return symbols
