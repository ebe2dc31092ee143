"""Gives types to the parameters that choose a network's parts. It loads no torch."""

from typing import NamedTuple

from pydantic import BaseModel

# Filters, size and stride. The first are Young and Tian's (2019), the second Mnih et al.'s (2015).
_FOR_GRIDS = ((16, 3, 1),)
_FOR_FRAMES = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALLEST_FRAME = 36
TOKEN_WIDTH = 16


class EncoderConfig(BaseModel, frozen=True):
    encoder: str
    norm_type: str
    spectral_norm: bool


class ValueHeadConfig(BaseModel, frozen=True):
    """Holds the parameters of the chosen value head, and leaves those of the other heads at 0."""

    value_head: str
    huber_delta: float = 0
    num_atoms: int = 0
    v_min: float = 0
    v_max: float = 0
    num_quantiles: int = 0


class Kernel(NamedTuple):
    channels: int
    filters: int
    size: int
    stride: int
    places: int
    """At how many places of its input it is applied."""

    @property
    def outputs(self) -> int:
        return self.places * self.filters

    @property
    def weights(self) -> int:
        return self.filters * self.size**2 * self.channels

    @property
    def multiply_adds(self) -> int:
        return self.places * self.weights


def kernels_for(image: tuple[int, int, int]) -> list[Kernel]:
    """Chooses the convolutions for an image of this height, width and depth."""
    (height, width, channels), kernels = image, []
    layers = _FOR_FRAMES if min(height, width) >= _SMALLEST_FRAME else _FOR_GRIDS
    for filters, size, stride in layers:
        height, width = ((side - size) // stride + 1 for side in (height, width))
        kernels.append(Kernel(channels, filters, size, stride, height * width))
        channels = filters
    return kernels
