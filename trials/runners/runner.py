"""Defines what a trial can say to its controller while it trains, beside its reports."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import cast

from pydantic import JsonValue

from trials.common.contract import Message, Params, Report, Stopped
from trials.common.space import Dimension

MOST_WARNINGS = 10


class Note(Message):
    warning: str | None = None
    """It says that something which the trainer reported could not be used as it stood."""
    counts_from_zero: bool = False
    dimensions: tuple[Dimension, ...] = ()
    """An objective has asked for values of these so far."""
    params: Params | None = None
    """These are the values that it got, which replace those that were proposed."""
    attributes: dict[str, JsonValue] = {}  # noqa: RUF012
    pruned: str | None = None
    """It says why the trial ended itself as pruned."""
    refusal: str | None = None
    """It says how the trainer is misused, which no other configuration is likely to mend."""
    stops_study: bool = False
    """It is true if the refusal puts the scores of the other trials in doubt too."""


@dataclass(frozen=True)
class Link:
    report: Callable[[Report], None]
    note: Callable[[Note], None]
    ask: Callable[[], bool]
    """It waits until all that was sent has been judged, and says whether to prune the trial."""
    stopping: Callable[[], bool]
    output: Callable[[bytes], object]


def send_reports(reports: Iterator[Report], link: Link) -> None:
    with closing(cast(Generator[Report, None, None], reports)):
        for report in reports:
            link.report(report)
            if link.stopping():
                raise Stopped


def warning_subject(warning: str) -> str:
    """Returns a warning without its example, which follows a colon, so that repeats are seen."""
    return warning.partition(": ")[0]
