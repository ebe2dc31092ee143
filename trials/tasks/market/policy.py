"""Runs an exported policy over bars that it has never seen."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from warnings import warn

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
from trials.tasks.market.features import observation_size
from trials.tasks.market.ledger import DUST, Market
from trials.tasks.market.provenance import Provenance, form_warnings, mismatch, staleness_warnings
from trials.tasks.market.terms import LEAD, LOOKBACK, MarketTerms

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
    warnings: tuple[str, ...] = ()
    """These say why the order may not be the one to place, such as too short a history."""


@dataclass(frozen=True)
class Prediction:
    table: pd.DataFrame
    """It has a row for each bar, with time, action, position, fill_price, cost and net_return."""
    order: Order
    start: str
    sharpe: float
    """It is the annualised Sharpe ratio of the net returns from `start` on."""
    warnings: list[str]
    history_bars: int
    """The order needs this many bars."""
    searched_bars: int | None
    """The policy was trained or chosen on this many of those bars. It is None if unknown."""
    unseen_sharpe: float | None
    """It is the Sharpe ratio on the bars after them, if there are any."""


class TradingPolicy(ExportedPolicy):
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        super().__init__(folder, manifest)
        self._terms = manifest_part(folder, MarketTerms, manifest.terms("market"), "market")
        self._config = manifest_part(folder, TradingConfig, manifest.params, "params")
        known = manifest.terms("provenance")
        self._provenance = known and manifest_part(folder, Provenance, known, "provenance")
        self._hints, size = manifest.reading, observation_size(self._terms)
        self._policy = read_exported(folder, manifest, lambda config: market_shape(size))

    @property
    def history_bars(self) -> int:
        """Counts the bars that an order needs. Any longer history gives the same order."""
        return self._config.history_bars

    def next_action(self, bars: pd.DataFrame | str | Path, position: float = 0.0) -> Order:
        """Returns the order to place at the last bar's close.

        `position` is the position that is held, as a multiple of equity. Too short a history
        gives a `UserWarning`, beside the order's own `warnings`.
        """
        read, _ = self._read(bars)
        for warning in self._history_warnings(read):
            warn(warning, stacklevel=2)
        return self._live_order(read, LOOKBACK, position)

    def predict(
        self,
        bars: pd.DataFrame | str | Path,
        *,
        start: str | None = None,
        position: float | None = None,
    ) -> Prediction:
        """Backtests the policy over the bars, with no position until `start`.

        If `position` is given, it replaces the policy's own for the order at the last close.
        """
        read, warnings = self._read(bars)
        first = self._first_bar(read, start, warnings)
        market, run = self._run(read, first)
        order, own = self._live_order(read, first, position), self._order(read, market, run, None)
        warnings += order.warnings
        if position is None and abs(order.position - own.position) > DUST:
            warnings.append(
                f"The order assumes a position of {order.position:+.3f}, from the last "
                f"{self.history_bars} bars alone. From the start, the policy would hold "
                f"{own.position:+.3f}. Give the position that you really hold."
            )
        table = self._table(read, first, run, own.action)
        net, seen = table["net_return"].to_numpy(), self._searched(read)
        score = sharpe(net[first:], self._terms.yearly(read[first:]))
        searched = unseen = None
        if seen is not None:
            searched, later = len(range(max(first, seen.start), seen.stop)), max(first, seen.stop)
            if len(read) - later > 1:
                unseen = sharpe(net[later:], self._terms.yearly(read[later:]))
        return Prediction(
            table,
            order,
            read.timestamp(first),
            score,
            warnings,
            self.history_bars,
            searched,
            unseen,
        )

    def _searched(self, bars: Bars) -> range | None:
        """Finds the rows whose times the policy was trained or chosen on, if that is known."""
        if known := self._provenance:
            times = known.searched_from, known.searched_until + 1
        elif self.result and self.result.get("test"):  # An older export says only this.
            times = int(bars.time[0]), pd.Timestamp(self.result["test"]["start"]).value
        else:
            return None
        return range(*np.searchsorted(bars.time, times))

    def _live_order(self, bars: Bars, first: int, position: float | None) -> Order:
        """Works from the last `history_bars` alone, so that no earlier bar can change the order."""
        skipped = max(0, len(bars) - self.history_bars)
        recent = bars[skipped:]
        lead = LEAD if len(recent) == self.history_bars else LOOKBACK
        market, run = self._run(recent, max(lead, first - skipped))
        warnings = self._history_warnings(bars) + staleness_warnings(bars, self._terms)
        warnings += form_warnings(recent, self._terms, self._provenance)
        if why := mismatch(bars, self._terms, self._provenance):
            warnings.append(
                f"These look like another instrument's bars: {why}. The policy's test says nothing "
                "about them."
            )
        return replace(self._order(recent, market, run, position), warnings=tuple(warnings))

    def _history_warnings(self, bars: Bars) -> list[str]:
        if len(bars) >= self.history_bars:
            return []
        return [
            f"The policy needs a history of {self.history_bars} bars, and was given {len(bars)}, "
            "so its order may differ from the one that it would really place. Give it more bars."
        ]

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
                f"Give it at least {self.history_bars} bars."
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
        for slot, fill in enumerate(orders.Quotes(bars, self._terms).fills()):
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
            quotes = orders.Quotes(bars, self._terms)
            prices = quotes.order_prices(order_type=order_type, urgency=urgency, side=side)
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
