"""Carries a function from its caller's process to that process's own workers.

It travels in a file without a name, which only they hold open. So it is never in the home, the
database or a request, and it vanishes with them however they end.
"""

import inspect
import io
import linecache
import marshal
import mmap
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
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


def pack_function(function: Callable[..., Any]) -> IO[bytes]:
    """Returns the file for the workers, or raises `InputError` if the function cannot be sent."""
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
    file.flush()
    return file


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
    # Plain pickle, as in torch.save or a pool, looks for a script's own names in __main__.
    main = ModuleType("__main__")
    vars(main).update(unpickler.load() | caller.script)
    sys.modules |= {"__worker__": sys.modules["__main__"], "__main__": main, "__mp_main__": main}
    return function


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
