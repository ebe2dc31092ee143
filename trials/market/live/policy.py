"""Runs an exported policy over bars that it has never seen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from warnings import warn

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel

from trials.common.errors import InputError, shown
from trials.market.data.basket import ALONE, Basket
from trials.market.data.segments import LEAST_SCORED
from trials.market.data.series import Bars, Floats
from trials.market.env.config import MarketConfig
from trials.market.env.dimensions import TradingConfig
from trials.market.env.environments import market_shape, with_kept_tilt
from trials.market.env.ledger import DUST
from trials.market.evaluation.portfolio import Books, Portfolio
from trials.market.evaluation.rows import rows_of
from trials.market.io.basket_reader import gathered, listing
from trials.market.io.hints import Hints
from trials.market.live.account import Contracts, Positions, read_account, read_positions
from trials.market.live.inputs import BarSource, Table, read_fresh, sources_of
from trials.market.live.orders import Order, closing_orders, live_orders
from trials.market.live.provenance import Provenance, form_warnings, mismatch, staleness_warnings
from trials.market.spec import JoinedFeature
from trials.rl.export.folder import ExportedPolicy, Manifest, manifest_part
from trials.rl.export.weights import read_exported


@dataclass(frozen=True)
class Prediction:
    table: pd.DataFrame
    """A row for each bar, with the columns of `hpo predict --csv`."""
    orders: list[Order]
    start: str
    sharpe: float
    returns: Floats
    """The net returns of each date, from `start` on."""
    warnings: list[str]
    history_bars: int
    """The order needs this many bars."""
    searched_bars: int | None
    """The policy was trained or chosen on this many of those dates. It is None if unknown."""
    unseen_sharpe: float | None
    unseen_bars: int
    bars_per_year: float
    rounding_loss: float | None
    """Given an account, it is how far whole lots fall from the targets, as a share of them."""

    @property
    def order(self) -> Order | None:
        """Returns the order of a policy for one instrument. A basket has only `orders`."""
        return next((each for each in self.orders if each.symbol is None), None)


class _Fields(BaseModel):
    market: MarketConfig
    params: TradingConfig
    joined: tuple[JoinedFeature, ...] = ()
    reading: Hints
    provenance: Provenance | None = None
    provenances: dict[str, Provenance] = {}


class TradingPolicy(ExportedPolicy):
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        super().__init__(folder, manifest)
        fields = manifest_part(folder, _Fields, manifest.model_dump())
        self._config, self._trading, self._joined = fields.market, fields.params, fields.joined
        self._known = {ALONE: fields.provenance} if fields.provenance else fields.provenances
        self._ends = {symbol: known.landmarks[-1][0] for symbol, known in self._known.items()}
        self._hints = fields.reading
        seeds = read_exported(folder, manifest, lambda trading: market_shape(self._config))
        self._policy = with_kept_tilt(seeds, self._config, self._trading)

    @property
    def history_bars(self) -> int:
        """Counts the bars that an order needs. Any longer history gives the same order."""
        return self._config.history_bars + self._trading.sizing_bars

    @property
    def symbols(self) -> list[str]:
        """Lists a basket's instruments. The list is empty for a policy of one instrument."""
        return [each.symbol for each in self._config.instruments]

    def next_action(
        self,
        bars: Table,
        position: float = 0.0,
        *,
        features: Mapping[str, Table] | None = None,
    ) -> Order:
        """Returns the order to place at the last bar's close.

        `position` is the position that is held, as a multiple of equity. Too short a history
        gives a `UserWarning`, beside the order's own `warnings`.
        """
        if self.symbols:
            raise InputError("This policy trades a basket. Call `next_actions(bars, positions)`.")
        return self._next(bars, {ALONE: position}, features)[0]

    def next_actions(
        self,
        bars: BarSource,
        positions: Positions | None = None,
        *,
        features: Mapping[str, Table] | None = None,
    ) -> list[Order]:
        """Returns an order for each live instrument of a basket. By default, all are flat.

        `features` gives, by name, the files of the features that had their own.
        """
        if not self.symbols:
            raise InputError("This policy trades one instrument. Call `next_action(bars)`.")
        return self._next(bars, positions or {}, features)

    def observations(
        self, bars: BarSource, exposure: float = 0.0, *, features: Mapping[str, Table] | None = None
    ) -> pd.DataFrame:
        """Returns the input of `policy.onnx` at each close, by time and, in a basket, by symbol.

        `exposure` is the position that is held, as a signed share of the largest.
        """
        basket, _ = self._read(bars, features)
        portfolio, tables = Portfolio(basket, self._config), {}
        for symbol, own in basket.instruments.items():
            times = pd.to_datetime(own.time[self._config.lookback :], utc=True).rename("time")
            rows = torch.arange(len(times)) + portfolio.offsets[symbol] + self._config.lookback
            seen = portfolio.market.observe(rows, torch.full((len(rows),), float(exposure)))
            tables[symbol] = pd.DataFrame(seen.numpy(), times)
        return pd.concat(tables, names=["symbol"]) if self.symbols else tables[ALONE]

    def write_onnx(self, path: Path) -> None:
        from trials.rl.export.weights import write_graph

        write_graph(
            self._policy, {"observation": torch.zeros(3, self._config.observation_size)}, path
        )

    def _read(
        self, bars: BarSource, features: Mapping[str, Table] | None
    ) -> tuple[Basket, list[str]]:
        how = self._config, self._hints, self._joined, features or {}
        return read_fresh(bars, *how, self.history_bars, self._ends)

    def _next(
        self, bars: BarSource, positions: Positions, features: Mapping[str, Table] | None
    ) -> list[Order]:
        basket, _ = self._read(bars, features)
        held = read_positions(positions, basket, self.symbols, None)
        short = {s: self._history_warnings(each) for s, each in basket.instruments.items()}
        for warning in gathered(short) + self._absences(basket, held):
            warn(warning, stacklevel=3)
        return self._live(basket, self._start(basket, None, []), held)

    def predict(  # type: ignore[override]
        self,
        bars: BarSource,
        *,
        start: str | None = None,
        position: float | None = None,
        positions: Positions | None = None,
        features: Mapping[str, Table] | None = None,
        equity: float | None = None,
        contracts: Contracts | None = None,
    ) -> Prediction:
        """Backtests the policy over the bars, with no position until `start`.

        `position`, or for a basket `positions`, replaces the policy's own for the last orders.
        `equity` and `contracts` describe an account, whose orders are in whole lots.
        """
        if self.symbols and position is not None:
            raise InputError("The policy trades a basket. Give --positions FILE, not --position.")
        if not self.symbols and positions is not None:
            raise InputError("The policy trades one instrument. Give --position, not --positions.")
        basket, warnings = self._read(bars, features)
        positions = positions if position is None else {ALONE: position}
        account = read_account(
            equity, contracts, basket, self._hints.symbol or sources_of(bars)[0].name
        )
        held = (
            None if positions is None else read_positions(positions, basket, self.symbols, account)
        )
        time = self._start(basket, start, warnings)
        portfolio = Portfolio(basket, self._config)
        books = portfolio.run([(time, self._policy)], self._trading)
        own = closing_orders(self._policy, portfolio, books, self._trading)
        # A band remembers the position for good, so the latest bars alone cannot give it.
        remembered = held is None and self._config.no_trade_band
        orders = self._warned(basket, own) if remembered else self._live(basket, time, held)
        warnings += gathered({each.symbol or ALONE: each.warnings for each in orders})
        warnings += self._absences(basket, held or {})
        warnings += self._drift(orders, own) if held is None else []
        dates = Bars.at(books.time)
        table = rows_of(portfolio, books, {each.symbol or ALONE: each.action for each in own})
        if account:
            warnings += account.warnings
            table, orders = account.with_units(table), [account.in_lots(each) for each in orders]
        return Prediction(
            table,
            orders,
            dates.timestamp(0),
            books.sharpe(books.net, self._config.yearly(dates)),
            books.net,
            warnings,
            self.history_bars,
            *self._searched_and_unseen(dates, books),
            self._config.yearly(dates),
            account.rounding_loss(orders) if account else None,
        )

    def _searched_and_unseen(
        self, dates: Bars, books: Books
    ) -> tuple[int | None, float | None, int]:
        """Counts the dates that shaped the policy, and scores and counts those after them."""
        if known := next(iter(self._known.values()), None):
            times = known.searched_from, known.searched_until + 1
        elif self.result and self.result.get("test"):  # An older export says only this.
            times = int(dates.time[0]), pd.Timestamp(self.result["test"]["start"]).value
        else:
            return None, None, 0
        first, end = map(dates.row_at, times)
        unseen = books.sharpe(books.net, self._config.yearly(dates[end:]), slice(end, None))
        return (
            max(0, end - first),
            unseen if len(dates) - end >= LEAST_SCORED else None,
            len(dates) - end,
        )

    def _live(self, basket: Basket, start: int, held: dict[str, float] | None) -> list[Order]:
        orders = live_orders(self._policy, basket, self._config, self._trading, start, held)
        return self._warned(basket, orders)

    def _warned(self, basket: Basket, orders: list[Order]) -> list[Order]:
        config, placed = self._config.each(), []
        for order in orders:
            symbol = order.symbol or ALONE
            bars, own, known = basket.instruments[symbol], config[symbol], self._known.get(symbol)
            warnings = self._history_warnings(bars) + staleness_warnings(bars, own)
            warnings += form_warnings(bars[-self.history_bars :], own, known)
            if why := mismatch(bars, own, known):
                warnings.append(
                    f"These look like another instrument's bars: {why}. The policy's test says "
                    "nothing about them."
                )
            placed.append(replace(order, warnings=tuple(warnings)))
        return placed

    def _history_warnings(self, bars: Bars) -> list[str]:
        if len(bars) >= self.history_bars:
            return []
        return [
            f"The policy needs a history of {self.history_bars} bars, and was given {len(bars)}, "
            "so its order may differ from the one that it would really place. Give it more bars."
        ]

    def _absences(self, basket: Basket, held: dict[str, float]) -> list[str]:
        """Says which of a basket's instruments get no order, and why."""
        ends = self._ends
        ended = Basket({s: Bars.at(np.array([end - 1, end])) for s, end in ends.items()}, True)
        expected = [s for s in self.symbols if s not in ended.delisted or held.get(s)]
        present = basket.instruments
        reasons = {
            "the bars do not hold them": [s for s in expected if s not in present],
            "their bars have stopped, as if delisted": [
                s for s in expected if s in basket.delisted
            ],
            f"they have no more than {self._config.lookback} bars": [
                s for s in expected if s in present and len(present[s]) <= self._config.lookback
            ],
        }
        return [
            f"These get no order, since {why}: {listing(symbols)}. The others share their risk, "
            "so close any position in them."
            for why, symbols in reasons.items()
            if symbols
        ]

    def _drift(self, orders: list[Order], own: list[Order]) -> list[str]:
        """Warns where the latest bars alone lead to another position than all of them do."""
        pairs = [(order.position, each.position) for order, each in zip(orders, own, strict=True)]
        if sum(abs(one - other) for one, other in pairs) <= DUST:
            return []
        if self.symbols:
            return [
                f"The orders assume the positions that follow from the last {self.history_bars} "
                "bars alone, which differ from the table's. Give those that you really hold, with "
                "--positions."
            ]
        return [
            f"The order assumes a position of {pairs[0][0]:+.3f}, from the last "
            f"{self.history_bars} bars alone. From the start, the policy would hold "
            f"{pairs[0][1]:+.3f}. Give the position that you really hold."
        ]

    def _start(self, basket: Basket, start: str | None, warnings: list[str]) -> int:
        lookback, calendar = self._config.lookback, basket.calendar
        ready = (
            bars.time[lookback] for bars in basket.instruments.values() if len(bars) > lookback
        )
        earliest = basket.date(int(min(ready)))
        if start is None:
            return earliest
        try:
            moment = pd.to_datetime(start, format="ISO8601", utc=True).as_unit("ns")
        except ValueError:
            moment = None
        if moment is None or pd.isna(moment):
            raise InputError(f"start is {shown(start)}. Write a time such as 2024-01-31T09:30Z.")
        if (first := calendar.row_at(moment.value)) == len(calendar):
            raise InputError(
                f"start is {shown(start)}. The last bar is at {calendar.timestamp(-1)}."
            )
        if calendar.time[first] < earliest:
            warnings.append(
                f"The policy looks back over {lookback} bars, so it starts at "
                f"{calendar.timestamp(calendar.row_at(earliest))} and not at {start}."
            )
        return max(int(calendar.time[first]), earliest)
