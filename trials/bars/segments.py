"""Splits bars into their training, validation and test segments."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from pydantic import AfterValidator, BaseModel, Field

from trials.fields import Number, Section

if TYPE_CHECKING:
    from trials.bars.series import Bars

SegmentName: TypeAlias = Literal["train", "validation", "test"]
DEFAULT_SPLIT = (0.6, 0.2, 0.2)


def _three_shares(split: tuple[float, ...]) -> tuple[float, ...]:
    if len(split) != 3 or min(split) <= 0 or abs(sum(split) - 1) > 1e-6:
        raise ValueError("Give three positive shares that add up to 1, such as [0.6, 0.2, 0.2]")
    return split


Split = Annotated[tuple[Number, ...], AfterValidator(_three_shares)]


class SplitSpec(Section):
    split: Split = DEFAULT_SPLIT


class Segment(BaseModel):
    bars: int
    start: str
    end: str


class DataSummary(BaseModel):
    """Holds what a study knows of its bars before it trains."""

    segments: dict[SegmentName, Segment]
    bars_per_year: float
    price: float = Field(description="The last close before the test, at which costs are quoted.")
    fee: float
    spread: float
    tick_size: float
    detectable_sharpe: float
    warnings: list[str]


def segments(bars: "Bars", split: Sequence[float]) -> dict[SegmentName, range]:
    first, second = (int(share * len(bars) + 1e-6) for share in (split[0], split[0] + split[1]))
    return {
        "train": range(first),
        "validation": range(first, second),
        "test": range(second, len(bars)),
    }


def dated(bars: "Bars", spans: dict[SegmentName, range]) -> dict[SegmentName, Segment]:
    return {
        name: Segment(bars=len(rows), start=bars.timestamp(rows[0]), end=bars.timestamp(rows[-1]))
        for name, rows in spans.items()
        if rows
    }
