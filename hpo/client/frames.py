"""Writes DataFrames to files, for the client to upload."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from trials.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame


@contextmanager
def as_files(tables: "Mapping[str, DataFrame | Path]") -> Iterator[dict[str, Path]]:
    """Yields a file for each table, under a safe name of its own, until the block ends."""
    with tempfile.TemporaryDirectory() as folder:
        files = {}
        for place, (symbol, table) in enumerate(tables.items()):
            stem = re.sub(r"\W+", "_", symbol)[:30] + f"_{place}" if symbol else "bars"
            files[symbol] = path = Path(folder, stem)
            if not isinstance(table, Path):
                _write(table, path)
            elif table.is_file():
                path.symlink_to(table)
            else:
                raise InputError(f"bars names {table}, which is no file. Check the path.")
        yield files


def _write(frame: "DataFrame", path: Path) -> None:
    try:
        frame.to_parquet(path)
    except (ValueError, TypeError, NotImplementedError):  # Parquet takes no column of mixed types.
        frame.to_csv(path, index=frame.index.dtype.kind != "i" or frame.index.name is not None)
