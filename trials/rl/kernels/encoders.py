"""Runs the encoders' two layers, with their normalisations, without autograd."""

import numpy as np
import torch
from torch import Tensor

from trials.rl.kernels import dense
from trials.rl.kernels.kernel import ONE, ZERO, Matrix, Vector, helper, kernel
from trials.rl.nets.encoders import MlpEncoder, Onward, Traced
from trials.rl.nets.layers import (
    LayerNorm,
    Linear,
    Normalisation,
    RmsNorm,
    SpectralLinear,
    Weights,
)
from trials.rl.nets.products import affine, store_product

_NONE = torch.empty(0)


@kernel
def _normalise_and_rectify(
    x: Matrix,
    bias: Vector,
    gain: Vector,
    shift: Vector,
    epsilon: float,
    scales: Vector,
    out: Matrix,
) -> None:
    """Leaves `x` normalised. Without a `shift`, the rows are not centred either."""
    share = np.float32(1 / len(bias))
    for row in range(len(x)):
        line, found, mean, squares = x[row], out[row], ZERO, ZERO
        for at in range(len(bias)):
            line[at] += bias[at]
            mean += line[at]
        mean = mean * share if len(shift) else ZERO
        for at in range(len(bias)):
            squares += (line[at] - mean) * (line[at] - mean)
        scales[row] = scale = ONE / np.sqrt(squares * share + epsilon)
        for at in range(len(bias)):
            line[at] = (line[at] - mean) * scale
            value = line[at] * gain[at] + (shift[at] if len(shift) else ZERO)
            found[at] = ZERO if value < 0 else value


@kernel
def _through_normalisation(
    slope: Matrix,
    normalised: Matrix,
    scales: Vector,
    output: Matrix,
    gain: Vector,
    of_gain: Vector,
    of_shift: Vector,
    of_bias: Vector,
) -> None:
    share = np.float32(1 / len(gain))
    of_gain[:], of_shift[:], of_bias[:] = 0, 0, 0
    for row in range(len(slope)):
        line, x, found, mean, along = slope[row], normalised[row], output[row], ZERO, ZERO
        for at in range(len(gain)):
            given = line[at]
            line[at] = ZERO if found[at] <= 0 else given
        for at in range(len(of_shift)):
            of_shift[at] += line[at]
        for at in range(len(gain)):
            of_gain[at] += line[at] * x[at]
            mean, along = mean + line[at] * gain[at], along + line[at] * gain[at] * x[at]
        mean, along, scale = mean * share if len(of_shift) else ZERO, along * share, scales[row]
        for at in range(len(gain)):
            line[at] = (line[at] * gain[at] - mean - x[at] * along) * scale
            of_bias[at] += line[at]


@helper
def _dot(one: Vector, other: Vector) -> np.float32:
    total = ZERO
    for at in range(len(one)):
        total += one[at] * other[at]
    return total


@kernel
def _divide_by_largest(weight: Matrix, direction: Vector, image: Vector, out: Matrix) -> None:
    """Writes the weight's `image` of the direction too."""
    for row in range(len(weight)):
        image[row] = _dot(weight[row], direction)
    scale = np.sqrt(_dot(direction, direction) / _dot(image, image))
    for row in range(len(weight)):
        for at in range(len(direction)):
            out[row, at] = weight[row, at] * scale


@kernel
def _through_largest(divided: Matrix, direction: Vector, image: Vector, gradient: Matrix) -> None:
    """Turns the gradient of the `divided` weight into that of the weight."""
    squares = _dot(image, image)
    scale = np.sqrt(_dot(direction, direction) / squares)
    along = _dot(gradient.reshape(-1), divided.reshape(-1)) / squares
    for row in range(len(gradient)):
        pull = along * image[row]
        for at in range(len(direction)):
            gradient[row, at] = gradient[row, at] * scale - pull * direction[at]


