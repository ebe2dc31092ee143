"""Defines what an action's outputs mean, and how they are pulled toward a target.

In the shapes, K counts heads, M horizons, B samples, A actions and N outputs. Each head writes out
the gradient of its loss, which saves autograd a dozen operations on large tensors; tests hold it to
autograd.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from trials.maths.distributions import even_projection
from trials.rl.nets.config import ValueHeadConfig
from trials.rl.nets.layers import Weights
from trials.rl.nets.streams import SingleStream
from trials.rl.runtime import full_precision

_RAREST_ATOM = 8.0
"""No atom starts more than this far below the likeliest, in logits, so each can be learnt."""


class Target(NamedTuple):
    """Describes a mixture over horizons of `reward + discount * next return`."""

    outputs: Tensor  # [K, M, B, N]
    reward: Tensor  # [K or 1, M, B, 1]
    discount: Tensor  # [1, M, B, 1]
    mixture: Tensor  # [1, M, 1, 1], sums to 1


class Fit(NamedTuple):
    loss: Tensor  # [K, B]
    gradient: Tensor  # [K, B, N], of the loss with respect to the outputs
    error: Tensor  # [K, B], the expected value's distance from the target's
    metrics: Mapping[str, Tensor] = {}


class ValueHead:
    """Serves as the base of the heads. By default, the expected value is the outputs' mean."""

    outputs: int
    metrics: tuple[str, ...] = ()

    def values(self, streams: SingleStream, weights: Weights, features: Tensor) -> Tensor:
        """Returns the expected values, shaped [K, B, A]."""
        return streams.means(weights, features)

    def preferences(self, streams: SingleStream, weights: Weights, features: Tensor) -> Tensor:
        """Returns `values` up to a term that is the same for all of a head's actions."""
        return streams.advantage.means(weights, features)

    def prior(self, deviation: float) -> Tensor | float:
        """Returns initial outputs for a normal return around 0. A deviation of 0 means unknown."""
        return 0.0

    def fit(self, outputs: Tensor, target: Target) -> Fit:
        raise NotImplementedError


class ScalarHead(ValueHead):
    outputs = 1

    def __init__(self, config: ValueHeadConfig, value_scale: float, device: torch.device) -> None:
        self._delta = config.huber_delta

    def fit(self, outputs: Tensor, target: Target) -> Fit:
        returns = torch.addcmul(target.reward, target.discount, target.outputs)
        wanted = (returns * target.mixture).sum(1)
        error = outputs - wanted
        loss = functional.huber_loss(outputs, wanted, reduction="none", delta=self._delta)
        return Fit(loss.squeeze(2), error.clamp(-self._delta, self._delta), error.squeeze(2))


class CategoricalHead(ValueHead):
    metrics = ("edge_mass",)

    def __init__(self, config: ValueHeadConfig, value_scale: float, device: torch.device) -> None:
        self.outputs = config.num_atoms
        self._low = config.v_min * value_scale
        self._high = config.v_max * value_scale
        self.support = torch.linspace(self._low, self._high, self.outputs, device=device)

    def values(self, streams: SingleStream, weights: Weights, features: Tensor) -> Tensor:
        return self._expected(streams.every(weights, features).float().softmax(3))

    preferences = values

    def prior(self, deviation: float) -> Tensor:
        centre = min(max(0, self._low), self._high)
        deviation = deviation or (self._high - self._low) / 4
        return (-0.5 * ((self.support - centre) / deviation).square()).clamp(min=-_RAREST_ATOM)

    def fit(self, outputs: Tensor, target: Target) -> Fit:
        weights = target.outputs.softmax(3) * target.mixture
        atoms = torch.addcmul(target.reward, target.discount, self.support).expand_as(weights)
        wanted = even_projection(
            atoms=atoms, weights=weights, low=self._low, high=self._high, count=self.outputs
        ).sum(1)
        log_probabilities = outputs.log_softmax(2)
        gradient = log_probabilities.exp() - wanted
        edge_mass = (wanted[..., 0] + wanted[..., -1]).mean()
        loss = -(wanted * log_probabilities).sum(2)
        return Fit(loss, gradient, self._expected(gradient), {"edge_mass": edge_mass})

    def _expected(self, probabilities: Tensor) -> Tensor:
        with full_precision(probabilities):
            return probabilities @ self.support


class QuantileHead(ValueHead):
    """Fits quantiles of the return by the quantile Huber loss, with a threshold of 1."""

    def __init__(self, config: ValueHeadConfig, value_scale: float, device: torch.device) -> None:
        self.outputs = config.num_quantiles
        self.taus = (torch.arange(self.outputs, device=device) + 0.5) / self.outputs
        self._skews = 2 * self.taus - 1

    def prior(self, deviation: float) -> Tensor:
        return torch.special.ndtri(self.taus).mul(deviation)

    def fit(self, outputs: Tensor, target: Target) -> Fit:
        returns = torch.addcmul(target.reward, target.discount, target.outputs)
        gap = returns.unsqueeze(4) - outputs[:, None, :, None, :]  # [K, M, B, targets, N]
        bounded = gap.clamp(-1, 1)
        # Twice |tau - 1(gap < 0)| times the bounded gap, without a mask.
        pull = bounded.abs()
        torch.addcmul(bounded, pull, self._skews, out=pull)
        share = target.mixture / (2 * self.outputs)
        gradient = -(pull.sum(3) * share).sum(1)
        losses = gap.sub_(bounded, alpha=0.5).mul_(pull).sum(3)
        error = outputs.mean(2) - (returns * share).sum((1, 3)) * 2
        return Fit((losses * share).sum((1, 3)), gradient, error)


VALUE_HEADS: dict[str, type[ScalarHead | CategoricalHead | QuantileHead]] = {
    "scalar": ScalarHead,
    "c51": CategoricalHead,
    "qr": QuantileHead,
}
