"""Carries a function from its caller's process to that process's own workers.

It travels in a file without a name, which only they hold open. So it is never in the home, the
database or a request, and it vanishes with them however they end.
"""

import hashlib
import io
import linecache
import marshal
import mmap
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType
from typing import IO, Any

import cloudpickle

from trials.errors import InputError, shown

DESCRIPTOR = "HPO_FUNCTION"
"""In a worker, this variable holds the number of the open file."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle drops the name of the code's file, and a traceback then shows no lines.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pack_function(function: Callable[..., Any]) -> IO[bytes]:
    """Returns the file for the workers, or raises `InputError` if the function cannot be sent."""
    # A notebook's cells are in no file, and a traceback should show their lines.
    cells = {name: e for name, e in linecache.cache.items() if len(e) == 4 and e[1] is None}
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        pickle.dump(([os.path.abspath(p) for p in sys.path], Path.cwd(), cells), file)  # noqa: PTH100
        with _by_value_unless_importable(_innermost(function)):
            _Pickler(file).dump(function)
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
    sys.path[:], folder, cells = pickle.load(stream)
    os.chdir(folder)
    linecache.cache.update(cells)
    function: Callable[..., Any] = pickle.load(stream)
    # Plain pickle, as in torch.save, looks for a script's own classes in __main__.
    for name, value in getattr(_innermost(function), "__globals__", {}).items():
        if isinstance(value, type | FunctionType) and value.__module__ == "__main__":
            setattr(sys.modules["__main__"], name, value)
    return function


def fingerprint(function: Callable[..., Any]) -> str:
    """Returns a digest that changes with the function's own code, but not with its place."""

    def parts(code: CodeType) -> Iterator[object]:
        yield code.co_code, code.co_names
        for each in code.co_consts:
            if isinstance(each, CodeType):
                yield from parts(each)
            else:
                yield sorted(map(repr, each)) if isinstance(each, frozenset) else each

    inner = _innermost(function)
    code = getattr(inner, "__code__", None) or getattr(type(inner).__call__, "__code__", None)
    return hashlib.sha256(repr(list(parts(code)) if code else name_of(inner)).encode()).hexdigest()


def name_of(function: Callable[..., Any]) -> str:
    inner = _innermost(function)
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")


def _innermost(function: Any) -> Any:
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
    inner = _innermost(function)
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
