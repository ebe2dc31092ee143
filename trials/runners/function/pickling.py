"""Carries a function from its caller's process to that process's own workers.

It travels in a file without a name, which only they hold open, or through Ray to such a file.
So it is never in the home, the database or a request, and it vanishes with them however they end.
"""

import inspect
import io
import linecache
import marshal
import mmap
import os
import pickle
import re
import site
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any, NamedTuple

import cloudpickle

from trials.common.errors import InputError, shown

DESCRIPTOR = "HPO_FUNCTION"
"""In a worker, this variable holds the number of the open file."""
_GUARD = re.compile(r"""__name__\s*==\s*["']__main__|__main__["']\s*==\s*__name__""")


class _Caller(NamedTuple):
    """Holds what a worker takes on from the caller's process."""

    path: list[str]
    folder: Path
    arguments: list[str]
    cells: dict[str, Any]
    """A notebook's cells are in no file, and a traceback should show their lines."""
    script: dict[str, Any]
    """The attributes of `__main__` that let a spawned child import the script's own functions."""
    moves: Mapping[Path, Path] = {}
    """On another machine, where the copies of the caller's folders are."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.defined: dict[str, Any] = {}
        """The script's own functions and classes among what it has pickled."""

    def reducer_override(self, value: Any) -> Any:
        # cloudpickle drops the name of the code's file, and a traceback then shows no lines.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, type | FunctionType) and value.__module__ == "__main__":
            self.defined.setdefault(value.__qualname__, value)
        return super().reducer_override(value)


def _script() -> dict[str, Any]:
    main = sys.modules["__main__"]
    file, spec = getattr(main, "__file__", None), getattr(main, "__spec__", None)
    # Without the usual guard, a child that imported the script would start the study again.
    if not (file and _GUARD.search("".join(linecache.getlines(file)))):
        return {}
    return {
        "__file__": str(Path(file).absolute()),
        "__spec__": spec and ModuleSpec(spec.name, None),
    }


def check_function(function: Any) -> None:
    if DESCRIPTOR in os.environ:
        raise InputError(
            "hpo.tune or hpo.work was called in one of its own workers. If importing the "
            "function's module calls it, put that call under `if __name__ == '__main__':`."
        )
    try:
        with suppress(ValueError):  # Some built-in functions have no signature.
            inspect.signature(function).bind(None)
    except TypeError:
        raise InputError(
            f"function is {shown(function)}, which cannot be called with a trial alone. Pass a "
            "function of one argument; functools.partial can fix any others."
        ) from None


class PackedFunction(NamedTuple):
    file: IO[bytes]
    folders: dict[Path, list[Path]]
    """The folders that another machine needs for it, each with the code loaded from there."""


@contextmanager
def pack_function(function: Callable[..., Any]) -> Iterator[PackedFunction]:
    """Yields it for the workers, or raises `InputError` if the function cannot be sent."""
    cells = {name: e for name, e in linecache.cache.items() if len(e) == 4 and e[1] is None}
    path = [os.path.abspath(each) for each in sys.path]  # noqa: PTH100
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        pickle.dump(_Caller(path, Path.cwd(), sys.argv, cells, _script()), file)
        with _by_value_unless_importable(innermost(function)):
            pickler = _Pickler(file)
            pickler.dump(function)
            pickler.dump(dict(pickler.defined))
    except Exception as error:
        file.close()
        culprit = next(_unsendable(function), None)
        raise InputError(
            f"The function cannot be sent to a worker, since it uses {culprit or 'an object'} "
            f"({error}). Make or open that inside the function."
        ) from None
    with file:
        file.flush()
        yield PackedFunction(file, _source_folders(function))


