"""Writes, checks and removes files so that a kill leaves nothing half done."""

import glob
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from trials.common.processes import known_dead, new_mark

_TEMPORARY = re.compile(r"\.[0-9a-f-]{22,}\.(partial|upload)")
_ABANDONED_SECONDS = 3_600


def temporary_in(folder: Path) -> Path:
    """Returns a new hidden name, which `remove_abandoned` clears if this process is killed."""
    return folder / f".{new_mark()}.partial"


def is_temporary(name: str) -> bool:
    return bool(_TEMPORARY.fullmatch(name))


def abandoned(path: Path) -> bool:
    """Says whether the process that is marked in the name has died, or has long left it alone."""
    return known_dead(path.name) or path.lstat().st_mtime < time.time() - _ABANDONED_SECONDS


def remove(path: Path) -> None:
    """Deletes a file or a folder, as far as that can be done."""
    with suppress(OSError):
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()


def bytes_in(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(OSError):
            total += path.stat().st_size if path.is_file() and not path.is_symlink() else 0
    return total


def files_within(folder: Path) -> dict[str, Path]:
    """Names a folder's files. It leaves out a link to elsewhere, which could give any file away."""
    return {
        str(path.relative_to(folder)): path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and path.resolve().is_relative_to(folder.resolve())
    }


def remove_abandoned(folder: Path, pattern: str = ".*") -> bool:
    """Deletes the temporary files that killed processes left, and says whether there were any."""
    found = False
    for path in list(folder.glob(pattern)):
        with suppress(OSError):
            if is_temporary(path.name) and abandoned(path):
                found = True
                remove(path)
    return found


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary name beside `path`; what is written there becomes `path` on success."""
    temporary = temporary_in(path.parent)
    try:
        yield temporary
        with temporary.open("rb") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        remove(temporary)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def with_home(path: str | Path) -> str:
    """Expands a leading ~. Unlike `Path.expanduser`, it leaves an unknown user's name as it is."""
    return os.path.expanduser(path)  # noqa: PTH111


def without_hash(name: str) -> str:
    """Returns the part of a dataset's name that stays the same when the file's content changes."""
    return re.sub(r"-[0-9a-f]{12}$", "", name)


def files_matching(pattern: str, folder: Path) -> list[str]:
    found = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted(path for path in found if (folder / path).is_file())


def symbol_of(file_name: str) -> str:
    """Names an instrument after its file. A dot may be part of the symbol, as in `BRK.B.csv`."""
    suffixes = r"(\.(csv|tsv|txt|dat|jsonl?|parquet|pq|feather|arrow|xlsx|gz|bz2|xz|zip))+$"
    name = file_name.rsplit("/", 1)[-1]
    return re.sub(suffixes, "", name, flags=re.IGNORECASE) or name


NO_CHECKSUM = {"crc32": "--------"}
"""With this in a file's metadata, `with_checksum` can put the checksum of its tensors there."""
_LENGTH_BYTES = 8
_PIECE = 1 << 22


def _tensors_start(content: bytes) -> int:
    return _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")


def with_checksum(content: bytes) -> bytes:
    start = _tensors_start(content)
    tensors = memoryview(content)[start:]
    blank, checksum = (json.dumps(s) for s in (NO_CHECKSUM["crc32"], f"{zlib.crc32(tensors):08x}"))
    return content[:start].replace(blank.encode(), checksum.encode(), 1) + tensors


def is_whole(path: Path) -> bool:
    """Checks the file's header against its length, and its checksum if it has one."""
    try:
        with safe_open(path, framework="numpy") as opened:
            expected = (opened.metadata() or {}).get("crc32")
        if expected is None:
            return True
        with path.open("rb") as file:
            file.seek(_tensors_start(file.read(_LENGTH_BYTES)))
            checksum = 0
            while piece := file.read(_PIECE):
                checksum = zlib.crc32(piece, checksum)
    except (SafetensorError, OSError):
        return False
    return bool(f"{checksum:08x}" == expected)
