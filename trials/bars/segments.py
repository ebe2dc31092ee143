"""Splits bars into their training, validation and test segments."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from pydantic import AfterValidator, BaseModel, Field

from trials.fields import Number, Section

if TYPE_CHECKING:
    from trials.bars.series import Bars

SegmentName: TypeAlias = Literal["train", "validation", "test"]
DEFAULT_SPLIT = (0.6, 0.2, 0.2)
_LEAST_BARS = {"train": 150, "validation": 50, "test": 50}
# Few real strategies keep a higher Sharpe ratio than this.
_PLAUSIBLE_SHARPE = 2.0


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
    bars_per_year: float | None = Field(None, description="It annualises the segment's Sharpe.")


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


def segments(bars: "Bars", split: Sequence[float]) -> dict[SegmentName, range]:
    first, second = (int(share * len(bars) + 1e-6) for share in (split[0], split[0] + split[1]))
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


def shortfall(spans: dict[SegmentName, range], split: Sequence[float]) -> str | None:
    """Says why a study cannot use these segments, if one of them is too short."""
    needed = max(least / share for least, share in zip(_LEAST_BARS.values(), split, strict=True))
    for name, rows in spans.items():
        if len(rows) < _LEAST_BARS[name]:
            return (
                f"is too short: its {spans['test'].stop:,} bars leave {len(rows)} for the {name} "
                f"segment, which needs {_LEAST_BARS[name]}. With task.split {list(split)}, give it "
                f"at least {needed:,.0f} bars."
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