@cache
def received_function() -> Callable[..., Any]:
    """Loads the function in a worker, which takes on its caller's folder and import path."""
    # The workers share the file's position, so none may move it.
    with mmap.mmap(int(os.environ[DESCRIPTOR]), 0, access=mmap.ACCESS_READ) as mapped:
        stream = io.BytesIO(mapped)
    caller: _Caller = pickle.load(stream)
    sys.path[:], sys.argv[:] = caller.path, caller.arguments
    os.chdir(caller.folder)
    linecache.cache.update(caller.cells)
    unpickler = pickle.Unpickler(stream)
    function: Callable[..., Any] = unpickler.load()
    names = getattr(innermost(function), "__globals__", {})
    if caller.moves and "__file__" in names:  # It may open the files beside its script.
        names["__file__"] = _moved(names["__file__"], caller.moves)
    # Plain pickle, as in torch.save or a pool, looks for a script's own names in __main__.
    main = ModuleType("__main__")
    vars(main).update(unpickler.load() | caller.script)
    sys.modules |= {"__worker__": sys.modules["__main__"], "__main__": main, "__mp_main__": main}
    return function


def _source_folders(function: Callable[..., Any]) -> dict[Path, list[Path]]:
    """Maps the caller's folder, its script's and its function's to the code loaded from there."""
    installed = [Path(sys.prefix), Path(sys.base_prefix), Path(site.getusersitepackages())]

    def own(module: object) -> list[Path]:
        file = getattr(module, "__dict__", {}).get("__file__")
        found = [Path(file).absolute()] if isinstance(file, str) else []
        return [path for path in found if not any(map(path.is_relative_to, installed))]

    name = getattr(innermost(function), "__module__", None) or "__main__"
    folders = [Path.cwd(), *(path.parent for path in own(sys.modules["__main__"]))]
    for path in own(sys.modules.get(name)):
        folders.append(path.parents[name.count(".") + (path.name == "__init__.py")])
    loaded = [path for module in list(sys.modules.values()) for path in own(module)]
    return {each: [path for path in loaded if path.is_relative_to(each)] for each in folders}


def relocated(pickled: bytes, moves: Mapping[Path, Path]) -> IO[bytes]:
    """Returns the file for the workers of another machine, where folders may have moved."""
    stream = io.BytesIO(pickled)
    caller: _Caller = pickle.load(stream)
    theirs = (_moved(each, moves) for each in caller.path)
    # Packages come from this machine's own installation.
    path = [each for each in theirs if any(map(Path(each).is_relative_to, moves.values()))]
    path += [*sys.path, *caller.path]
    script = {k: _moved(v, moves) if k == "__file__" else v for k, v in caller.script.items()}
    folder = Path(_moved(str(caller.folder), moves))
    file = tempfile.TemporaryFile()  # noqa: SIM115
    pickle.dump(caller._replace(path=path, folder=folder, script=script, moves=dict(moves)), file)
    file.write(stream.read())
    file.flush()
    return file


def _moved(path: str, moves: Mapping[Path, Path]) -> str:
    around = (each for each in (Path(path), *Path(path).parents) if each in moves)
    folder = next(around, None)
    return str(moves[folder] / Path(path).relative_to(folder)) if folder else path


def name_of(function: Callable[..., Any]) -> str:
    inner = innermost(function)
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")


def innermost(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__func__", function)


@contextmanager
def _by_value_unless_importable(function: Any) -> Iterator[None]:
    """Sends the code itself where a worker could not import its module, as under pytest."""
    name = getattr(function, "__module__", None) or "__main__"
    module = sys.modules.get(name)
    registered = name in ("__main__", *cloudpickle.list_registry_pickle_by_value())
    if registered or module is None or PathFinder.find_spec(name.partition(".")[0]):
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _unsendable(function: Any, depth: int = 3) -> Iterator[str]:
    """Names the outside variables of a function, and of those that it calls, that do not pickle."""
    inner = innermost(function)
    if not isinstance(inner, FunctionType) or not depth:
        return
    code = inner.__code__
    used = {name: inner.__globals__[name] for name in code.co_names if name in inner.__globals__}
    cells = zip(code.co_freevars, inner.__closure__ or (), strict=True)
    used |= {name: cell.cell_contents for name, cell in cells if "empty" not in repr(cell)}
    for name, value in (used | getattr(function, "keywords", {})).items():
        try:
            cloudpickle.dumps(value)
        except Exception:
            yield from _unsendable(value, depth - 1)
            yield shown(name)
