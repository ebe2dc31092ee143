"""Replaces small kernels by NumPy calls on the same memory, for a third of torch's overhead.

Only kernels whose every bit is fixed by IEEE arithmetic are here, so a tape still equals the
eager step exactly. Sums and products of matrices, whose order varies, are not.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload

Call = Callable[[], object]

# From here on, torch's own loops are as fast.
_MOST_ELEMENTS = 8_192
_TYPES = (torch.float32, torch.float64, torch.long, torch.bool)
_ELEMENTWISE: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "abs": np.absolute,
    "neg": np.negative,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "remainder": np.remainder,
    "signbit": np.signbit,
    "copysign": np.copysign,
    "lt": np.less,
    "gt": np.greater,
}


def stand_in(op: OpOverload, args: list[Any], kwargs: dict[str, Any]) -> Call | None:
    """Returns a NumPy call that does the work of `op`, or None if there is none.

    The operator must write in place or to `out`.
    """
    name, options = op.overloadpacket.__name__, dict(kwargs)
    out = args[0] if name.endswith("_") else options.pop("out", None)
    name = name.removesuffix("_")
    listed = [each for arg in args for each in (arg if isinstance(arg, list) else [arg])]
    tensors = [each for each in (*listed, out) if isinstance(each, Tensor)]
    if not isinstance(out, Tensor) or options or any(each.dtype not in _TYPES for each in tensors):
        return None
    if name == "index_copy" and args[1] == 0 and out is args[0]:
        return partial(out.numpy().__setitem__, args[2].numpy(), args[3].numpy())
    if out.numel() > _MOST_ELEMENTS:
        return None
    if name == "clamp" and sum(bound is not None for bound in args[1:]) == 1:
        name, args = "minimum" if args[1] is None else "maximum", [args[0], args[-1]]
    if name in _ELEMENTWISE:
        return _elementwise(_ELEMENTWISE[name], args, out)
    return _moving(name, args, out.numpy())


def _elementwise(function: np.ufunc, args: list[Any], out: Tensor) -> Call | None:
    """Returns a call of `function` into `out`, or None if its result could differ from torch's.

    The two libraries promote mixed types differently, so the operands must share one.
    """
    first = args[0]
    if len(args) != function.nin or not isinstance(first, Tensor) or first.dtype == torch.bool:
        return None
    whole = first.dtype == torch.long
    if function is (np.divide if whole else np.remainder) or out.dtype not in (
        first.dtype,
        torch.bool,
    ):
        return None
    operands = []
    for each in args:
        if isinstance(each, Tensor) and each.dtype == first.dtype:
            operands.append(each.numpy())
        elif type(each) is int or (type(each) is float and not whole):
            operands.append(np.array(each, first.numpy().dtype))
        else:
            return None
    return partial(function, *operands, out=out.numpy())


def _moving(name: str, args: list[Any], out: np.ndarray) -> Call | None:
    source = args[0]
    if name == "copy" and isinstance(args[1], Tensor):
        return partial(np.copyto, out, args[1].numpy(), "unsafe")
    if name == "index_select" and source.is_contiguous() and args[2].dim():
        return partial(source.numpy().take, args[2].numpy(), args[1], out)
    if name == "argmax" and len(args) == 2 and args[1] is not None:
        return partial(source.numpy().argmax, args[1], out)
    if name in ("cat", "stack"):
        axis = args[1] if len(args) > 1 else 0
        parts = [(each.unsqueeze(axis) if name == "stack" else each).numpy() for each in source]
        return partial(np.concatenate, parts, axis, out, casting="unsafe")
    return None
