"""Holds the values that change over a trial, as device tensors that one operation advances."""

import torch
from torch import Tensor

from trials.agents.rainbow.config import RainbowConfig

_FINAL_EPSILON = 0.05


class Schedule:
    def __init__(
        self, config: RainbowConfig, updates: int, exploring: float, device: torch.device
    ) -> None:
        rate = config.learning_rate
        warmup = max(1.0, config.warmup_ratio * updates)
        ramps = [  # First value, last value, and the updates between them.
            (rate / warmup, rate, warmup),
            (config.per_beta_start, 1.0, updates),
            (1.0, _FINAL_EPSILON, exploring * updates),
        ]
        self._first, self._last, lengths = torch.tensor(ramps, device=device).unbind(1)
        self._lengths = lengths.clamp(min=1)
        self._values = self._first.clone()
        self.learning_rate, self.beta, self.epsilon = self._values.unbind()

    def advance(self, updates: Tensor) -> None:
        progress = (updates / self._lengths).clamp_(max=1)
        torch.lerp(self._first, self._last, progress, out=self._values)
