"""Draws factorised Gaussian weight noise (Fortunato et al. 2018), outside the network.

The network runs on `mean + sigma * noise` as if those were plain weights. The gradient of the
mean is then the gradient of those weights, and that of sigma is the same times the noise.
"""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from trials.rl.nets.layers import Layout
from trials.rl.nets.streams import Stream


class WeightNoise:
    def __init__(
        self, layout: Layout, streams: Sequence[Stream], sigma_init: float, device: torch.device
    ) -> None:
        self.span = slice(
            layout.slots[streams[0].hidden.weight].start, layout.slots[streams[-1].bias].stop
        )
        noise, sigma = torch.zeros(
            2, layout.size, device=device
        )  # `rows` reads the noise's offsets.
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
        self.factors = torch.ones(sum(sizes) + 1, device=device)
        """The last one stays 1."""
        self._factors = self.factors[:-1]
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

    def rows(self) -> Tensor:
        """Describes the noise as runs of weights, each one factor times a run of other factors.

        A run's four numbers are its start and stop in the layout, and the places in `factors` of
        the one and of the first of the others.
        """
        places, runs = torch.arange(len(self.factors)), []

        def firsts(tensor: Tensor, numbers: Tensor) -> Tensor:
            return numbers.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())[
                ..., 0
            ]

        for at, (inputs, outputs, weight, bias) in enumerate(self._products):
            down, across = (outputs, inputs) if at % 2 else (inputs, outputs)
            count, length = weight.shape[:2].numel(), weight.shape[2]
            starts = torch.arange(count).view(weight.shape[:2]) * length + weight.storage_offset()
            columns = starts, starts + length, firsts(down, places), firsts(across, places)
            runs.append(torch.stack(torch.broadcast_tensors(*columns), 2).flatten(0, 1))
            start, one = bias.storage_offset(), len(places) - 1
            runs.append(
                torch.tensor([[start, start + bias.numel(), one, outputs.storage_offset()]])
            )
        return torch.cat(runs)
