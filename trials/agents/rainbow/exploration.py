"""Decides how the agent tries actions that it does not yet think best.

Exploration owns the trainable buffer, because noisy nets add parameters to it and change
which weights the network runs on.
"""

import torch
from torch import Generator, Tensor

from trials.agents.masks import EveryAction
from trials.agents.rainbow.network import QNetwork
from trials.nets.noise import WeightNoise


class EpsilonGreedy:
    noise: WeightNoise | None = None

    def __init__(self, initial: Tensor, allowed: EveryAction) -> None:
        self._allowed = allowed
        self.trainable = self.mean = self.in_use = initial

    def perturb(self, generator: Generator) -> None:
        """Brings `in_use` up to date after `trainable` has changed."""

    def complete_gradient(self, gradient: Tensor) -> None:
        """Given the gradient of `in_use` at the start of `gradient`, fills in the rest."""

    def vary(self, best: Tensor, seen: Tensor, generator: Generator, epsilon: Tensor) -> Tensor:
        draw = torch.rand(best.shape, generator=generator, device=best.device)
        return torch.where(draw < epsilon, self._allowed.random(seen, generator), best)


class NoisyNets(EpsilonGreedy):
    noise: WeightNoise

    def __init__(self, initial: Tensor, network: QNetwork, sigma_init: float) -> None:
        self.noise = WeightNoise(
            network.layout, network.streams.streams, sigma_init, initial.device
        )
        self.trainable = torch.cat([initial, self.noise.sigma])
        self.mean, self._sigma = self.trainable.split([len(initial), len(self.noise.sigma)])
        self.in_use = initial
        self._noisy = self.in_use[self.noise.span]

    def perturb(self, generator: Generator) -> None:
        self.noise.resample(generator)
        self.in_use.copy_(self.mean)
        self._noisy.addcmul_(self._sigma, self.noise.noise)

    def complete_gradient(self, gradient: Tensor) -> None:
        torch.mul(gradient[self.noise.span], self.noise.noise, out=gradient[len(self.mean) :])

    def vary(self, best: Tensor, seen: Tensor, generator: Generator, epsilon: Tensor) -> Tensor:
        return best
