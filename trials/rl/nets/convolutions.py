"""Reads the image at the start of an observation with convolutions.

Pixels, features and kernels all keep their channels last, which both oneDNN and cuDNN take as is.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from trials.rl.nets.config import Kernel, kernels_for
from trials.rl.nets.layers import Layout, Weights, relu_backward

# With fewer multiply-adds, as in acting, a product of the patches is done before oneDNN has begun.
_LEAST_FOR_ONEDNN = 1_000_000


class _Convolution:
    """Applies a convolution and a ReLU to maps shaped [B, height, width, channels]."""

    def __init__(self, layout: Layout, name: str, kernel: Kernel) -> None:
        self._stride, self._filters = [kernel.stride] * 2, kernel.filters
        self._few = _LEAST_FOR_ONEDNN // kernel.multiply_adds
        shape = (kernel.filters, kernel.size, kernel.size, kernel.channels)
        spread = (kernel.size**2 * kernel.channels) ** -0.5
        self.weight = layout.add(f"{name}.weight", *shape, spread=spread)
        self.bias = layout.add(f"{name}.bias", kernel.filters, spread=spread)

    def __call__(self, weights: Weights, maps: Tensor) -> Tensor:
        kernels, bias = weights[self.weight], weights[self.bias]
        if maps.is_cpu and not torch.compiler.is_exporting() and len(maps) <= self._few:
            size, stride = kernels.shape[1], self._stride[0]
            patches = maps.unfold(1, size, stride).unfold(2, size, stride).movedim(3, 5)
            found = torch.addmm(bias, patches.flatten(3).flatten(0, 2), kernels.flatten(1).T)
            return found.relu_().view(*patches.shape[:3], -1)
        return _last(functional.conv2d(_first(maps), _first(kernels), bias, self._stride).relu_())

    def backward(
        self, weights: Weights, gradients: Weights, maps: Tensor, gradient: Tensor, *, onward: bool
    ) -> Tensor:
        """Stores the weights' gradients. If `onward`, it returns that of `maps`."""
        to_maps, to_kernels, to_bias = torch.ops.aten.convolution_backward(
            *(_first(gradient), _first(maps.float()), _first(weights[self.weight])),
            *([self._filters], self._stride, [0, 0], [1, 1], False, [0, 0], 1),
            [onward, True, True],
        )
        gradients[self.weight].copy_(_last(to_kernels))
        gradients[self.bias].copy_(to_bias)
        return _last(to_maps) if onward else gradient


def _first(maps: Tensor) -> Tensor:
    return maps.permute(0, 3, 1, 2)


def _last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1)


class Convolutions:
    """Replaces an observation's pixels by their features, and passes the rest of it on."""

    def __init__(self, layout: Layout, name: str, image: tuple[int, int, int], inputs: int) -> None:
        kernels = kernels_for(image)
        self._layers = [_Convolution(layout, f"{name}.{at}", k) for at, k in enumerate(kernels)]
        self._image, self._pixels = image, image[0] * image[1] * image[2]
        self._features = kernels[-1].outputs
        self.outputs = self._features + inputs - self._pixels

    def traced(
        self, weights: Weights, observations: Tensor
    ) -> tuple[Tensor, Callable[[Weights, Tensor], None]]:
        """Returns the outputs, and a function that turns their gradient into the weights'."""
        maps = [observations[:, : self._pixels].unflatten(1, self._image).contiguous()]
        for layer in self._layers:
            maps.append(layer(weights, maps[-1]))

        def backward(gradients: Weights, gradient: Tensor) -> None:
            gradient = gradient[:, : self._features].reshape(maps[-1].shape)
            for at, layer in reversed(list(enumerate(self._layers))):
                gradient = relu_backward(gradient, maps[at + 1])
                gradient = layer.backward(weights, gradients, maps[at], gradient, onward=at > 0)

        features, rest = maps[-1].flatten(1), observations[:, self._pixels :]
        return torch.cat([features, rest], dim=1) if rest.shape[1] else features, backward
