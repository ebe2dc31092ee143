"""Splits bars into their training, validation and test segments."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from trials.common.errors import InputError
from trials.common.fields import Number, Section, one_of

if TYPE_CHECKING:
    from trials.market.data.series import Bars

SegmentName: TypeAlias = Literal["train", "validation", "test"]
DEFAULT_SPLIT = (0.6, 0.2, 0.2)
LEAST_SCORED = 50
"""Fewer bars than this are given no Sharpe ratio."""
_LEAST_BARS = {"train": 150, "validation": LEAST_SCORED, "test": LEAST_SCORED}
# Few real strategies keep a higher Sharpe ratio than this.
_PLAUSIBLE_SHARPE = 2.0


def _three_shares(split: tuple[float, ...]) -> tuple[float, ...]:
    if len(split) != 3 or min(split) <= 0 or abs(sum(split) - 1) > 1e-6:
        raise ValueError("Give three positive shares that add up to 1, such as [0.6, 0.2, 0.2]")
    return split


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text + "-01-01"[len(text) - 4 :] if len(text) <= 7 else text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _checked_date(value: Any) -> str:
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    try:
        if re.match(r"\d{4}($|-|\d{4})", text) and 1678 < _moment(text).year < 2262:
            return text
    except ValueError:
        pass
    raise ValueError("Write a date such as 2005-01-01, or a time such as 2024-01-31T09:30Z")


class SplitDates(Section):
    """Gives the first date of each of the two later segments."""

    validation: Annotated[str, BeforeValidator(_checked_date)]
    test: Annotated[str, BeforeValidator(_checked_date)]

    def time(self, segment: str) -> int:
        return round(_moment(getattr(self, segment)).timestamp() * 1e6) * 1_000


_Shares = Annotated[tuple[Number, ...], AfterValidator(_three_shares)]
Split = Annotated[_Shares | SplitDates, one_of(mapping=SplitDates, otherwise=_Shares)]


class SplitSpec(Section):
    split: Split = DEFAULT_SPLIT


class Segment(BaseModel):
    bars: int
    start: str
    end: str
    bars_per_year: float | None = Field(None, description="It annualises the segment's Sharpe.")


class Listing(BaseModel):
    symbol: str
    bars: int
    start: str
    end: str

    @classmethod
    def of(cls, symbol: str, bars: "Bars") -> "Listing":
        return cls(symbol=symbol, bars=len(bars), start=bars.timestamp(0), end=bars.timestamp(-1))


class DataSummary(BaseModel):
    """Holds what a study knows of its bars before it trains."""

    segments: dict[SegmentName, Segment]
    bars_per_year: float = Field(description="This is the test segment's.")
    price: float = Field(description="The last close before the test, at which costs are quoted.")
    fee: float
    spread: float
    tick_size: float
    detectable_sharpe: float
    warnings: list[str]
    instruments: list[Listing] = Field([], description="A basket's. Its segments count dates.")
    features: list[Listing] = Field([], description="Those that have files of their own.")
    refits: list[str] = Field([], description="The first bar of each window of the test.")
    history_bars: int = Field(193, description="A live order needs them, and any for sizing.")

    @property
    def listings(self) -> list[Listing]:
        """Lists a basket's instruments, or else the one instrument, which has no symbol."""
        bars, parts = sum(each.bars for each in self.segments.values()), self.segments
        whole = Listing(symbol="", bars=bars, start=parts["train"].start, end=parts["test"].end)
        return self.instruments or [whole]

    @property
    def extent(self) -> list[Listing]:
        """Lists all that was read, which a later reading must not fall short of."""
        return self.listings + self.features


def _rows_at(bars: "Bars", split: SplitDates) -> tuple[int, int]:
    if split.time("validation") >= split.time("test"):
        raise InputError(
            f"task.split.validation is {split.validation}, which is not before task.split.test, "
            f"{split.test}. Give it an earlier date."
        )
    for name, written in split:
        if not bars.time[0] < split.time(name) <= bars.time[-1]:
            raise InputError(
                f"task.split.{name} is {written}, outside the bars, which run from "
                f"{bars.timestamp(0)} to {bars.timestamp(-1)}. Give a date between them."
            )
    return bars.row_at(split.time("validation")), bars.row_at(split.time("test"))


def segments(bars: "Bars", split: Split) -> dict[SegmentName, range]:
    if isinstance(split, SplitDates):
        first, second = _rows_at(bars, split)
    else:
        first, second = (int(part * len(bars) + 1e-6) for part in (split[0], split[0] + split[1]))
    return {
        "train": range(first),
        "validation": range(first, second),
        "test": range(second, len(bars)),
    }


def dated(
    bars: "Bars", spans: dict[SegmentName, range], yearly: Callable[["Bars"], float]
) -> dict[SegmentName, Segment]:
    """Describes the segments that hold any bars. `yearly` counts a segment's bars in a year."""
    parts = {name: bars[rows.start : rows.stop] for name, rows in spans.items() if rows}
    return {
        name: Segment(
            bars=len(part),
            start=part.timestamp(0),
            end=part.timestamp(-1),
            bars_per_year=yearly(part),
        )
        for name, part in parts.items()
    }


def shortfall(spans: dict[SegmentName, range], split: Split, lead: int = 0) -> str | None:
    """Says why a study cannot use these segments, if one of them is too short.

    Training needs `lead` bars more than usual, for a longer window.
    """
    least = _LEAST_BARS | {"train": _LEAST_BARS["train"] + lead}
    if isinstance(split, SplitDates):
        fix = "Move the dates of task.split."
    else:
        needed = max(bars / share for bars, share in zip(least.values(), split, strict=True))
        fix = f"With task.split {list(split)}, give it at least {needed:,.0f} bars."
    for name, rows in spans.items():
        if len(rows) < least[name]:
            return (
                f"is too short: its {spans['test'].stop:,} bars leave {len(rows)} for the {name} "
                f"segment, which needs {least[name]}. {fix}"
            )
    return None


def brevity_warnings(test: Segment) -> list[str]:
    from trials.maths.performance import detectable_sharpe  # It loads NumPy.

    assert test.bars_per_year is not None
    detectable = detectable_sharpe(bars=test.bars, bars_per_year=test.bars_per_year)
    if detectable <= _PLAUSIBLE_SHARPE:
        return []
    days = test.bars / test.bars_per_year * 365.25
    return [
        f"The test segment is too short to tell: {days:,.0f} days can only show a Sharpe of "
        f"{detectable:.1f} or more, so a smaller real edge would come out as no edge. "
        "Use a longer history."
    ]
