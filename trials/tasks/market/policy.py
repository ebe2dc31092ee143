"""Runs an exported policy over bars that it has never seen."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from trials.bars.reader import read_bars
from trials.bars.series import Bars, iso_times
from trials.errors import InputError, shown
from trials.maths.performance import sharpe
from trials.policy.folder import ExportedPolicy, Manifest, manifest_part
from trials.policy.weights import read_exported
from trials.tasks.market import orders
from trials.tasks.market.backtest import Backtest, straight_through
from trials.tasks.market.dimensions import TradingConfig
from trials.tasks.market.environments import market_shape
from trials.tasks.market.features import observation_size, trailing_deviation
from trials.tasks.market.ledger import Market
from trials.tasks.market.terms import LOOKBACK, MarketTerms

_BAR_LENGTH_TOLERANCE = 1.5


@dataclass(frozen=True)
class Order:
    """Describes what the policy would do at the last bar's close. Sizes are multiples of equity."""

    time: str
    action: int
    side: str
    """It is `buy` or `sell`, or `hold` where the position is at its target."""
    size: float
    order_type: str
    """It is `market`, `limit` or `ioc` (immediate or cancel)."""
    urgency: str
    price: float | None
    """It is None for a market order."""
    position: float
    target: float


@dataclass(frozen=True)
class Prediction:
    table: pd.DataFrame
    """It has a row for each bar, with time, action, position, fill_price, cost and net_return."""
    order: Order
    start: str
    sharpe: float
    """It is the annualised Sharpe ratio of the net returns from `start` on."""
    warnings: list[str]


