"""Draws factorised Gaussian weight noise (Fortunato et al. 2018), outside the network.

The network runs on `mean + sigma * noise` as if those were plain weights. The gradient of the
mean is then the gradient of those weights, and that of sigma is the same times the noise.
"""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from trials.nets.layout import Layout
from trials.nets.streams import Stream


class WeightNoise:
    def __init__(
        self, layout: Layout, streams: Sequence[Stream], sigma_init: float, device: torch.device
    ) -> None:
        self.span = slice(
            layout.slots[streams[0].hidden.weight].start, layout.slots[streams[-1].bias].stop
        )
        sigma, noise = torch.zeros(2, layout.size, device=device)
        self.sigma, self.noise = sigma[self.span], noise[self.span]
        sigmas, noises = layout.views(sigma), layout.views(noise)
        # For each layer: its weight, its bias, and the shapes of its input and output factors.
        layers = []
        for stream in streams:
            width = layout.slots[stream.hidden.weight].shape[0]
            heads, rows, hidden = layout.slots[stream.weight].shape
            hidden_noise = noises[stream.hidden.weight].view(width, heads, hidden)
            layers += [
                (hidden_noise, stream.hidden.bias, (width, heads, 1), (1, heads, hidden)),
                (noises[stream.weight], stream.bias, (heads, 1, hidden), (heads, rows, 1)),
            ]
            for name in (stream.hidden.weight, stream.hidden.bias):
                sigmas[name].fill_(sigma_init * width**-0.5)
            for name in (stream.weight, stream.bias):
                sigmas[name].fill_(sigma_init * hidden**-0.5)
        sizes = [torch.Size(shape).numel() for layer in layers for shape in layer[2:]]
        self._factors = torch.zeros(sum(sizes), device=device)
        factors = iter(self._factors.split(sizes))
        self._products: list[tuple[Tensor, Tensor, Tensor, Tensor]] = [
            (next(factors).view(ins), next(factors).view(outs), weight, noises[bias].view(outs))
            for weight, bias, ins, outs in layers
        ]

    def resample(self, generator: Generator) -> None:
        normal = self._factors.normal_(generator=generator)
        torch.copysign(normal.abs().sqrt_(), normal, out=self._factors)
        for inputs, outputs, weight, bias in self._products:
            torch.mul(inputs, outputs, out=weight)
            bias.copy_(outputs)
