"""Tells a file's format from its first bytes, whatever it is called, and unpacks it."""

import bz2
import gzip
import lzma
import re
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, TypeAlias

from trials.common.errors import InputError, shown
from trials.market.io import structured
from trials.market.io.delimited import as_utf8, read_delimited
from trials.market.io.hints import Hints
from trials.market.io.table import Bounds, Table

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


Choose: TypeAlias = Callable[[list[str], str], list[str]]
"""Keeps some of the names of a file's parts. The second argument says what kind they are."""


def open_table(path: Path, bounds: Bounds, hints: Hints) -> Table:
    """Reads a file of any supported format into a table.

    `hints.symbol` chooses among an archive's files, a workbook's sheets or a JSON file's tables.
    """
    tables = open_tables(
        path, bounds, hints, lambda names, kind: [structured.pick(names, hints.symbol, kind)]
    )
    return next(iter(tables.values()))


def open_tables(
    path: Path, bounds: Bounds, hints: Hints, choose: Choose = lambda names, kind: names
) -> dict[str, Table]:
    """Reads an archive's files, a workbook's sheets or a JSON file's tables, by their names."""
    try:
        if not path.is_file():
            raise InputError("there is no such file. Check the path.")
        bounds.check_bytes(path.stat().st_size)
        with tempfile.TemporaryDirectory() as scratch:
            tables = _Opener(Path(scratch), bounds, hints.encoding, choose).open(path, "", 0)
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror}). Check the path.") from None
    bounds.check_bars(sum(map(len, tables.values())))
    return tables


class _Opener:
    def __init__(self, scratch: Path, bounds: Bounds, encoding: str | None, choose: Choose) -> None:
        self._encoding = encoding
        self._scratch, self._bounds, self._choose = scratch, bounds, choose
        self._unpacked = [0] * (_DEEPEST + 1)
        """The bytes that were unpacked at each depth."""

    def open(self, path: Path, name: str, depth: int) -> dict[str, Table]:
        with path.open("rb") as file:
            start = file.read(4_096)
        if not start:
            raise InputError("it is empty. Save it again.")
        if kind := next((what for key, what in _REFUSED.items() if start.startswith(key)), None):
            raise InputError(f"it is {kind}. Save it as CSV, Parquet or xlsx.")
        try:
            found = self._open_binary(path, start, name, depth)
        except (InputError, PermissionError):
            raise
        except Exception as error:  # Each library fails on damaged bytes in many ways of its own.
            raise InputError(
                f"it is damaged or cut short ({shown(str(error), 160)}). Save or download it again."
            ) from None
        if found:
            return found
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        text, encoding = as_utf8(path, folder, self._encoding)
        with text.open(encoding="utf-8") as file:
            is_json = _JSON.match(file.read(1_000))
        if is_json:
            return self._chosen(structured.read_json(text, self._bounds), "tables", name)
        guessed = "" if self._encoding or encoding.startswith("utf") else encoding
        return {name: replace(read_delimited(text, folder, self._bounds), code_page=guessed)}

    def _chosen(self, tables: dict[str, Table], kind: str, name: str) -> dict[str, Table]:
        kept = {each: tables[each] for each in self._choose(list(tables), kind)}
        return kept if len(kept) > 1 else {name: next(iter(kept.values()))}

    def _open_binary(self, path: Path, start: bytes, name: str, depth: int) -> dict[str, Table]:
        """Returns the tables of a binary file, or nothing for text."""
        bounds = self._bounds
        if start.startswith(b"PAR1"):
            return {name: structured.read_parquet(path, bounds)}
        if start.startswith(b"ARROW1"):
            return {name: structured.read_feather(path, bounds)}
        for magic, opener in _COMPRESSED.items():
            if start.startswith(magic):
                with opener(path) as packed:
                    return self._open_packed(packed, name, depth)
        if not start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return {}
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if "xl/workbook.xml" in names:
                # Its text is held whole, as Python objects.
                size = sum(each.file_size for each in archive.infolist())
                bounds._replace(bytes=bounds.bytes // 2).check_bytes(size, "unpacked, as xlsx, it")
                return self._chosen(structured.read_workbook(path, bounds), "sheets", name)
            members = self._choose([n for n in names if not _NOT_DATA.search(n)], "files")
            bounds.check_bytes(sum(archive.getinfo(n).file_size for n in members), "unpacked, it")
            if not members:
                raise InputError("it holds no file of bars. Pack it again.")
            tables: dict[str, Table] = {}
            for member in members:
                try:
                    with archive.open(member) as packed:
                        tables |= self._open_packed(packed, member, depth)
                except InputError as error:
                    which = f"in {shown(member)}, " * (len(members) > 1)
                    raise InputError(f"{which}{error}") from None
            return tables

    def _open_packed(self, packed: IO[bytes], name: str, depth: int) -> dict[str, Table]:
        if depth == _DEEPEST:
            raise InputError("it is an archive within archives. Unpack it.")
        with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as file:
            while chunk := packed.read(_CHUNK):
                self._unpacked[depth] += file.write(chunk)
                self._bounds.check_bytes(self._unpacked[depth], "unpacked, it")
        return self.open(Path(file.name), name, depth + 1)
