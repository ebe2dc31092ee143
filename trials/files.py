"""Expands paths, and writes files so that a crash or a full disk never leaves half of one."""

import glob
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary name beside `path`; what is written there becomes `path` on success."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary
        with temporary.open("rb") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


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
