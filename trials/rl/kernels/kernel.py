"""Compiles a loop over arrays, so that it can be called with tensors and recorded on a tape."""

import inspect
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Annotated, Any, TypeAlias

import numba
import numpy as np
from numba import float32, int64
from numpy.typing import NDArray
from torch import Tensor

from trials.rl.capture.tape import run_and_record

# A loop over an axis is vectorised only if that axis is known to be contiguous.
Vector: TypeAlias = Annotated[NDArray[np.float32], float32[::1]]
Matrix: TypeAlias = Annotated[NDArray[np.float32], float32[:, ::1]]
Cube: TypeAlias = Annotated[NDArray[np.float32], float32[:, :, ::1]]
Tables: TypeAlias = Annotated[NDArray[np.float32], float32[:, :, :, ::1]]
AnyMatrix: TypeAlias = Annotated[NDArray[np.float32], float32[:, :]]
AnyCube: TypeAlias = Annotated[NDArray[np.float32], float32[:, :, :]]
Indices: TypeAlias = Annotated[NDArray[np.int64], int64[::1]]
IndexMatrix: TypeAlias = Annotated[NDArray[np.int64], int64[:, :]]

ZERO, ONE = np.float32(0), np.float32(1)
"""A plain 0 or 1 would widen a loop's arithmetic to float64."""

_SCALARS = {float: float32, int: int64}
# Sums may be taken in any order, but a NaN must still reach the diagnosis.
# With `arcp`, some processors estimate x / sqrt(y), and give NaN where y is 0: keep y above it.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
}

helper: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(
    forceinline=True, **_OPTIONS
)
"""Must be in the file of the kernels that call it, since Numba's cache watches only that."""

_COMPILERS: list[Callable[[], object]] = []


def kernel(loop: Callable[..., None]) -> Callable[..., None]:
    """Compiles `loop` for its annotated types on first use, or reads it from Numba's cache.

    The result takes a tensor for each array, and one of no dimensions for a vector of length 1.
    Nothing checks an index, so the caller answers for the shapes.
    """
    hints = (each.annotation for each in inspect.signature(loop).parameters.values())
    signature = tuple(_SCALARS.get(hint) or hint.__metadata__[0] for hint in hints)

    @cache
    def compiled() -> Any:
        try:
            return _from_cache(loop, signature)
        except (RuntimeError, OSError):  # There is nowhere to keep a cache.
            return numba.njit([signature], **_OPTIONS)(loop)

    @wraps(loop)
    def launch(*given: Any) -> None:
        arrays = (np.atleast_1d(x.numpy()) if isinstance(x, Tensor) else x for x in given)
        run_and_record(partial(compiled(), *arrays))

    _COMPILERS.append(compiled)
    return launch


def _from_cache(loop: Callable[..., None], signature: tuple[Any, ...]) -> Any:
    cached = numba.njit([signature], cache=True, **_OPTIONS)
    try:
        return cached(loop)
    except Exception:  # A file that a crash cut short can fail to unpickle in any way.
        numba.njit(cache=True, **_OPTIONS)(loop).recompile()  # This empties the loop's cache.
        return cached(loop)


def compile_imported() -> None:
    for compiled in _COMPILERS:
        compiled()
