"""Reads an account's positions and contracts, and turns shares of its equity into whole lots."""

import csv
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from trials.common.errors import InputError, shown
from trials.market.data.basket import ALONE, Basket
from trials.market.data.series import Floats
from trials.market.data.symbols import find_symbol, ticker_of
from trials.market.io.basket_reader import listing
from trials.market.live.orders import Order

Positions: TypeAlias = Mapping[str, float] | str | Path
"""Shares of the whole equity by symbol, or a CSV file with `symbol` and `position`."""
Contracts: TypeAlias = Mapping[str, float] | str | Path
"""Multipliers by symbol, or a CSV file with `symbol`, `multiplier` and perhaps `lot`."""

_DEFAULT = "default"
_POSITIVE = "a number above 0, with a decimal point and no separators"


class Contract(NamedTuple):
    multiplier: float
    """One unit is worth this many times the price."""
    lot: float
    """Units are traded in multiples of it."""


@dataclass(frozen=True)
class Account:
    equity: float
    contracts: dict[str, Contract]
    basket: Basket
    warnings: list[str]
    held: dict[str, float] = field(default_factory=dict)
    """The positions that were given in units, which need be no whole lots."""

    def worth(self, symbol: str) -> Floats:
        """Returns one unit's value at each close, as a share of the equity."""
        bars = self.basket.instruments[symbol]
        return bars.close / bars.adjustment * self.contracts[symbol].multiplier / self.equity

    def units(self, symbol: str, positions: Floats) -> Floats:
        """Rounds positions, which are those at the last closes, to the nearest whole lot."""
        lot, worth = self.contracts[symbol].lot, self.worth(symbol)[-len(positions) :]
        return (np.round(positions / worth / lot) * lot).round(10) + 0.0

    def with_units(self, table: pd.DataFrame) -> pd.DataFrame:
        """Adds `units` to a backtest's rows. An instrument without a contract has none."""
        units, held = np.full(len(table), np.nan), table["position"].to_numpy()
        symbols = table["symbol"] if "symbol" in table else np.full(len(table), ALONE)
        for symbol, rows in table.groupby(symbols).indices.items():
            if symbol in self.contracts:
                units[rows] = self.units(str(symbol), held[rows])
        whole = all(each.lot.is_integer() for each in self.contracts.values())
        whole &= bool(np.nanmax(np.abs(units), initial=0) < 1e18)
        return table.assign(units=pd.array(units, "Int64" if whole else "Float64"))

    def in_lots(self, order: Order) -> Order:
        symbol = order.symbol or ALONE
        worth, held = self.worth(symbol)[-1], self.held.get(symbol)
        if held is None:
            held = self.units(symbol, np.array([order.position]))[0]
        change = self.units(symbol, np.array([order.filled - held * worth]))[0]
        # An odd lot is closed as it is, where whole ones would leave the wrong side or a stub.
        wrong = order.side != "hold" and np.sign(held + change) != np.sign(round(order.filled, 12))
        change = -held if wrong else change
        return replace(
            order, units=float(abs(change)), target_units=float(round(held + change, 10))
        )

    def rounding_loss(self, orders: list[Order]) -> float:
        """Returns how far whole lots fall from the orders' positions, as a share of those."""
        missed = (
            abs((each.target_units or 0) * self.worth(each.symbol or ALONE)[-1] - each.filled)
            for each in orders
        )
        return float(sum(missed) / (sum(abs(each.filled) for each in orders) or 1))


def read_account(
    equity: float | None, contracts: Contracts | None, basket: Basket, name: str
) -> Account | None:
    """`name` finds the contract of a policy that trades one instrument, among several."""
    if equity is None and contracts is None:
        return None
    if equity is None or contracts is None:
        raise InputError(
            "Whole lots need both --equity and --contracts FILE, with the columns symbol and "
            f"multiplier. For shares, its one row can be `{_DEFAULT},1`."
        )
    equity, listed = _number(equity, "--equity", _POSITIVE), {}
    for row in _records(contracts, "--contracts", "multiplier"):
        if (symbol := row["symbol"]) in listed:
            raise InputError(f"--contracts names {shown(symbol)} twice. Keep one of its rows.")
        sizes = {"multiplier": row["multiplier"], "lot": row.get("lot") or 1}
        listed[symbol] = Contract(
            *(
                _number(text, f"The {key} of {shown(symbol)}", _POSITIVE)
                for key, text in sizes.items()
            )
        )
    alone = next(iter(listed)) if len(listed) == 1 else name
    others = listed.keys() - basket.instruments.keys()  # Another's own row is not ours in any case.
    rows = {}
    for symbol in basket.instruments:
        ticker = ticker_of(symbol) or alone
        own = ticker if ticker in listed else find_symbol(ticker, others)
        if own := own or find_symbol(_DEFAULT, others):
            rows[symbol] = own
    if lacking := sorted(basket.instruments.keys() - rows.keys() - basket.delisted):
        raise InputError(
            f"--contracts has no row for {listing(each or name for each in lacking)}. Add each, or "
            f"a row named {_DEFAULT} for all that it does not name."
        )
    default, used = find_symbol(_DEFAULT, others), set(rows.values())
    rest = [symbol or name for symbol, own in rows.items() if own == default]
    strays = [each for each in listed if each not in used]
    said = f"--contracts names {listing(strays)}, and not {listing(rest)}. Check the spelling."
    found = {symbol: listed[own] for symbol, own in rows.items()}
    return Account(equity, found, basket, [said] * bool(rest and strays))


