"""Copies the source of a user's environment at submission, and imports it from that copy.

A module keeps its own `__file__`, so it still finds the data files that lie beside it.
"""

import ast
import base64
import hashlib
import json
import linecache
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType

_ENTRY_POINT = re.compile(r"(\w{1,100})(?:\.\w+)*:\w+")


def packed_sources(module: Path) -> bytes:
    """Packs the user's file or package, with the neighbours that it imports, and so on."""
    folder, files, names = module.parent, dict[str, str](), [module.stem]
    for name in names:
        for path in _files_of(folder, name, named=name == module.stem):
            source = path.read_bytes()
            files[path.relative_to(folder).as_posix()] = base64.b64encode(source).decode()
            names += sorted(set(_imported(source)) - set(names))
    return json.dumps({"version": 1, "files": files}, sort_keys=True).encode()


def hash_of(packed: bytes) -> str:
    return hashlib.sha256(packed).hexdigest()


def _files_of(folder: Path, name: str, *, named: bool) -> list[Path]:
    package = folder / name
    if not (package / "__init__.py").is_file() and (file := folder / f"{name}.py").is_file():
        return [file]
    # A folder without __init__.py is a package only where no library has its name.
    if named or (package / "__init__.py").is_file() or not _is_library(name, folder):
        return sorted(path for path in package.rglob("*.py") if path.is_file())
    return []


def _is_library(name: str, folder: Path) -> bool:
    elsewhere = [entry for entry in sys.path if Path(entry).resolve() != folder]
    return name in sys.stdlib_module_names or bool(PathFinder.find_spec(name, elsewhere))


def _imported(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # Importing it will say what is wrong.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
            elif isinstance(node, ast.Constant) and (
                named := _ENTRY_POINT.fullmatch(str(node.value))
            ):
                yield named[1]


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str | None = None) -> CodeType:
        lines = decode_source(self._source).splitlines(keepends=True)
        linecache.cache[self.path] = (len(self._source), None, lines, self.path)  # For tracebacks.
        return compile(self._source, self.path, "exec", dont_inherit=True)


class SourceSnapshot:
    """Finds modules in a packed copy, once it is first on `sys.meta_path`."""

    def __init__(self, packed: bytes, folder: Path) -> None:
        self._files: dict[str, str] = json.loads(packed)["files"]
        self._folder = folder
        self.hides_libraries = True

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        held = [each for each in self._files if each == f"{stem}.py" or each.startswith(f"{stem}/")]
        if not held or (path is not None and str((self._folder / stem).parent) not in path):
            return None
        if path is None and not self.hides_libraries and _is_library(name, self._folder):
            return None
        for file, within in ((f"{stem}/__init__.py", [stem]), (f"{stem}.py", None)):
            if file in held:
                origin = str(self._folder / file)
                loader = _Loader(name, origin, base64.b64decode(self._files[file]))
                folders = within and [str(self._folder / stem)]
                return spec_from_file_location(
                    name, origin, loader=loader, submodule_search_locations=folders
                )
        namespace = ModuleSpec(name, None, is_package=True)
        namespace.submodule_search_locations = [str(self._folder / stem)]
        return namespace

    def top_names(self) -> set[str]:
        return {each.partition("/")[0].removesuffix(".py") for each in self._files}
