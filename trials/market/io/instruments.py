"""Parts a table of many instruments, by its rows or by its columns, into a table for each."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trials.common.errors import InputError
from trials.market.io.columns import find_column, sample_texts
from trials.market.io.hints import Hints
from trials.market.io.identities import (
    aliases,
    dated_rows,
    holders,
    is_name,
    names_in,
    symbol_columns,
)
from trials.market.io.numbers import blank, is_numeric
from trials.market.io.roles import time_columns
from trials.market.io.table import Table, is_text
from trials.market.io.vocabulary import meaning

_ROLE = r"(?:adj(?:usted)?[\W_]*)?(?:open|high|low|close|last|settle|price|volume)"
_SYMBOL_AND_ROLE = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<symbol>.+?)[\s._:|/-]+(?P<role>{_ROLE}|adjusted)",
        rf"(?P<role>{_ROLE})[\s._:|/(-]+(?P<symbol>.+?)\)?",
    )
]


def by_instrument(
    table: Table, hints: Hints, features: Sequence[str], wanted: Sequence[str] = ()
) -> dict[str, Table]:
    """Returns each instrument's own table, or nothing if the table names no instruments.

    One that is `wanted` under another of its names goes by that.
    """
    time = time_columns(table, hints)
    named = symbol_columns(table, hints, time)
    for at in _naming_columns(table, hints, time, named):
        if found := _by_rows(table, at, time):
            columns = aliases(table, named) if named[:1] == [at] else []
            asked = holders(table, columns, wanted) if wanted and columns[1:] else {}
            renamed = {name: symbol for symbol, name in asked.items() if symbol not in found}
            return {renamed.get(name, name): part for name, part in found.items()}
    return dict(_by_columns(table, time, features))


def _naming_columns(table: Table, hints: Hints, time: list[int], named: list[int]) -> Iterator[int]:
    repeats = pc.count_distinct(table.columns[time[0]]).as_py() < 0.75 * len(table)
    # A column of closes may be headed by the ticker SYM.
    yield from (at for at in named[:1] if repeats or not is_numeric(table, at))
    # Where each time comes again and again, a column of words tells the instruments apart.
    if hints.columns.get("symbol") is None and len(time) == 1 and repeats:
        for at in range(min(len(table.names), 40)):
            if at not in time and is_text(table.columns[at]) and not is_numeric(table, at):
                yield at


def _by_rows(table: Table, column: int, time: list[int]) -> dict[str, Table]:
    names = names_in(table, column)
    dated = dated_rows(table, time)
    named = dated & is_name(names)
    if (nameless := dated & ~named).any() and named.any():
        raise table.refusal(int(nameless.argmax()), column, ". Name its instrument, or delete it.")
    symbols = pc.unique(names.filter(pa.array(named)))
    codes = np.asarray(pc.index_in(names, symbols).fill_null(len(symbols)))
    order = np.argsort(codes, kind="stable")
    ends = np.searchsorted(codes[order], np.arange(len(symbols) + 1))
    columns = [cells.take(order) for cells in table.columns]
    return {
        symbol: replace(
            table,
            columns=[cells.slice(first, end - first) for cells in columns],
            lines=table.lines[order[first:end]],
        )
        for symbol, first, end in zip(symbols.to_pylist(), ends, ends[1:], strict=False)
    }


def _symbols_and_roles(table: Table, columns: list[int]) -> dict[int, tuple[str, str | None]]:
    """Under two headers, the role is the word that more instruments share, as LOW may be either."""
    pairs = {at: (table.qualifiers[at], table.names[at]) for at in columns if table.qualifiers}
    uses = Counter(word for pair in pairs.values() for word in pair)

    def likeness(word: str) -> tuple[bool, bool, int]:
        return bool(re.fullmatch(_ROLE, word, re.IGNORECASE)), not word.isupper(), uses[word]

    found = {at: _symbol_and_role(table.names[at]) for at in columns}
    for at, (symbol, role) in pairs.items():
        if symbol and (likeness(symbol)[0] or likeness(role)[0] or uses[role] > 1):
            swapped = likeness(symbol)[0] and likeness(symbol) > likeness(role)
            found[at] = (role, symbol) if swapped else (symbol, role)
    return found


def _symbol_and_role(name: str) -> tuple[str, str | None]:
    if not re.fullmatch(_ROLE, name, re.IGNORECASE):
        for pattern in _SYMBOL_AND_ROLE:
            if match := pattern.fullmatch(name):
                return match["symbol"], re.sub("(?i)^adjusted$", "Adj Close", match["role"])
    return name, None


def _by_columns(
    table: Table, time: list[int], features: Sequence[str]
) -> Iterator[tuple[str, Table]]:
    shared = list(time)
    for name in features:
        with suppress(InputError):  # Each instrument may have a column of its own for it.
            shared.append(find_column(table, name, "task.features"))
    columns = [
        at
        for at in range(len(table.names))
        if at not in shared
        and table.names[at]
        and (is_numeric(table, at) or not sample_texts(table, at))
    ]
    parted = _symbols_and_roles(table, columns)
    if sum(role is not None for _, role in parted.values()) > len(columns) / 2:
        parted = {at: (symbol, role or "Close") for at, (symbol, role) in parted.items()}
    elif _is_one_instrument([table.names[at] for at in columns]):
        return
    else:
        parted = {at: (table.names[at], "Close") for at in columns}
    own: dict[str, list[int]] = defaultdict(list)
    for at, (symbol, _) in parted.items():
        own[symbol].append(at)
    for symbol, places in own.items():
        part = replace(
            table,
            names=[*(table.names[at] for at in shared), *(str(parted[at][1]) for at in places)],
            columns=[table.columns[at] for at in (*shared, *places)],
            qualifiers=[],
            misfits={},
            open_line=table.open_line if len(table.names) - 1 in places else None,
        )
        # Another instrument's trading day, or a day before this one's listing, is no fault.
        yield symbol, part.only(~np.all([blank(table.columns[at]) for at in places], axis=0))


def _is_one_instrument(names: list[str]) -> bool:
    """Tells the columns of one bar from closes under tickers such as LOW, C and OPEN."""
    roles = [found.role for found in map(meaning, names) if found and not found.decoration]
    whole_bar = {"open", "high", "low", "close"} <= set(roles) and len(names) < 30
    return whole_bar or any(re.fullmatch(r"(?i)(adj\W*)?close|price", name) for name in names)