def read_positions(
    given: Positions, basket: Basket, symbols: list[str], account: Account | None
) -> dict[str, float]:
    """Checks the positions held. With an account, their file may give `units` in their place."""
    held: dict[str, float] = {}
    for row in _records(given, "--positions", "position", *["units"] * bool(account)):
        symbol, column = row["symbol"], "units" if account and "units" in row else "position"
        which = f"The {column} in {shown(symbol)}" if symbol else column
        form = "a multiple of equity, such as -0.5" if column == "position" else "a number"
        position = _number(row[column], which, form)
        name = find_symbol(symbol, symbols or [ALONE])
        if (name := name if name in basket.instruments else None) in held:
            raise InputError(f"The positions name {shown(symbol)} twice. Add its rows up.")
        if name is None and position:
            raise InputError(
                f"The positions hold {shown(symbol)}, which is not among the policy's instruments "
                f"in these bars: {listing(basket.instruments)}. Add its bars, or leave it out."
            )
        if name is not None:
            held[name] = position
            if account and column == "units" and name in account.contracts:
                account.held[name], held[name] = position, position * account.worth(name)[-1]
    return held


def _number(text: Any, which: str, form: str) -> float:
    try:
        number = float(text)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number) or (form == _POSITIVE and not 1e-9 < number < 1e15):
        raise InputError(f"{which} is {shown(text)}. Give {form}.")
    return number


def _records(given: Positions, flag: str, *columns: str) -> Iterable[dict[str, Any]]:
    """Reads a CSV file that has `symbol` and one of the `columns`. A mapping gives the first."""
    if isinstance(given, Mapping):
        return [{"symbol": str(symbol), columns[0]: value} for symbol, value in given.items()]
    try:
        lines = Path(given).read_text(encoding="utf-8-sig").splitlines() or [""]
        # A title may stand above the header.
        headers = (
            at
            for at, line in enumerate(lines)
            if "symbol" in line.lower() and any(c in line.lower() for c in columns)
        )
        lines = lines[next(headers, 0) :]
        separator = max(",;\t", key=lines[0].count)
        header, *rows = csv.reader(lines, delimiter=separator)
    except (OSError, UnicodeError, csv.Error) as error:
        why = getattr(error, "strerror", None) or "it is not CSV in UTF-8"
        raise InputError(f"{flag} is {str(given)!r}, which cannot be read: {why}.") from None
    names = [name.strip().lower() for name in header]
    if "symbol" not in names or not set(columns) & set(names):
        raise InputError(
            f"{flag} {str(given)!r} has the columns {shown(header, 200)}. Give it the columns "
            f"symbol and {' or '.join(columns)}."
        )
    if long := next((row for row in rows if any(map(str.strip, row[len(names) :]))), None):
        raise InputError(
            f"{flag} {str(given)!r} has the row {shown(long)}, with more fields than its header. "
            "Write numbers with a decimal point."
        )
    cells = ([*map(str.strip, row), *[""] * len(names)] for row in rows if any(map(str.strip, row)))
    records = [dict(zip(names, row, strict=False)) for row in cells]
    for each in records if separator == ";" else ():  # Such a file may have decimal commas.
        for column in each.keys() & {*columns, "lot"}:
            if re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", each[column]):
                raise InputError(
                    f"{flag} {str(given)!r} has {shown(each[column])}, whose mark may be for "
                    "decimals or for thousands. Write it without the mark, or add a 0."
                )
            each[column] = each[column].replace(",", ".")
    # An apostrophe is how our own CSV keeps a spreadsheet from running a symbol.
    return [each | {"symbol": each["symbol"].lstrip("'")} for each in records]
