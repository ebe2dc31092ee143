"""Declares a network's tensors and lays them out in one flat buffer.

Adam, the target update and weight averaging are then one operation each, and one network
object serves the online, target and deployed weights.
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Generator, Tensor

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
