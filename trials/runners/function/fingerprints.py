"""Says what makes a function the experiment that it is: its code, and all the values that it uses.

A digest must be the same in another process, or a study could not resume. Pickles are not: they
hold addresses, and sets in the order of a salted hash.
"""

import ast
import copyreg
import dis
import hashlib
import random
import re
import sys
import sysconfig
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator, MappingView
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import datetime, timedelta
from functools import cache, partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any, cast

import psutil

from trials.common.errors import shown
from trials.runners.function.pickling import innermost, name_of
from trials.runners.source_files import file_digest, module_files, with_imports

WHOLE = "the function"
_PLAIN = {type(None), bool, int, float, complex, str, bytes}
_LIBRARIES = [Path(__file__).parents[3] / name for name in ("hpo", "trials")]
_LIBRARIES.append(Path(sysconfig.get_path("stdlib")))
_STAMP = re.compile(r"(\d{4})-?(\d\d)-?(\d\d)[-_T ]?(\d\d)[-:_]?(\d\d)(?:[-:_]?\d\d(?:\.\d+)?)?")
_MINUTE = timedelta(minutes=1)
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


def _marks_this_run(value: Any) -> bool:
    """Says whether a value is a reading of a clock since this process began."""
    age = time.time() - psutil.Process().create_time() + 1
    if type(value) is datetime:
        value = value.timestamp()
    elif type(value) is float and len(repr(value)) > 10 and 0 <= time.monotonic() - value < age:
        return True
    return type(value) in (int, float) and 0 <= time.time() - value < age


def _unless_this_runs(stamp: re.Match[str]) -> str:
    """Drops a time from a name, such as that of a folder for logs, if it was made in this run."""
    with suppress(ValueError):
        minute = datetime.strptime("".join(stamp.groups()), "%Y%m%d%H%M")
        if minute <= datetime.now() and _marks_this_run(min(minute + _MINUTE, datetime.now())):
            return ""
    return stamp[0]


def _fields(settings: Any) -> dict[str, Any]:
    """Maps each field, as code spells it, to its value, if the value holds settings."""
    if type(settings) is dict:
        return {f"[{key!r}]": each for key, each in settings.items()}
    holds = isinstance(settings, ModuleType | Namespace | SimpleNamespace) or is_dataclass(settings)
    own = getattr(settings, "__dict__", {}) if holds and not isinstance(settings, type) else {}
    return {f".{key}": each for key, each in own.items()}


def _as_saved(function: FunctionType, names: set[str]) -> str:
    """Hashes what defines these names in the function's file, which is what a worker imports.

    After an edit in a notebook, that differs from what the caller holds.
    """
    if function.__module__ == "__main__" or "<" in function.__qualname__:  # It is sent whole.
        return ""
    try:
        statements = ast.parse(Path(function.__code__.co_filename).read_bytes()).body
    except (OSError, SyntaxError):
        return ""

    def defines(statement: ast.stmt) -> set[str]:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            found = (n for n in ast.walk(statement) if isinstance(n, ast.Name))
            return {each.id for each in found if isinstance(each.ctx, ast.Store)}
        return {getattr(statement, "name", "")}

    return _hash([ast.dump(each) for each in statements if defines(each) & names])


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()


def _instructions(code: CodeType, docstring: str | None = None) -> Iterator[object]:
    yield code.co_code, code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _instructions(each)
        elif each is not docstring or each is None:
            yield sorted(map(repr, each)) if isinstance(each, frozenset) else each


def _uses(code: CodeType) -> Iterator[tuple[str, str, str | None]]:
    """Yields each load or import of a name, with the attribute or item then taken of it, if any."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for step, second, third in zip(steps, steps[1:], [*steps[2:], steps[0]], strict=False):
        if step.opname in (*_LOADS, "IMPORT_NAME"):
            keyed = (second.opname, third.opname) == ("LOAD_CONST", "BINARY_SUBSCR")
            takes = second.opname in ("LOAD_ATTR", "LOAD_METHOD")
            field = f".{second.argval}" if takes else f"[{second.argval!r}]" if keyed else None
            yield step.opname, step.argval, field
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
        """Keeps each object too, since a freed one's id could be given to another."""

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
        if isinstance(value, MappingView):
            return self.digest(list(cast(Any, value)))
        if type(value) in (dict, MappingProxyType):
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
                wrapped = self.digest(value.__wrapped__)
                return wrapped, self._attributes(value), self.digest(type(value))
        return self._data(value)

    def _attributes(self, wrapper: Any) -> str:
        own = getattr(wrapper, "__dict__", {})
        return self.digest({name: each for name, each in own.items() if not name.startswith("__")})

    def _data(self, value: Any) -> object:
        # Where a generator stands is luck, as a seed is, and is often new in each process.
        if (
            isinstance(value, random.Random)
            or _is_a(value, "numpy.random", "Generator", "RandomState")
            or _is_a(value, "torch", "Generator")
        ):
            return None
        if _is_a(value, "torch", "Tensor") and "sparse" in str(value.layout):
            sparse = value.to_sparse_coo().coalesce()
            return value.shape, self.digest(sparse.indices()), self.digest(sparse.values())
        if _is_a(value, "torch", "Tensor"):
            dense = value.detach().cpu().contiguous()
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
        # Ufuncs and patterns have a reducer in this table.
        reducer = cast(Any, copyreg).dispatch_table.get(type(value))
        if isinstance(reduced := reducer(value) if reducer else value.__reduce_ex__(4), str):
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
        written = _hash(list(_instructions(code, function.__doc__))) if own else ""
        defaults = self.digest((function.__defaults__, function.__kwdefaults__))
        saved = own and _as_saved(function, {code.co_qualname.partition(".")[0], *held})
        name = shown(code.co_name)
        return [
            self._part(f"the code of {name}", written),
            self._part(f"the default arguments of {name}", defaults),
            imported,
            own and self._attributes(function),
            saved and self._part(f"the file {Path(code.co_filename).name}", saved),
            *(self._variable(key, value, taken[key]) for key, value in held.items()),
        ]

    def _variable(self, name: str, value: Any, taken: set[str | None]) -> object:
        """Of settings such as `args`, takes only those that are read: a budget may be another."""
        if isinstance(value, ModuleType) and _of_a_library(value.__name__):
            return value.__name__
        if taken and taken <= (fields := _fields(value)).keys():
            return [self._variable(name + f, fields[f], set()) for f in sorted(map(str, taken))]
        if _marks_this_run(value):
            return None
        if isinstance(value, str | Path):
            value = _STAMP.sub(_unless_this_runs, str(value))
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