class TradingPolicy(ExportedPolicy):
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        super().__init__(folder, manifest)
        self._terms = manifest_part(folder, MarketTerms, manifest.terms("market"), "market")
        self._config = manifest_part(folder, TradingConfig, manifest.params, "params")
        self._hints, size = manifest.reading, observation_size(self._terms)
        self._policy = read_exported(folder, manifest, lambda config: market_shape(size))

    def next_action(self, bars: pd.DataFrame | str | Path, position: float = 0.0) -> Order:
        """Returns the order to place at the last bar's close.

        `position` is what is held now, as a multiple of equity.
        """
        read, _ = self._read(bars)
        # Sizing needs the policy's own recent record; without sizing, only the last bar matters.
        sized = self._config.kelly_floor < 1
        recent = read[-LOOKBACK - 1 - sized * self._config.kelly_window :]
        market, run = self._run(recent, LOOKBACK)
        return self._order(recent, market, run, position)

    def predict(
        self,
        bars: pd.DataFrame | str | Path,
        *,
        start: str | None = None,
        position: float | None = None,
    ) -> Prediction:
        """Backtests the policy over the bars, with no position until `start`.

        `position`, if given, replaces the policy's own when the last order is worked out.
        """
        read, warnings = self._read(bars)
        first = self._first_bar(read, start, warnings)
        market, run = self._run(read, first)
        order = self._order(read, market, run, position)
        own = order if position is None else self._order(read, market, run, None)
        table = self._table(read, first, run, own.action)
        score = sharpe(table["net_return"].to_numpy()[first:], self._terms.bars_per_year)
        return Prediction(table, order, read.timestamp(first), score, warnings)

    def _read(self, source: pd.DataFrame | str | Path) -> tuple[Bars, list[str]]:
        terms = self._terms
        reading = read_bars(
            source if isinstance(source, pd.DataFrame) else Path(source),
            features=[feature.name for feature in terms.features],
            adjusted=terms.adjusted,
            hints=self._hints,
        )
        bars, warnings = reading.bars, list(reading.warnings)
        if len(bars) <= LOOKBACK:
            raise InputError(
                f"There are only {len(bars)} bars, and the policy looks back over {LOOKBACK}. "
                f"Give it at least {LOOKBACK + 1} bars."
            )
        if abs(math.log(bars.bar_seconds / terms.bar_seconds)) > math.log(_BAR_LENGTH_TOLERANCE):
            given, own = (pd.Timedelta(seconds=each.bar_seconds) for each in (bars, terms))
            raise InputError(
                f"The bar length is {given}, but the policy was trained on bars of {own}. "
                "Give it bars of that length."
            )
        return bars, warnings

    def _first_bar(self, bars: Bars, start: str | None, warnings: list[str]) -> int:
        if start is None:
            return LOOKBACK
        try:
            moment = pd.to_datetime(start, format="ISO8601", utc=True).as_unit("ns")
        except ValueError:
            moment = None
        if moment is None or pd.isna(moment):
            raise InputError(f"start is {shown(start)}. Write a time such as 2024-01-31T09:30Z.")
        first = int(np.searchsorted(bars.time, moment.value))
        if first == len(bars):
            raise InputError(f"start is {shown(start)}. The last bar is at {bars.timestamp(-1)}.")
        if first < LOOKBACK:
            warnings.append(
                f"The policy looks back over {LOOKBACK} bars, so it starts at "
                f"{bars.timestamp(LOOKBACK)} and not at {start}."
            )
        return max(first, LOOKBACK)

    def _run(self, bars: Bars, first: int) -> tuple[Market, Backtest]:
        market = Market.of(bars, self._terms, np.float64)
        return market, straight_through(self._policy, market, self._config, first)

    def _table(self, bars: Bars, first: int, run: Backtest, last_action: int) -> pd.DataFrame:
        prices = np.zeros(len(run.action))
        for slot, fill in enumerate(orders.fills(bars, self._terms)):
            prices = np.where(run.slot == slot, fill.price[first:], prices)
        # Where sizing traded at the open too, the price is the mean of both fills, by size.
        ordered, resized = np.abs(run.ordered), np.abs(run.resized)
        with np.errstate(invalid="ignore"):
            prices += (bars.open[first + 1 :] - prices) * resized / (ordered + resized)
        flat = np.zeros(first + 1)
        return pd.DataFrame(
            {
                "time": iso_times(bars.time),
                "action": pd.array([None] * first + [*run.action, last_action], dtype="Int64"),
                "position": np.r_[flat, run.position] + 0.0,
                "fill_price": np.r_[flat * np.nan, prices],
                "cost": np.r_[flat, run.cost],
                "net_return": np.r_[flat, run.net] + 0.0,
            }
        )

    def _order(self, bars: Bars, market: Market, run: Backtest, position: float | None) -> Order:
        full = self._config.position_limit * run.next_scale
        if position is None:
            position, exposure = (
                float(np.r_[0, each][-1]) for each in (run.position, run.exposure)
            )
        elif math.isfinite(position):
            exposure = min(1, max(-1, position / full)) if full else 0.0
        else:
            raise InputError(f"position is {position}. Give a multiple of equity, such as -0.5.")
        with torch.inference_mode():
            seen = market.observe(torch.tensor([len(bars) - 1]), torch.tensor([exposure]))
            action = int(self._policy(seen))
        target, order_type, urgency = orders.decode(action)
        gap = target * full - position
        side = 1 if gap > 0 else -1
        size, price = abs(gap), None
        if order_type == "market":
            size *= orders.MARKET_SHARES[urgency]
        else:
            deviation = trailing_deviation(bars, self._terms)
            prices = orders.order_prices(
                bars, self._terms, deviation, order_type=order_type, urgency=urgency, side=side
            )
            price = float(f"{prices[-1] / bars.adjustment[-1]:.10g}")
        return Order(
            time=bars.timestamp(-1),
            action=action,
            side="hold" if size < 1e-6 else "buy" if side > 0 else "sell",
            size=size,
            order_type=order_type,
            urgency=orders.URGENCIES[urgency],
            price=price,
            position=position,
            target=target * full,
        )
