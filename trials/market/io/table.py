"""Holds a file's cells, as text or already typed, and where each row stood in the file."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trials.common.errors import InputError, shown

Cells: TypeAlias = Any
"""Any of pyarrow's arrays, which carry no type hints."""
Mask: TypeAlias = NDArray[np.bool_]

MOST_COLUMNS = 5_000
_SAMPLE, _RUN = 400, 10


class Bounds(NamedTuple):
    bytes: int = 1_000_000_000
    bars: int = 10_000_000

    def check_bytes(self, count: int, what: str = "it") -> None:
        if count > self.bytes:
            raise InputError(
                f"{what} is larger than the limit of {self.bytes:,} bytes (limits.dataset_bytes). "
                "Use fewer bars."
            )

    def check_bars(self, count: int) -> None:
        if count > self.bars:
            raise InputError(
                f"it has more than the limit of {self.bars:,} bars (limits.dataset_bars). "
                "Use fewer bars."
            )


@dataclass(frozen=True)
class Table:
    names: list[str]
    """A name is empty where its column has none."""
    columns: list[Cells]
    lines: NDArray[np.int64]
    unit: str = "row"
    separator: str = ""
    qualifiers: list[str] = field(default_factory=list)
    """What the other header rows say of each column, such as its instrument."""
    misfits: dict[int, int] = field(default_factory=dict)
    """For each line that has too few or too many fields, its number of fields."""
    unfinished: bool = False
    open_line: int | None = None
    """The number of the last line if that has no line end, and so may have lost digits."""
    code_page: str = ""
    """The code page that was guessed for a file that is not Unicode."""

    def __len__(self) -> int:
        return len(self.lines)

    def label(self, column: int) -> str:
        return self.names[column] or f"column {column + 1}"

    def full_name(self, column: int) -> str:
        return " ".join([self.label(column), *self.qualifiers[column : column + 1]]).strip()

    def where(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    def refusal(self, row: int, column: int, advice: str) -> InputError:
        value = self.columns[column].slice(int(row), 1).cast(pa.string())[0].as_py() or ""
        return InputError(
            f"{self.where(row)} has {shown(value)} under {self.label(column)[:80]}{advice}"
        )

    def sample(self, column: int) -> Cells:
        """Returns a column's first cells, and as many from all over the rest."""
        cells, rest = self.columns[column], len(self) - _SAMPLE
        starts = range(_SAMPLE, len(self), max(_RUN, rest * _RUN // _SAMPLE))
        # Slices, since picking rows would first join the column's chunks.
        pieces = [cells.slice(0, _SAMPLE), *(cells.slice(start, _RUN) for start in starts)]
        return pa.concat_arrays(
            [chunk for each in pieces for chunk in getattr(each, "chunks", [each])]
            or [pa.nulls(0, cells.type)]
        )

    def only(self, kept: Mask) -> "Table":
        if kept.all():
            return self
        mask = pa.array(kept)
        columns = [each.filter(mask) for each in self.columns]
        return replace(self, columns=columns, lines=self.lines[kept])


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def as_mask(flags: Cells) -> Mask:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False), dtype=bool)


def check_width(count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(
            f"it has {count:,} columns, past the limit of {MOST_COLUMNS:,}. Give each bar a row, "
            "and keep only the columns that you need."
        )
