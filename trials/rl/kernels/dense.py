"""Runs small dense layers on a product that keeps a tile of its result in registers.

At 64 units a side, torch's libraries reach a third of the processor's rate, and each bias, ReLU and
sum is a further call. Larger layers still go to them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from torch import Tensor

from trials.rl.kernels.kernel import ZERO, AnyMatrix, Matrix, Vector, helper, kernel
from trials.rl.nets.layers import Linear, Weights, relu_backward
from trials.rl.nets.products import LEAST_MULTIPLY_ADDS

# A tile takes half of the vector registers.
_ROWS, _WIDEST = 4, 64
_COLUMNS = _WIDEST if torch.backends.cpu.get_cpu_capability() == "AVX512" else 16


class _RunType(types.Type):
    """Stands for the `_COLUMNS` numbers of a tile's row, which LLVM spreads over registers."""


_RUN, _LLVM_RUN = _RunType("run"), ir.VectorType(ir.FloatType(), _COLUMNS)
register_model(_RunType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LLVM_RUN))


def _intrinsic(typing: Callable[..., Any]) -> Any:
    """Hides the signature from mypy, since Numba supplies the first argument."""
    return intrinsic(typing)


def _address(context: Any, builder: Any, kind: Any, matrix: Any, *indices: Any) -> Any:
    array = context.make_array(kind)(context, builder, matrix)
    first = cgutils.get_item_pointer(context, builder, kind, array, indices)
    return builder.bitcast(first, _LLVM_RUN.as_pointer())


def _repeated(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_LLVM_RUN(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _COLUMNS)(None))


@_intrinsic
def _load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return builder.load(_address(context, builder, matrix, *given), align=4)

    return _RUN(matrix, types.intp, types.intp), build


@_intrinsic
def _store(_: Any, run: Any, least: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Writes the run, with each number raised to `least`. A NaN stays."""

    def build(context: Any, builder: Any, _: Any, given: Any) -> None:
        floor = _repeated(builder, given[1])
        raised = builder.select(builder.fcmp_ordered("<", given[0], floor), floor, given[0])
        builder.store(raised, _address(context, builder, matrix, *given[2:]), align=4)

    return types.none(_RUN, types.float32, matrix, types.intp, types.intp), build


@_intrinsic
def _multiply_add(_: Any, number: Any, run: Any, total: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, given: Any) -> Any:
        product = builder.fmul(_repeated(builder, given[0]), given[1], flags=["contract"])
        return builder.fadd(product, given[2], flags=["contract"])

    return _RUN(types.float32, _RUN, _RUN), build


@helper
def _product(x: AnyMatrix, weight: Matrix, bias: Matrix, least: float, out: Matrix) -> None:
    """Writes max(x @ weight + bias, least). The last tiles overlap those before them."""
    rows, columns = out.shape
    for left in range(0, columns, _COLUMNS):
        column = min(left, columns - _COLUMNS)
        for top in range(0, rows, _ROWS):
            row = min(top, rows - _ROWS)
            a = b = c = d = _load(bias, 0, column)
            for at in range(len(weight)):
                run = _load(weight, at, column)
                a, b = _multiply_add(x[row, at], run, a), _multiply_add(x[row + 1, at], run, b)
                c, d = _multiply_add(x[row + 2, at], run, c), _multiply_add(x[row + 3, at], run, d)
            _store(a, least, out, row, column)
            _store(b, least, out, row + 1, column)
            _store(c, least, out, row + 2, column)
            _store(d, least, out, row + 3, column)


@kernel
def _rectified(x: AnyMatrix, weight: Matrix, bias: Matrix, out: Matrix) -> None:
    _product(x, weight, bias, 0, out)


@kernel
def _plain_product(left: AnyMatrix, right: Matrix, zeros: Matrix, out: Matrix) -> None:
    _product(left, right, zeros, -np.inf, out)


@kernel
def _transpose(matrix: Matrix, out: Matrix) -> None:
    for row in range(out.shape[0]):
        for at in range(out.shape[1]):
            out[row, at] = matrix[at, row]


@kernel
def _through_relu(slope: Matrix, output: Matrix, of_bias: Vector) -> None:
    of_bias[:] = 0
    for row in range(len(slope)):
        line, found = slope[row], output[row]
        for at in range(len(of_bias)):
            given = line[at]
            line[at] = kept = ZERO if found[at] <= 0 else given
            of_bias[at] += kept


_ZEROS = torch.zeros(1, 1_024)


def _suits(rows: int, inner: int, columns: int) -> bool:
    small = rows * inner * columns < LEAST_MULTIPLY_ADDS and columns <= _ZEROS.shape[1]
    return small and rows >= _ROWS and columns >= _WIDEST


def rectified(layer: Linear, weights: Weights, x: Tensor) -> Tensor:
    """Returns the ReLU of the layer's output."""
    weight = weights[layer.weight]
    if not _suits(len(x), *weight.shape):
        return Linear.__call__(layer, weights, x).relu_()
    _rectified(x, weight, weights[layer.bias][None], out := torch.empty(len(x), weight.shape[1]))
    return out


def store_gradients(
    layer: Linear, gradients: Weights, x: Tensor, output: Tensor, slope: Tensor
) -> Tensor:
    """Takes the gradient of what `rectified` gave, may overwrite it, and returns the layer's."""
    if not _suits(x.shape[1], *slope.shape):
        layer.store_gradients(gradients, x, slope := relu_backward(slope, output))
        return slope
    _through_relu(slope := slope.contiguous(), output, gradients[layer.bias])
    _plain_product(x.T, slope, _ZEROS, gradients[layer.weight])
    return slope


def input_gradient(layer: Linear, weights: Weights, slope: Tensor) -> Tensor:
    inputs, outputs = weights[layer.weight].shape
    if not _suits(len(slope), outputs, inputs):
        return layer.input_gradient(weights, slope)
    _transpose(weights[layer.weight], turned := torch.empty(outputs, inputs))
    _plain_product(slope, turned, _ZEROS, out := torch.empty(len(slope), inputs))
    return out
