"""Runs a linear layer and its ReLU with one pass besides the product, each way."""

import numpy as np
from torch import Tensor

from trials.kernels.kernel import ZERO, Matrix, Vector, kernel
from trials.nets.encoders import Onward, PlainEncoder, Traced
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


@kernel
def _shrink_rows(rows: Matrix, rate: Vector, strength: float) -> None:
    for row in range(rows.shape[0]):
        squares = ZERO
        for at in range(rows.shape[1]):
            squares += rows[row, at] * rows[row, at]
        share = np.float32(1 / (1 + strength * rate[0] / np.sqrt(squares)))
        for at in range(rows.shape[1]):
            rows[row, at] *= share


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


class CompiledEncoder(PlainEncoder):
    def __call__(self, weights: Weights, observations: Tensor) -> Tensor:
        return rectified(self.last, weights, rectified(self.first, weights, observations))

    def traced(self, weights: Weights, observations: Tensor, onward: Onward = None) -> Traced:
        first, last = self.first, self.last
        hidden = rectified(first, weights, observations)
        features = rectified(last, weights, hidden)

        def backward(gradients: Weights, slope: Tensor) -> None:
            store_rectified_gradients(last, gradients, x=hidden, output=features, slope=slope)
            slope = last.input_gradient(weights, slope)
            store_rectified_gradients(first, gradients, x=observations, output=hidden, slope=slope)
            if onward:
                onward(gradients, first.input_gradient(weights, slope))

        return features, backward

    def after_update(self, weights: Weights, rate: Tensor, lasso: float) -> None:
        if lasso:
            _shrink_rows(weights[self.first.weight], rate, lasso * self._width**0.5)
