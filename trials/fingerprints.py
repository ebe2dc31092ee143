"""Says what makes a function the experiment that it is: its code, and all the values that it uses.

A digest must be the same in another process, or a study could not resume. Pickles are not: they
hold addresses, and sets in the order of a salted hash.
"""

import dis
import hashlib
import random
import sys
import sysconfig
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache, partial
from importlib.machinery import PathFinder
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from trials.errors import shown
from trials.parcel import innermost, name_of
from trials.source_files import file_digest, module_files, with_imports

WHOLE = "the function"
_PLAIN = {type(None), bool, int, float, complex, str, bytes}
_LIBRARIES = [Path(__file__).parents[1] / name for name in ("hpo", "trials")]
_LIBRARIES.append(Path(sysconfig.get_path("stdlib")))
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")


def fingerprint(function: Callable[..., Any]) -> str:
    """Returns a digest that changes with the function's own code, but not with its place."""
    inner = innermost(function)
    code = getattr(inner, "__code__", None) or getattr(type(inner).__call__, "__code__", None)
    return _hash(list(_instructions(code)) if code else name_of(inner))


def parts_of(function: Callable[..., Any]) -> dict[str, str]:
    """Maps each part of the function, in words for its user, to a digest."""
    walk = _Walk()
    whole = walk.digest(function)
    return {name: _hash(sorted(found)) for name, found in walk.parts.items()} | {WHOLE: whole}


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()


def _instructions(code: CodeType) -> Iterator[object]:
    yield code.co_code, code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _instructions(each)
        else:
            yield sorted(map(repr, each)) if isinstance(each, frozenset) else each


