"""Runs a linear layer and its ReLU with one pass besides the product, each way."""

from torch import Tensor

from trials.kernels.kernel import ZERO, Matrix, Vector, kernel
from trials.nets.layers import Linear
from trials.nets.layout import Weights
from trials.nets.products import affine, store_product


@kernel
def _shift_and_rectify(x: Matrix, bias: Vector) -> None:
    for row in range(x.shape[0]):
        for at in range(x.shape[1]):
            value = x[row, at] + bias[at]
            x[row, at] = ZERO if value < 0 else value


@kernel
def _mask_and_sum(slope: Matrix, output: Matrix, sums: Vector) -> None:
    sums[:] = 0
    for row in range(slope.shape[0]):
        for at in range(slope.shape[1]):
            given = slope[row, at]
            value = ZERO if output[row, at] <= 0 else given
            slope[row, at] = value
            sums[at] += value


def rectified(layer: Linear, weights: Weights, x: Tensor) -> Tensor:
    output = affine(x, weights[layer.weight])
    _shift_and_rectify(output, weights[layer.bias])
    return output


def store_rectified_gradients(
    layer: Linear, gradients: Weights, *, x: Tensor, output: Tensor, slope: Tensor
) -> None:
    """Turns `slope`, the gradient of `output`, into the gradient before the ReLU, in place."""
    _mask_and_sum(slope, output, gradients[layer.bias])
    store_product(x.T, slope, gradients[layer.weight])
