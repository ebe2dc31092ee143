"""Registers the market task. Whatever needs pandas or torch is imported where it is used."""

from pathlib import Path
from typing import Any

from trials.common.contract import Epoch, Message, Params
from trials.common.files import is_whole
from trials.common.task import Kind
from trials.market.data.basket import Basket
from trials.market.data.segments import DataSummary, SegmentName
from trials.market.env.config import (
    MAX_STRETCHES,
    RECENT_RETURNS,
    SETTLING_BARS,
    STRETCH_BARS,
    VALIDATION_LEG_BARS,
    MarketConfig,
    Scaling,
)
from trials.market.env.dimensions import (
    DIMENSIONS,
    KEPT_TILT,
    TILT_TRAITS,
    TRAITS,
    TradingConfig,
    scaled_preset,
)
from trials.market.io.hints import Hints
from trials.market.spec import JoinedFeature, MarketSpec
from trials.rl.agents.registry import PROBES, AgentType, Preset, Sizes
from trials.rl.problem import Problem

_TABLE_BYTES_A_BAR, _SCALED_TABLE_BYTES_A_BAR = 300, 140
_USEFUL_PASSES = 4
_TESTED_BARS_A_SECOND = 40_000


class Refit(Message):
    end: int
    """How many of the calendar's dates it trains on. It trades from the next one on."""
    scaling: Scaling


