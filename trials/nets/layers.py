"""Defines layers. Each declares its tensors in a layout and is called with a set of weights."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from trials.nets.layout import Layout, Weights
from trials.nets.products import affine, store_product

Backward: TypeAlias = Callable[[Weights, Tensor], Tensor]
"""Given an output's gradient, it writes the weights' gradients and returns the input's.

The common layers write their backward pass out: at these sizes autograd's bookkeeping and
copies cost about as much as the arithmetic. Tests hold each one to autograd.
"""


def relu_backward(gradient: Tensor, output: Tensor) -> Tensor:
    masked: Tensor = torch.ops.aten.threshold_backward.default(gradient, output.float(), 0)
    return masked


class Linear:
    """Applies an affine map, whose weight is [inputs, outputs]."""

    def __init__(
        self, layout: Layout, name: str, inputs: int, outputs: int, gain: float = 1
    ) -> None:
        self.weight = layout.add(f"{name}.weight", inputs, outputs, spread=gain * inputs**-0.5)
        self.bias = layout.add(f"{name}.bias", outputs, spread=gain * inputs**-0.5)

    def __call__(self, weights: Weights, x: Tensor) -> Tensor:
        return affine(x, weights[self.weight], weights[self.bias])

    def store_gradients(self, gradients: Weights, x: Tensor, gradient: Tensor) -> None:
        store_product(x.float().T, gradient, gradients[self.weight])
        torch.sum(gradient, 0, out=gradients[self.bias])

    def input_gradient(self, weights: Weights, gradient: Tensor) -> Tensor:
        return affine(gradient, weights[self.weight].T)

    def after_update(self, weights: Weights) -> None:
        """Refreshes whatever the layer derives from its weights."""


class SpectralLinear(Linear):
    """Divides its weight by its largest singular value, tracked by power iteration."""

    def __init__(self, layout: Layout, name: str, inputs: int, outputs: int) -> None:
        super().__init__(layout, name, inputs, outputs)
        # In the flat buffer, so that every copy of the weights carries its own estimate.
        self.direction = layout.add(f"{name}.direction", outputs, spread=1.0)

    def __call__(self, weights: Weights, x: Tensor) -> Tensor:
        weight, direction = weights[self.weight], weights[self.direction].detach()
        largest = torch.mv(weight, functional.normalize(direction, dim=0)).norm()
        return torch.addmm(weights[self.bias], x, weight / largest)

    def after_update(self, weights: Weights) -> None:
        weight, direction = weights[self.weight], weights[self.direction]
        direction.copy_(functional.normalize(torch.mv(weight.T, weight.mv(direction)), dim=0))


class Normalisation:
    """Leaves its input as it is. Subclasses normalise each row."""

    def __init__(self, layout: Layout, name: str, width: int) -> None:
        pass

    def __call__(self, weights: Weights, x: Tensor) -> Tensor:
        return x


class LayerNorm(Normalisation):
    epsilon = 1e-5

    def __init__(self, layout: Layout, name: str, width: int) -> None:
        self.gain = layout.add(f"{name}.gain", width, centre=1.0)
        self.shift = layout.add(f"{name}.shift", width)

    def __call__(self, weights: Weights, x: Tensor) -> Tensor:
        return functional.layer_norm(
            x.float(), x.shape[1:], weights[self.gain], weights[self.shift], self.epsilon
        )


class RmsNorm(Normalisation):
    epsilon = 1e-6

    def __init__(self, layout: Layout, name: str, width: int) -> None:
        self.gain = layout.add(f"{name}.gain", width, centre=1.0)

    def __call__(self, weights: Weights, x: Tensor) -> Tensor:
        return functional.rms_norm(x.float(), x.shape[1:], weights[self.gain], self.epsilon)


NORMALISATIONS = {"none": Normalisation, "layer": LayerNorm, "rms": RmsNorm}
