"""Decides which next action a target values, and how the target network follows the online one."""

import torch
from torch import Generator, Tensor


class GreedyChoice:
    def __call__(self, preferences: Tensor, generator: Generator) -> tuple[Tensor, Tensor | None]:
        """Returns the next actions and any bonus to their value, each shaped [heads, B].

        `preferences` is [heads, B, actions].
        """
        return preferences.argmax(2), None


class SoftChoice(GreedyChoice):
    """Draws from softmax(Q / c), and adds c times its entropy, where c is the temperature."""

    def __init__(self, temperature: float) -> None:
        self._temperature = temperature

    def __call__(self, preferences: Tensor, generator: Generator) -> tuple[Tensor, Tensor | None]:
        logs = (preferences.float() / self._temperature).log_softmax(2)
        chances = logs.exp()
        draw = torch.rand((*logs.shape[:2], 1), generator=generator, device=logs.device)
        actions = torch.searchsorted(chances.cumsum(2), draw, right=True).squeeze(2)
        return actions.clamp_(max=logs.shape[2] - 1), (chances * logs).sum(2) * -self._temperature


class SoftUpdate:
    period = 0

    def __init__(self, tau: float) -> None:
        self.tau = tau

    def __call__(self, target: Tensor, online: Tensor, updates: Tensor) -> None:
        target.lerp_(online, self.tau)


class HardUpdate(SoftUpdate):
    def __init__(self, tau: float) -> None:
        super().__init__(tau)
        self.period = max(1, round(1 / tau))

    def __call__(self, target: Tensor, online: Tensor, updates: Tensor) -> None:
        due = updates.remainder(self.period) == 0
        torch.where(due, online, target, out=target)