class MarketProblem(Problem):
    family = "market"
    dimensions, rare_dimensions, traits = DIMENSIONS, (KEPT_TILT,), TRAITS | TILT_TRAITS
    metrics = (
        "sharpe",
        "sortino",
        "return",
        "max_drawdown",
        "turnover",
        "trades",
        "skew",
        "kurtosis",
    )
    session = "trials.market.session:MarketSession"
    final_test = "trials.market.final_test:run_test"
    policy = "trials.market.live.policy:TradingPolicy"
    orders_module = "trials.market.live.champion"

    kind: str = "market"
    summary: DataSummary | None = None
    source: str | None = None
    reading: Hints = Hints()
    config: MarketConfig
    validation_start: int
    """Like `test_start`, it counts the dates of the calendar, which are one instrument's bars."""
    test_start: int
    min_trades: int = 10
    risk_charge: float = 0.0
    symbol: str = ""
    joined: tuple[JoinedFeature, ...] = ()
    training_rows: int = 0
    windows: tuple[Refit, ...] = ()
    """There is one for each window of a walk-forward test, and a last for the exported policy."""

    @property
    def refits(self) -> int:
        return len(self.windows)

    @property
    def pools_seeds(self) -> bool:
        return bool(self.windows or self.config.instruments)

    @property
    def _rows(self) -> int:
        listed = self.summary.instruments if self.summary else []
        return sum(each.bars for each in listed) or self.test_start

    def useful_steps(self, usual: int) -> float:
        """Many more passes over the same bars only learn their noise."""
        return max(2 * usual, _USEFUL_PASSES * (self.training_rows or self.validation_start))

    def lacking_traits(self) -> set[str]:
        return set() if self.config.scaled and not self.config.long_only else set(TILT_TRAITS)

    def idle_dimensions(self) -> dict[str, str]:
        config = self.config.each().values()
        costly = any(each.fee_bps or each.spread_bps for each in config)
        return {} if costly else {"transaction_cost_multiplier": "trading here costs nothing"}

    def refitted(self, index: int) -> tuple[MarketConfig, int]:
        """Returns a refit's config, and the number of dates that it trains on."""
        return self.config.rescaled(self.windows[index].scaling), self.windows[index].end

    def preset(self, agent: AgentType) -> Preset | None:
        if self.config.scaled:
            return scaled_preset(agent, self.training_rows)
        if self.config.leverage is None:
            return None
        highest = max(4, min(8, int(4 * self.config.leverage)))
        usual = self.usual_preset(agent)
        return usual._replace(changes={**usual.changes, "max_position_absolute": {"high": highest}})

    def test_seconds(self) -> float:
        seconds = super().test_seconds()
        if self.summary and self.pools_seeds:
            tested = self.summary.segments["test"].bars * max(20, len(self.config.instruments))
            seconds += tested / _TESTED_BARS_A_SECOND
        return seconds

    def yearly(self, segment: SegmentName) -> float:
        """Returns the bars in a year by which that segment's Sharpe ratio is annualised."""
        counted = self.summary.segments[segment].bars_per_year if self.summary else None
        return counted or self.config.bars_per_year

    def sizes(self) -> Sizes:
        config = self.config
        row = _SCALED_TABLE_BYTES_A_BAR if config.scaled else _TABLE_BYTES_A_BAR
        dates, count = self.test_start - self.validation_start, max(1, len(config.instruments))
        if config.scaled:
            pieces = min(count * dates, self._rows) // VALIDATION_LEG_BARS + count
            walked = pieces * (VALIDATION_LEG_BARS + SETTLING_BARS)
        else:
            pieces = min(dates // STRETCH_BARS + 1, MAX_STRETCHES)
            walked = pieces * STRETCH_BARS
        # The state is a bar's index and an exposure.
        return Sizes(
            max(20, config.observation_size),
            len(config.actions),
            2,
            self._rows * (row + 4 * len(config.features)),
            sequence=RECENT_RETURNS,
            scored=max(pieces, PROBES),
            walk_bytes=8 * self._rows + 20 * walked,
        )

    def inputs(self, folder: Path, *, test: bool) -> dict[str, Path]:
        """Hands a trial only the training and validation bars."""
        searched = {"search_bars": folder / "search-bars.safetensors"}
        return searched | {"bars": folder / "bars.safetensors"} if test else searched

    def damaged_inputs(self, folder: Path) -> list[Path]:
        return [path for path in self.inputs(folder, test=True).values() if not is_whole(path)]

    def manifest_fields(self, params: Params, folder: Path, *, tested: bool) -> dict[str, Any]:
        from trials.market.live.provenance import provenance_fields

        config, searched = self.refitted(-1) if tested and self.windows else (self.config, None)
        trading = TradingConfig.model_validate(params)
        history = config.history_bars + trading.sizing_bars
        fields = {"market": config, "history_bars": history, "joined": self.joined}
        fields["reading"] = self.reading.model_dump(mode="json")
        path = self.inputs(folder, test=True)["bars"]
        basket = Basket.load(path) if is_whole(path) else None
        return fields | provenance_fields(basket, searched or self.test_start)

    def inactivity(self, epochs: list[Epoch]) -> str:
        trades = max((epoch.metrics.get("trades", 0) for epoch in epochs), default=0)
        return (
            f"its policy made at most {trades} trades on validation, and task.min_trades asks "
            f"for {self.min_trades}"
        )

    def repeatable(self, written: dict[str, Any], folder: Path) -> dict[str, Any]:
        from trials.market.io.builtin import BUILTIN

        written = written | {"no_trade_band": self.config.no_trade_band}
        dataset = written.get("dataset")
        if isinstance(dataset, str) and dataset in BUILTIN and not self.joined:
            return written
        # The file that the study's own copy was read from may have changed since.
        own: dict[str, Any] = {"data": str(self.inputs(folder, test=True)["bars"])}
        own["features"] = [each.name for each in self.config.features]
        if self.config.instruments:
            own["symbols"] = "all"
        else:  # Its copy has no symbol to find a cost by.
            own |= {"fee_bps": self.config.fee_bps, "spread_bps": self.config.spread_bps}
            own["tick_size"] = None if self.config.follows_tick else self.config.tick_size
        return {key: value for key, value in written.items() if key != "dataset"} | own


kinds = [
    Kind("market", MarketSpec, MarketProblem, "trials.market.snapshot:take_snapshot", "Price bars")
]
