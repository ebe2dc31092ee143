"""Defines layers. Each declares its tensors in a flat layout, and is called with weights.

Adam, the target update and weight averaging are then one operation each, and one network
object serves the online, target and deployed weights.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Generator, Tensor
from torch.nn import functional

from trials.rl.nets.products import affine, store_product

Weights: TypeAlias = dict[str, Tensor]


@dataclass(frozen=True)
class Slot:
    shape: tuple[int, ...]
    start: int
    centre: float
    spread: float

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)


class Layout:
    def __init__(self) -> None:
        self.slots: dict[str, Slot] = {}
        self.size = 0

    def add(self, name: str, *shape: int, centre: float = 0.0, spread: float = 0.0) -> str:
        """Declares a tensor that starts uniform within `spread` of `centre`; returns its name."""
        assert name not in self.slots
        self.slots[name] = Slot(shape, self.size, centre, spread)
        self.size = self.slots[name].stop
        return name

    def views(self, flat: Tensor) -> Weights:
        return {name: flat[s.start : s.stop].view(s.shape) for name, s in self.slots.items()}

    def initial(self, seed: int) -> Tensor:
        """Returns initial weights on the CPU, so that a seed starts alike on every device."""
        flat = torch.rand(self.size, generator=Generator().manual_seed(seed)).mul_(2).sub_(1)
        for slot in self.slots.values():
            flat[slot.start : slot.stop].mul_(slot.spread).add_(slot.centre)
        return flat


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
