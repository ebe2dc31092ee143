"""Escapes CSV cells, so that a spreadsheet will not run them as formulas."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def cells(row: Iterable[object]) -> list[object]:
    return [
        f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
        for cell in row
    ]


def table_csv(table: "DataFrame") -> str:
    if "symbol" in table:
        symbols = table["symbol"].unique()
        table = table.assign(
            symbol=table["symbol"].map(dict(zip(symbols, cells(symbols), strict=True)))
        )
    return table.to_csv(index=False)
