"""Says which instrument each row of a table belongs to."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trials.common.errors import InputError, shown
from trials.market.data.symbols import find_symbol
from trials.market.io.columns import find_column
from trials.market.io.hints import Hints
from trials.market.io.numbers import blank, is_numeric, trimmed
from trials.market.io.table import Cells, Mask, Table, as_mask, is_text
from trials.market.io.vocabulary import LASTING, ResultFormatter, identifier_rank, meaning

EVERY_SYMBOL = "*"


def names_in(table: Table, column: int) -> Cells:
    return trimmed(table.columns[column].cast(pa.string()))


def is_name(names: Cells) -> Mask:
    """NA and NAT are tickers, although elsewhere they stand for a missing value."""
    return ~blank(names) | as_mask(pc.match_substring_regex(names, "^[A-Z]+$"))


def _count(table: Table, *columns: int) -> int:
    """Counts the distinct combinations of these columns' cells."""
    joined = pc.binary_join_element_wise(*(names_in(table, at) for at in columns), "\t")
    return int(pc.count_distinct(joined).as_py())


def _holds_names(table: Table, at: int, found: ResultFormatter, time: list[int]) -> bool:
    """Tells a column of numeric codes from a figure such as `Contract Size` or `Asset Turnover`."""
    if not found.decoration or not is_numeric(table, at):
        return True
    return _count(table, *time) < 0.9 * len(table)


def _identifier(table: Table) -> tuple[int, int] | None:
    """Finds the best of the columns such as PERMNO, and returns its rank and its index."""
    ranks = ((identifier_rank(name), at) for at, name in enumerate(table.names))
    return min(((rank, at) for rank, at in ranks if rank is not None), default=None)


def is_identified(table: Table) -> bool:
    if not (found := _identifier(table)):
        return False
    return _count(table, found[1]) == 1 and bool(is_name(names_in(table, found[1])[:1]).all())


def _truer(table: Table, column: int, time: list[int]) -> int | None:
    """Finds an identifier that should name the instruments in place of `column`.

    A ticker may be given to another company, and a company may take another ticker.
    """
    rank, at = _identifier(table) or (0, column)
    if at == column:
        return None
    bars = table.only(dated_rows(table, time))
    alike = _count(bars, at) == _count(bars, column) == _count(bars, at, column)
    # One that several listings share, as an ISIN may be, is no use.
    parts = _count(bars, at, *time) >= _count(bars, column, *time)
    named = parts and is_name(names_in(bars, at)).all()
    return at if named and (rank < LASTING or not alike) else None


def symbol_columns(table: Table, hints: Hints, time: list[int]) -> list[int]:
    """Returns the columns that name each row's instrument, the likeliest first."""
    if (given := hints.columns.get("symbol")) == "none":
        return []
    if isinstance(given, str | int):
        return [find_column(table, given, "task.columns.symbol")]
    meanings = {at: meaning(name) for at, name in enumerate(table.names) if at not in time}
    ranks = {
        at: found.rank
        for at, found in meanings.items()
        if found and found.role == "symbol" and _holds_names(table, at, found, time)
    }
    columns = sorted(ranks, key=ranks.__getitem__)
    truer = _truer(table, columns[0], time) if columns else None
    return columns if truer is None else [*dict.fromkeys([truer, *columns])]


def dated_rows(table: Table, time: list[int]) -> Mask:
    """Marks the rows that have something like a time, and as many fields as a bar has."""
    dated = as_mask(pc.match_substring_regex(names_in(table, time[0]), r"\d\d.*\d\d"))
    return dated & ~np.isin(table.lines, list(table.misfits))


def holders(table: Table, columns: Sequence[int], symbols: Sequence[str]) -> dict[str, str]:
    """Maps each of the `symbols` that the `columns` hold to its name in the first of them.

    Where that is an identifier, a ticker thus follows its company through a change of name.
    """
    found: dict[str, str] = {}
    for at in columns:
        pairs = pa.table({"name": names_in(table, at), "holder": names_in(table, columns[0])})
        grouped = pairs.group_by("name").aggregate([("holder", "distinct")]).to_pydict()
        held = dict(zip(grouped["name"], grouped["holder_distinct"], strict=True))
        for symbol in symbols:
            if symbol in found or not (name := find_symbol(symbol.strip(), held)):
                continue
            if len(held[name]) > 1:
                raise InputError(
                    f"{shown(name)} has been the {table.label(at)} of {shown(sorted(held[name]))}. "
                    f"Name the instruments by their {table.label(columns[0])}, or if these are "
                    f"one, set task.columns.symbol to {table.label(at)}."
                )
            found[symbol] = held[name][0]
    return found


def aliases(table: Table, columns: list[int]) -> list[int]:
    """Keeps the first of the columns that name instruments, and the others if it outranks them."""
    return (
        columns if columns and identifier_rank(table.names[columns[0]]) is not None else columns[:1]
    )


def of_one_instrument(table: Table, hints: Hints, time: list[int]) -> Mask:
    """Returns a mask of the chosen instrument's rows, and refuses a mix where none is chosen.

    Rows that name no instrument stay, to be judged as notes or as bars.
    """
    everything = np.ones(len(table), bool)
    if hints.symbol == EVERY_SYMBOL or hints.columns.get("symbol") == "none":
        return everything
    columns = symbol_columns(table, hints, time)
    if hints.symbol:
        texts = (at for at in range(min(len(table.names), 40)) if is_text(table.columns[at]))
        others = [at for at in texts if at not in time and not is_numeric(table, at)]
        for tried in filter(None, [aliases(table, columns), *([at] for at in columns + others)]):
            if found := holders(table, tried, [hints.symbol]):
                chosen = pa.array([*found.values(), ""])
                return as_mask(pc.is_in(names_in(table, tried[0]), chosen))
    for at in columns[:1]:
        names = names_in(table, at)
        named = dated_rows(table, time) & is_name(names)
        symbols = pc.unique(names.filter(pa.array(named))).slice(0, 20).to_pylist()
        if hints.symbol and symbols:
            raise InputError(
                f"task.symbol is {shown(hints.symbol)}, which {table.label(at)} does not hold. "
                f"Use one of {shown(symbols, 200)}."
            )
        if len(symbols) > 1:
            raise table.refusal(
                int((as_mask(pc.equal(names, symbols[1])) & named).argmax()),
                at,
                f", so it holds several instruments: {shown(symbols, 200)}. Set task.symbol "
                f"(--symbol) to one, or to '{EVERY_SYMBOL}' if they are one series. For a basket, "
                "set task.symbols (--symbols) to all.",
            )
    return everything
