"""Finds the files of a user's own code that a Python file imports, and hashes files."""

import ast
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path


def file_digest(path: Path) -> str:
    """Returns a file's hash, or nothing if it cannot be read. An unchanged one is read once."""
    try:
        status = path.stat()
        return _digest(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:
        return ""


@lru_cache(maxsize=4_096)
def _digest(path: Path, *stamps: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def module_files(root: Path, dotted: str) -> list[Path]:
    """Returns the files under `root` that importing a name runs: its packages', and its own."""
    parts = dotted.split(".")
    if not all(part.isidentifier() for part in parts):
        return []
    stems = (root.joinpath(*parts[:count]) for count in range(1, len(parts) + 1))
    paths = (path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py")))
    return [path for path in paths if path.is_file()]


def with_imports(root: Path, files: list[Path]) -> list[Path]:
    """Returns the files, with all that they import from under `root`, and so on."""
    found = list(dict.fromkeys(files))
    for file in found:
        imported = (path for at, name in _imports(root, file) for path in module_files(at, name))
        found += [path for path in dict.fromkeys(imported) if path not in found]
    return found


def _imports(root: Path, file: Path) -> Iterator[tuple[Path, str]]:
    with suppress(OSError, SyntaxError, ValueError, IndexError):  # Running it will say why.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((root, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                start = file.parents[node.level - 1] if node.level else root
                for name in ("", *(alias.name for alias in node.names)):
                    yield start, f"{node.module or ''}.{name}".strip(".")
