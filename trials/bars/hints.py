"""The settings that settle what a file of bars leaves open."""

from trials.contract import Message


class Hints(Message):
    columns: dict[str, str | int | tuple[str | int, ...]] = {}  # noqa: RUF012
    """For a role, the column's name or its number from 1. The time may take a date and a clock."""
    date_format: str | None = None
    timezone: str | None = None
    symbol: str | None = None
