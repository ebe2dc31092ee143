"""Tells a file's format from its first bytes, whatever it is called, and unpacks it."""

import bz2
import gzip
import lzma
import re
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from trials.bars.reading import structured
from trials.bars.reading.delimited import as_utf8, read_delimited
from trials.bars.reading.table import Bounds, Table
from trials.errors import InputError, shown

_COMPRESSED: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook",
    b"%PDF": "a PDF",
    b"\x80\x04": "a pickle, which is never loaded",
    b"\x80\x05": "a pickle, which is never loaded",
    b"\x89HDF": "an HDF5 file",
    b"SQLite format": "a SQLite database",
    b"<!DOCTYPE": "a web page",
    b"<!doctype": "a web page",
    b"<html": "a web page",
}
_NOT_DATA = re.compile(r"(^|/)(__MACOSX/|\.|readme|licen[sc]e)|/$|\.(md|pdf|html|checksum)$", re.I)
_JSON = re.compile(r'\ufeff?\s*(\{\s*["}]|\[\s*[\[{\]])')
_DEEPEST = 2
_CHUNK = 1 << 22


def open_table(path: Path, bounds: Bounds, symbol: str | None) -> Table:
    """Reads a file of any supported format into a table.

    `symbol` chooses among an archive's files, a workbook's sheets or a JSON file's tables.
    """
    try:
        if not path.is_file():
            raise InputError("there is no such file. Check the path.")
        bounds.check_bytes(path.stat().st_size)
        with tempfile.TemporaryDirectory() as scratch:
            table = _open(path, Path(scratch), bounds, symbol, 0)
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror}). Check the path.") from None
    bounds.check_bars(len(table))
    return table


def _open(path: Path, scratch: Path, bounds: Bounds, symbol: str | None, depth: int) -> Table:
    with path.open("rb") as file:
        start = file.read(4_096)
    if not start:
        raise InputError("it is empty. Save it again.")
    if kind := next((what for magic, what in _REFUSED.items() if start.startswith(magic)), None):
        raise InputError(f"it is {kind}. Save it as CSV, Parquet or xlsx.")
    try:
        found = _open_binary(path, start, scratch / f"unpacked-{depth}", bounds, symbol)
    except (InputError, PermissionError):
        raise
    except Exception as error:  # Each library fails on damaged bytes in many ways of its own.
        raise InputError(
            f"it is damaged or cut short ({shown(str(error), 160)}). Save or download it again."
        ) from None
    if isinstance(found, Table):
        return found
    if found:
        if depth == _DEEPEST:
            raise InputError("it is an archive within archives. Unpack it.")
        return _open(found, scratch, bounds, symbol, depth + 1)
    text = as_utf8(path, scratch)
    with text.open(encoding="utf-8") as file:
        is_json = _JSON.match(file.read(1_000))
    return (
        structured.read_json(text, bounds, symbol)
        if is_json
        else read_delimited(text, scratch, bounds)
    )


def _open_binary(
    path: Path, start: bytes, target: Path, bounds: Bounds, symbol: str | None
) -> Table | Path | None:
    """Returns a binary file's table, or the file unpacked from it to `target`, or None for text."""
    if start.startswith(b"PAR1"):
        return structured.read_parquet(path, bounds)
    if start.startswith(b"ARROW1"):
        return structured.read_feather(path, bounds)
    for magic, opener in _COMPRESSED.items():
        if start.startswith(magic):
            with opener(path) as packed:
                return _unpack(packed, target, bounds)
    if not start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return None
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if "xl/workbook.xml" in names:
            # Its text is held whole, as Python objects.
            size = sum(each.file_size for each in archive.infolist())
            bounds._replace(bytes=bounds.bytes // 2).check_bytes(size, "unpacked, as xlsx, it")
            return structured.read_workbook(path, bounds, symbol)
        name = structured.pick([n for n in names if not _NOT_DATA.search(n)], symbol, "files")
        bounds.check_bytes(archive.getinfo(name).file_size, "unpacked, it")
        with archive.open(name) as packed:
            return _unpack(packed, target, bounds)


def _unpack(packed: IO[bytes], target: Path, bounds: Bounds) -> Path:
    with target.open("wb") as file:
        while chunk := packed.read(_CHUNK):
            file.write(chunk)
            bounds.check_bytes(file.tell(), "unpacked, it")
    return target
