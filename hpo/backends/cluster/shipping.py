"""Carries the folder of a user's script or function to the nodes that do not have it."""

import hashlib
import os
import shutil
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

from trials.common.files import remove, temporary_in
from trials.runners.command.runner import Command
from trials.runners.source_files import file_digest

MOST_BYTES, MOST_FILES = 100_000_000, 10_000
_NOT_THE_USERS = ("__pycache__", "node_modules", "site-packages")
_MARKS_OF_OTHER_FOLDERS = ("pyvenv.cfg", "conda-meta", "hpo.db")

Contents: TypeAlias = dict[str, tuple[bytes, int]]
"""Each file's bytes and mode, by its path within the folder."""


class Listing(NamedTuple):
    folder: Path
    key: str
    """A hash of the contents, so that a node unpacks them once for all its workers."""
    digests: dict[str, str]
    """The files by which the folder is recognised: the vital ones, or all if none is."""
    left_out: int

    @property
    def is_here(self) -> bool:
        """Says whether this machine has the folder too, as it does on a shared disk."""
        same = (file_digest(self.folder / name) == digest for name, digest in self.digests.items())
        return self.folder.is_dir() and all(same)


def _files_in(folder: Path, spared: Iterable[Path]) -> Iterator[Path]:
    """Goes level by level, and leaves out what is hidden or is an installed environment."""
    folders, spared = deque([folder]), set(spared)
    while folders:
        with suppress(OSError):
            for path in sorted(folders.popleft().iterdir()):
                if path.name.startswith(".") or path.name in _NOT_THE_USERS or path in spared:
                    continue
                if path.is_file():
                    yield path
                elif path.is_dir() and not path.is_symlink():
                    other = any((path / mark).exists() for mark in _MARKS_OF_OTHER_FOLDERS)
                    folders += [] if other else [path]


def packed(folder: Path, vital: Iterable[Path], spared: Iterable[Path]) -> tuple[Listing, Contents]:
    """Reads a folder's `vital` files and then the rest, smallest first, as far as they fit.

    The root and a user's home directory are no script's own, so only vital files travel from there.
    """
    first = [path for path in vital if path.is_relative_to(folder) and path.is_file()]
    others = () if folder in (Path(folder.anchor), Path.home()) else _files_in(folder, spared)
    sizes = {}
    for path in (*first, *(path for _, path in zip(range(MOST_FILES), others, strict=False))):
        with suppress(OSError):
            sizes[path] = path.stat().st_size
    contents, digests = Contents(), dict[str, str]()
    room, whole = MOST_BYTES, hashlib.sha256()
    for path in sorted(sizes, key=lambda path: (path not in first, sizes[path])):
        if sizes[path] <= room and os.access(path, os.R_OK):
            name, content = str(path.relative_to(folder)), path.read_bytes()
            contents[name], room = (content, path.stat().st_mode), room - len(content)
            digest = hashlib.sha256(content).hexdigest()
            digests |= {name: digest} if path in first or not first else {}
            whole.update(f"{name!r}{digest}".encode(errors="backslashreplace"))
    return Listing(folder, whole.hexdigest(), digests, len(sizes) - len(contents)), contents


def unpack(contents: Contents, place: Path) -> None:
    """Makes the folder whole or not at all, since a node's workers may all try at once."""
    made = temporary_in(place.parent)
    made.mkdir()
    for name, (content, mode) in contents.items():
        (path := made / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(mode)
    try:
        made.rename(place)
    except OSError:
        remove(made)
        if not place.is_dir():
            raise


def on_this_node(runner: Command, moves: Mapping[Path, Path]) -> Command:
    """Returns the command as it runs from its folder's copy, and with this node's Python."""
    cwd = moves.get(runner.cwd, runner.cwd)
    program, *arguments = (word.replace(f"{runner.cwd}/", f"{cwd}/") for word in runner.command)
    found = shutil.which(cwd / program if os.sep in program else program)
    if not found and Path(program).name.startswith("python"):
        program = sys.executable
    return runner.model_copy(update={"cwd": cwd, "command": (program, *arguments)})