def _uses(code: CodeType) -> Iterator[tuple[str, str, str | None]]:
    """Yields each load or import of a name, with the attribute that is then taken of it, if any."""
    steps = (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for step, following in pairwise(steps):
        if step.opname in (*_LOADS, "IMPORT_NAME"):
            takes = following.opname in ("LOAD_ATTR", "LOAD_METHOD")
            yield step.opname, step.argval, following.argval if takes else None
    for each in code.co_consts:
        yield from _uses(each) if isinstance(each, CodeType) else ()


@cache
def _is_library(file: str | None) -> bool:
    if file is None or file.startswith("<frozen"):
        return True
    path = Path(file)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return installed or any(map(path.is_relative_to, _LIBRARIES))


def _of_a_library(module: str | None) -> bool:
    found = sys.modules.get(module or "")
    return module != "__main__" and bool(found) and _is_library(getattr(found, "__file__", None))


def _is_a(value: object, module: str, *names: str) -> bool:
    loaded = sys.modules.get(module)
    return bool(loaded) and isinstance(value, tuple(getattr(loaded, name) for name in names))


class _Walk:
    def __init__(self) -> None:
        self.parts = defaultdict[str, set[str]](set)
        self._seen: dict[int, tuple[object, str]] = {}
        """It keeps each object too, since a freed one's id could be given to another."""

    def digest(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return _hash(value)
        if id(value) not in self._seen:
            kind = type(value).__qualname__
            self._seen[id(value)] = value, kind  # This stands for it within itself.
            with suppress(Exception):  # A lock or a connection is no part of an experiment.
                self._seen[id(value)] = value, _hash((kind, self._content(value)))
        return self._seen[id(value)][1]

    def _part(self, name: str, digest: str) -> str:
        self.parts[name].add(digest)
        return digest

    def _content(self, value: Any) -> object:
        if type(value) in (list, tuple):
            return [each if type(each) in _PLAIN else [self.digest(each)] for each in value]
        if type(value) in (set, frozenset):
            return sorted(map(self.digest, value))
        if type(value) is dict:
            return sorted((self.digest(key), self.digest(each)) for key, each in value.items())
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, partial):
            given = {str(at + 1): each for at, each in enumerate(value.args)} | value.keywords
            named = (self._part(f"the argument {n}", self.digest(v)) for n, v in given.items())
            return self.digest(value.func), sorted(zip(given, named, strict=True))
        if isinstance(value, MethodType):
            return self.digest(value.__func__), self.digest(value.__self__)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return value.__name__, self._sources(value.__name__)
        if isinstance(value, property):
            return self.digest(value.fget)
        if callable(value) or isinstance(value, classmethod):
            with suppress(AttributeError):  # Such as a cached function, which pickles by its name.
                return self.digest(value.__wrapped__)
        return self._data(value)

    def _data(self, value: Any) -> object:
        # Where a generator stands is luck, as a seed is, and is often new in each process.
        if (
            isinstance(value, random.Random)
            or _is_a(value, "numpy.random", "Generator", "RandomState")
            or _is_a(value, "torch", "Generator")
        ):
            return None
        if _is_a(value, "torch", "Tensor"):
            dense = value.detach().cpu().to_dense().contiguous()
            as_bytes = dense.reshape(-1).view(sys.modules["torch"].uint8).numpy()
            return str(value.dtype), value.shape, self.digest(as_bytes)
        if _is_a(value, "pandas", "DataFrame"):  # Its blocks are laid out anew as it is used.
            return [(self.digest(name), self.digest(column)) for name, column in value.items()]
        if _is_a(value, "pandas", "Series"):
            return self.digest(value.index.to_numpy()), self.digest(value.to_numpy())
        if type(value).__name__ in ("ndarray", "memmap"):
            if value.dtype.hasobject:
                return self.digest(value.tolist())
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(reduced := value.__reduce_ex__(4), str):
            return reduced
        return [self.digest(list(e) if isinstance(e, Iterator) else e) for e in reduced]

    def _class(self, kind: type) -> object:
        if _of_a_library(kind.__module__):
            return kind.__module__, kind.__qualname__
        members = {
            name: each
            for name, each in vars(kind).items()
            if isinstance(each, FunctionType) or not name.startswith(("__", "_abc"))
        }
        return kind.__qualname__, self.digest(kind.__bases__), self.digest(members)

    def _function(self, function: FunctionType) -> object:
        code = function.__code__
        if _of_a_library(function.__module__) and "<locals>" not in function.__qualname__:
            return function.__module__, function.__qualname__
        own = not _is_library(code.co_filename)
        held = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # It is not yet set.
                held[name] = cell.cell_contents
        taken, imported = defaultdict[str, set[str | None]](set), []
        for operation, name, attribute in _uses(code):
            if operation == "IMPORT_NAME":
                imported.append(self._sources(name) if own else "")
                continue
            taken[name].add(attribute)
            if own and operation in _LOADS[:2] and name in function.__globals__:
                held.setdefault(name, function.__globals__[name])
        written = _hash(list(_instructions(code))) if own else ""
        defaults = self.digest((function.__defaults__, function.__kwdefaults__))
        name = shown(code.co_name)
        return [
            self._part(f"the code of {name}", written),
            self._part(f"the default arguments of {name}", defaults),
            imported,
            *(self._variable(key, value, taken[key]) for key, value in held.items()),
        ]

    def _variable(self, name: str, value: Any, attributes: set[str | None]) -> object:
        """Of settings such as `args`, takes only those that are read: a budget may be another."""
        if isinstance(value, ModuleType) and _of_a_library(value.__name__):
            return value.__name__
        settings = isinstance(value, ModuleType | Namespace | SimpleNamespace) or is_dataclass(
            value
        )
        fields = getattr(value, "__dict__", {}) if settings and not isinstance(value, type) else {}
        if attributes and attributes <= fields.keys():
            read = sorted(map(str, attributes))
            return [self._variable(f"{name}.{each}", fields[each], set()) for each in read]
        digest = self.digest(value)
        named = not isinstance(value, FunctionType)  # A function's own parts say more.
        return self._part(f"the variable {shown(name)}", digest) if named else digest

    def _sources(self, module: str) -> list[str]:
        """Hashes a module of the user's own, with all that it imports."""
        spec = PathFinder.find_spec(module.partition(".")[0]) if module else None
        place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
        if not place or _is_library(place):
            return []
        root = Path(place).parent
        files = with_imports(root, module_files(root, module))
        return [self._part(f"the file {f.relative_to(root)}", file_digest(f)) for f in files]
