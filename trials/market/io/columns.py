"""Finds a column that a setting names, and looks at what a column holds."""

import re
from collections.abc import Sequence

import pyarrow as pa

from trials.common.errors import InputError, shown, suggestion
from trials.market.io.hints import Column
from trials.market.io.numbers import blank
from trials.market.io.table import Table
from trials.market.io.vocabulary import plain


def find_column(table: Table, wanted: Column, field: str) -> int:
    """Returns the index of the column `wanted`: a name in any case, or a number from 1.

    `field` is the setting that an error names.
    """
    text, every = str(wanted).strip(), range(len(table.names))
    for spelling in (str, plain, lambda name: re.sub(r"[\W_]", "", plain(name))):
        for label in (table.label, table.full_name):
            found = [at for at in every if spelling(label(at)) == spelling(text)]
            if len(found) == 1:
                return found[0]
            if found and label == table.full_name:
                raise InputError(
                    f"{field} is {shown(wanted)}, and columns {found[0] + 1} and {found[1] + 1} "
                    "both have that name. Give its number."
                )
    if text.isascii() and text.isdigit() and len(text) < 6 and int(text) - 1 in every:
        return int(text) - 1
    known = {table.label(at).lower(): at for at in every[:60]}
    raise InputError(
        f"{field} is {shown(wanted)}, but it lacks that column. {suggestion(text[:100], known)}"
    )


def sample_texts(table: Table, column: int) -> list[str]:
    cells = table.sample(column)
    return [
        each.strip() for each in cells.filter(pa.array(~blank(cells))).cast(pa.string()).to_pylist()
    ]


def most(flags: Sequence[object]) -> bool:
    return 2 * sum(map(bool, flags)) > len(flags)


def listed(table: Table) -> str:
    return shown([table.full_name(at) for at in range(len(table.names))], 240)
