"""Records a step's CPU kernels once and runs them again in place, as a CUDA graph does on a GPU.

At our sizes half of a step's time goes to Python, views, allocation and autograd's bookkeeping.
A tape holds only the kernels that write something, with their buffers already bound.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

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

    The operator must write in place or to `out`. NumPy has a third of torch's overhead. Only
    kernels whose every bit IEEE arithmetic fixes are replaced, so a tape equals the eager step.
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


aten = torch.ops.aten

# A tape keeps every intermediate alive. Past this, arithmetic dwarfs all that it would save.
MOST_BYTES = 64_000_000
_PLACEMENT = ("dtype", "layout", "device", "pin_memory", "memory_format")
_HOST_READS = (aten._local_scalar_dense.default, aten.equal.default)
_SCALED = {
    getattr(aten, name + suffix).Tensor
    for name in ("add", "sub", "mul", "div")
    for suffix in ("", "_")
}
_FILLS = {aten.zeros: 0, aten.zeros_like: 0, aten.new_zeros: 0, aten.ones_like: 1}


def _tensors(values: Any) -> list[Tensor]:
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in _tensors(value)]
    return [values] if isinstance(values, Tensor) else []


def _frozen(value: Any) -> Any:
    """Returns an alias of each tensor, safe from later changes of shape and free of autograd."""
    if isinstance(value, list | tuple):
        return [_frozen(each) for each in value]
    return value.detach() if isinstance(value, Tensor) else value


@cache
def _writing_form(op: OpOverload) -> tuple[OpOverload, list[str]] | None:
    """Returns the overload that writes into given tensors, and those arguments' names, or None."""

    def inputs(each: OpOverload) -> list[tuple[str, str]]:
        kept = (a for a in each._schema.arguments if not a.is_out and a.name not in _PLACEMENT)
        return [(argument.name, str(argument.type)) for argument in kept]

    for name in op.overloadpacket.overloads():
        other = getattr(op.overloadpacket, name)
        outs = [argument.name for argument in other._schema.arguments if argument.is_out]
        if outs and inputs(other) == inputs(op):
            return other, outs
    return None


def _binding(op: OpOverload) -> Callable[..., Any] | None:
    """Returns torch's own Python function for an operator, which parses arguments faster."""
    name = op.overloadpacket.__name__
    owner = torch._C.TensorBase if name.endswith("_") else torch._C._VariableFunctions
    return None if torch.Tag.generated in op.tags else getattr(owner, name, None)


class Tape(TorchDispatchMode):
    """Runs the step inside it as usual. Afterwards `replay` repeats it, unless it is `invalid`."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.invalid: str | None = None
        self._calls: list[Callable[[], object]] = []
        self._bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or else the first kernel would import the compiler, for seconds.

    def __len__(self) -> int:
        return len(self._calls)

    @np.errstate(all="ignore")
    def replay(self) -> None:
        with torch._C._InferenceMode(True):  # The public one takes as long as five kernels.
            for call in self._calls:
                call()

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU):
            with self:
                if (parts := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return parts
        if op in _HOST_READS or torch.Tag.dynamic_output_shape in op.tags:
            self._invalidate(f"{op} depends on the values in a tensor")
        if self.invalid or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        result = op(*args, **kwargs)
        bound, named = _frozen(args), {name: _frozen(value) for name, value in kwargs.items()}
        if op in _SCALED and not isinstance(args[1], Tensor):
            bound[1] = _as_operand(args[1], args[0])
        if op._schema.is_mutable:
            self._add(op, bound, named)
        elif "empty" in op.name():
            self._keep([result])
        elif not _is_view(result, args):
            self._add_writing(op, bound, named, _frozen(_tensors(result)))
        return result

    def _add_writing(
        self, op: OpOverload, args: list[Any], kwargs: dict[str, Any], outputs: list[Tensor]
    ) -> None:
        form = _writing_form(op)
        if op.overloadpacket in (aten._to_copy, aten.clone):
            self._add(aten.copy_.default, [outputs[0], args[0]], {})
        elif op.overloadpacket in _FILLS:
            self._add(aten.fill_.Scalar, [outputs[0], _FILLS[op.overloadpacket]], {})
        elif form and len(form[1]) == len(outputs):
            accepted = {argument.name for argument in form[0]._schema.arguments}
            kept = {name: value for name, value in kwargs.items() if name in accepted}
            self._add(form[0], args, kept | dict(zip(form[1], outputs, strict=True)))
        elif len(outputs) == 1:  # The usual case, whose replay need not walk a tree of results.
            self._calls.append(lambda: outputs[0].copy_(op._op(*args, **kwargs)))
        else:

            def copied() -> None:
                for out, found in zip(outputs, _tensors(op._op(*args, **kwargs)), strict=True):
                    out.copy_(found)

            self._calls.append(copied)
        self._keep(outputs)

    def _keep(self, outputs: list[Tensor]) -> None:
        self._bytes += sum(each.nbytes for each in outputs)
        if self._bytes > MOST_BYTES:
            self._invalidate("its tensors are too large to gain from it")

    def _add(self, op: OpOverload, args: list[Any], kwargs: dict[str, Any]) -> None:
        if call := stand_in(op, args, kwargs):
            self._calls.append(call)
            return
        at, boxed, binding = len(self), partial(op._op, *args, **kwargs), _binding(op)

        def settle() -> None:
            """Tries the faster binding on the first replay, and keeps whichever call works.

            A binding may spell its arguments otherwise, and then refuses before it runs.
            """
            try:
                self._calls[at] = partial(binding or op._op, *args, **kwargs)
                self._calls[at]()
            except TypeError:
                self._calls[at] = boxed
                boxed()

        self._calls.append(settle)

    def _invalidate(self, why: str) -> None:
        self.invalid = self.invalid or why
        self._calls.clear()


def run_and_record(call: Callable[[], object]) -> None:
    """Makes a call that writes to tensors unseen by torch, and puts it on the tape, if any."""
    call()
    if isinstance(tape := _get_current_dispatch_mode(), Tape) and not tape.invalid:
        tape._calls.append(call)


def _is_view(result: Any, args: Any) -> bool:
    given = {tensor.untyped_storage()._cdata for tensor in _tensors(args)}
    return all(tensor.untyped_storage()._cdata in given for tensor in _tensors(result))


def _as_operand(number: float, beside: Tensor) -> Tensor | float:
    """Converts a number to a tensor once, if that keeps the result's type and rounding."""
    exact = beside.dtype == torch.float32 or (beside.dtype == torch.long and type(number) is int)
    return torch.tensor(number, dtype=beside.dtype) if exact else number