@kernel
def _iterate_power(weight: Matrix, direction: Vector) -> None:
    turned = np.zeros_like(direction)
    for row in range(len(weight)):
        image = _dot(weight[row], direction)
        for at in range(len(turned)):
            turned[at] += image * weight[row, at]
    length = max(np.sqrt(_dot(turned, turned)), np.float32(1e-12))
    for at in range(len(turned)):
        direction[at] = turned[at] / length


@kernel
def _shrink_rows(rows: Matrix, rate: Vector, strength: float) -> None:
    for row in range(rows.shape[0]):
        squares = ZERO
        for at in range(rows.shape[1]):
            squares += rows[row, at] * rows[row, at]
        length = np.sqrt(squares)
        share = length / (length + strength * rate[0])
        for at in range(rows.shape[1]):
            rows[row, at] *= share


class _Pass:
    """Takes `x` through one layer, its normalisation and a ReLU, and can go back."""

    def __init__(self, layer: Linear, norm: Normalisation, weights: Weights, x: Tensor) -> None:
        self._layer, self._norm, self._x = layer, norm, x
        if isinstance(layer, SpectralLinear):
            weight = weights[layer.weight]
            self._spectrum = weights[layer.direction], torch.empty(len(weight))
            weights = weights | {layer.weight: torch.empty_like(weight)}
            _divide_by_largest(weight, *self._spectrum, weights[layer.weight])
        self._weights = weights
        if not isinstance(norm, LayerNorm | RmsNorm):
            self.output = dense.rectified(layer, weights, x)
            return
        self._normalised, self._scales = affine(x, weights[layer.weight]), torch.empty(len(x))
        self.output = torch.empty_like(self._normalised)
        terms = weights[layer.bias], weights[norm.gain], self._shift(weights), norm.epsilon
        _normalise_and_rectify(self._normalised, *terms, self._scales, self.output)

    def _shift(self, tensors: Weights) -> Tensor:
        return tensors[self._norm.shift] if isinstance(self._norm, LayerNorm) else _NONE

    def store_gradients(self, gradients: Weights, slope: Tensor) -> Tensor:
        """Takes the output's gradient, may overwrite it, and returns that before the ReLU."""
        layer, norm, weights = self._layer, self._norm, self._weights
        if isinstance(norm, LayerNorm | RmsNorm):
            kept = self._normalised, self._scales, self.output, weights[norm.gain]
            written = gradients[norm.gain], self._shift(gradients), gradients[layer.bias]
            _through_normalisation(slope, *kept, *written)
            store_product(self._x.T, slope, gradients[layer.weight])
        else:
            slope = dense.store_gradients(layer, gradients, self._x, self.output, slope)
        if isinstance(layer, SpectralLinear):
            _through_largest(weights[layer.weight], *self._spectrum, gradients[layer.weight])
        return slope

    def input_gradient(self, slope: Tensor) -> Tensor:
        return dense.input_gradient(self._layer, self._weights, slope)


class CompiledEncoder(MlpEncoder):
    skips = False

    def __call__(self, weights: Weights, observations: Tensor) -> Tensor:
        return self.traced(weights, observations)[0]

    def traced(self, weights: Weights, observations: Tensor, onward: Onward = None) -> Traced:
        first = _Pass(self.first, self.first_norm, weights, observations)
        last = _Pass(self.last, self.last_norm, weights, first.output)

        def backward(gradients: Weights, given: Tensor) -> None:
            slope = last.store_gradients(gradients, given.clone() if self.skips else given)
            slope = last.input_gradient(slope)
            slope = first.store_gradients(gradients, slope.add_(given) if self.skips else slope)
            if onward:
                onward(gradients, first.input_gradient(slope))

        return first.output + last.output if self.skips else last.output, backward

    def after_update(self, weights: Weights, rate: Tensor, lasso: float) -> None:
        if lasso:
            _shrink_rows(weights[self.first.weight], rate, lasso * self._width**0.5)
        if isinstance(self.last, SpectralLinear):
            _iterate_power(weights[self.last.weight], weights[self.last.direction])


class CompiledResidualEncoder(CompiledEncoder):
    skips = True
