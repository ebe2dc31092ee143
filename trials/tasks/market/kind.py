"""Registers the market task. Whatever needs pandas or torch is imported where it is used."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from trials.agents.cost import Sizes
from trials.bars.hints import Hints
from trials.bars.segments import DEFAULT_SPLIT, SegmentName, Split
from trials.bars.series import Bars
from trials.contract import Epoch, Params
from trials.errors import InputError, shown
from trials.fields import Name, Number, OneOrMany, Text, Whole
from trials.tasks.agent_task import AgentTask
from trials.tasks.kind import Kind, Pinned, Task, TaskSpec
from trials.tasks.market.dimensions import DIMENSIONS, TRAITS, TradingConfig
from trials.tasks.market.terms import MarketTerms
from trials.tasks.origin import Origin

_TABLE_BYTES_A_BAR = 300


class MarketSpec(TaskSpec, Hints):
    """Trades one instrument, given as a file of bars or as a dataset's name."""

    kind: Literal["market"] = "market"
    data: Text | None = None
    dataset: Name | None = None
    features: Annotated[tuple[Text, ...], Field(max_length=500), OneOrMany] = ()
    fee_bps: Number = Field(0.5, ge=0, le=1_000)
    spread_bps: Number = Field(1.0, ge=0, le=1_000)
    split: Split = DEFAULT_SPLIT
    adjusted: bool = False
    tick_size: Number | None = Field(None, ge=0)
    bars_per_year: Number | None = Field(None, gt=0, le=1e12)
    min_trades: Whole = Field(10, ge=0)
    risk_charge: Number = Field(1.8, ge=0, le=1_000)

    @property
    def hints(self) -> Hints:
        return Hints(**self.model_dump(include=set(Hints.model_fields)))

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.data is None) == (self.dataset is None):
            raise InputError(
                "task needs exactly one of task.data (a file of bars) and task.dataset (a name, "
                "such as nasdaq)."
            )
        return self

    def pin(self, origin: Origin) -> Pinned:
        from trials.tasks.market.pinning import pin_market

        return pin_market(self, origin)

    def upload(self) -> tuple[str, Hints] | None:
        return None if self.data is None else (self.data, self.hints)


class MarketTask(AgentTask):
    session = "trials.tasks.market.session:MarketSession"
    final_test = "trials.tasks.market.final_test:run_test"
    policy = "trials.tasks.market.policy:TradingPolicy"

    kind: str = "market"
    source: str | None = None
    """This is the file that was read, where there was one."""
    reading: Hints = Hints()
    terms: MarketTerms
    validation_start: int
    test_start: int
    min_trades: int = 10
    risk_charge: float = 0.0

    def yearly(self, segment: SegmentName) -> float:
        """Returns the bars in a year by which that segment's Sharpe ratio is annualised."""
        counted = self.summary.segments[segment].bars_per_year if self.summary else None
        return counted or self.terms.bars_per_year

    def sizes(self) -> Sizes:
        # The state is a bar's index and an exposure. Features are too few to count.
        return Sizes(20, 45, 2, self.test_start * _TABLE_BYTES_A_BAR)

    def inputs(self, folder: Path, *, test: bool) -> dict[str, Path]:
        """Hands a trial only the training and validation bars."""
        searched = {"search_bars": folder / "search-bars.safetensors"}
        return searched | {"bars": folder / "bars.safetensors"} if test else searched

    def manifest_fields(self, params: Params, folder: Path) -> dict[str, Any]:
        from trials.tasks.market.provenance import Provenance

        path = self.inputs(folder, test=True)["bars"]
        return {
            "market": self.terms,
            "reading": self.reading,
            "history_bars": TradingConfig.model_validate(params).history_bars,
            "provenance": Provenance.of(Bars.load(path), self.test_start)
            if path.is_file()
            else None,
        }

    def inactivity(self, epochs: list[Epoch]) -> str:
        trades = max((epoch.metrics.get("trades", 0) for epoch in epochs), default=0)
        return (
            f"its policy made at most {trades} trades on validation, and task.min_trades asks "
            f"for {self.min_trades}"
        )

    def cut_short(self, earlier: Task, spec: MarketSpec) -> str | None:
        if not (self.source and self.summary and earlier.summary):
            return None
        new, old = self.summary.segments, earlier.summary.segments
        if new["train"].start != old["train"].start or new["test"].end >= old["test"].end:
            return None
        return (
            f"task.data {shown(spec.data)} ends at {new['test'].end}, and in an earlier run it "
            f"went on to {old['test'].end}, so it may be half written"
        )

    def repeatable(self, written: dict[str, Any], folder: Path) -> dict[str, Any]:
        from trials.bars.builtin import BUILTIN

        if written.get("dataset") in BUILTIN:
            return written
        # The file that the study's own copy was read from may have changed since.
        own = {"data": str(self.inputs(folder, test=True)["bars"])}
        return {key: value for key, value in written.items() if key != "dataset"} | own


kinds = [Kind("market", MarketSpec, MarketTask, "market", DIMENSIONS, TRAITS)]
