"""Keeps a critic's targets near unit size, and its raw outputs as they are (PopArt)."""

import torch
from torch import Tensor

from trials.agents.on_policy.network import ActorCritic
from trials.nets.layout import Weights

_LEAST_RATE = 0.05
_LEAST_DEVIATION = 1e-2


class ReturnNormaliser:
    """Implements PopArt (van Hasselt et al. 2016).

    The statistics are stored among the weights, so every copy of the weights carries them.
    """

    def __init__(self, network: ActorCritic, weights: Weights) -> None:
        self._mean, self._deviation = network.scale(weights)
        output = network.critic.output
        self._weight, self._bias = weights[output.weight], weights[output.bias]
        self._rollouts = torch.zeros_like(self._mean)

    def observe(self, targets: Tensor) -> None:
        rate = self._rollouts.add_(1).reciprocal().clamp_(min=_LEAST_RATE)
        mean = self._mean.lerp(targets.mean(), rate)
        earlier = self._deviation.square() + (self._mean - mean).square()
        variance = earlier.lerp((targets - mean).square().mean(), rate)
        deviation = variance.sqrt().clamp_(min=_LEAST_DEVIATION)
        self._weight.mul_(self._deviation / deviation)
        self._bias.mul_(self._deviation).add_(self._mean - mean).div_(deviation)
        self._mean.copy_(mean)
        self._deviation.copy_(deviation)

    def tensors(self) -> dict[str, Tensor]:
        return {"rollouts": self._rollouts}
