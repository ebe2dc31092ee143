"""Defines an actor and a critic, each with an encoder of its own, in one flat buffer."""

import math

import torch
from torch import Tensor

from trials.maths.clipping import ReturnScale
from trials.rl.agents.on_policy.config import OnPolicyConfig
from trials.rl.agents.on_policy.distributions import distribution_for
from trials.rl.environments import Policy, TaskShape
from trials.rl.nets.encoders import Traced, make_encoder
from trials.rl.nets.layers import Layout, Linear, Weights
from trials.rl.runtime import full_precision

# The first policy is then nearly uniform.
_ACTOR_GAIN = 0.01


class Tower:
    """Joins an encoder to one layer of outputs. The actor and the critic are one tower each."""

    def __init__(
        self,
        layout: Layout,
        config: OnPolicyConfig,
        name: str,
        shape: TaskShape,
        width: int,
        outputs: int,
        gain: float = 1,
    ) -> None:
        start = layout.size
        self.encoder = make_encoder(layout, config, f"{name}.encoder", shape, width)
        self.output = Linear(layout, f"{name}.output", width, outputs, gain)
        self.span = slice(start, layout.size)

    def __call__(self, weights: Weights, observations: Tensor) -> Tensor:
        return self.output(weights, self.encoder(weights, observations)).float()

    def traced(self, weights: Weights, observations: Tensor) -> Traced:
        """Returns the outputs, and a function that turns their gradient into the weights'."""
        features, encoder_backward = self.encoder.traced(weights, observations)

        def backward(gradients: Weights, gradient: Tensor) -> None:
            with full_precision(gradient):
                self.output.store_gradients(gradients, features, gradient)
                encoder_backward(gradients, self.output.input_gradient(weights, gradient))

        return self.output(weights, features).float(), backward


class GaussianTower(Tower):
    """Follows its means by log deviations, which are learnt but the same in every state."""

    def __init__(
        self, layout: Layout, config: OnPolicyConfig, name: str, shape: TaskShape, width: int
    ) -> None:
        super().__init__(layout, config, name, shape, width, shape.actions, _ACTOR_GAIN)
        first = math.log(config.initial_deviation)
        self._log_deviations = layout.add(f"{name}.log_deviations", shape.actions, centre=first)
        self.span = slice(self.span.start, layout.size)

    def __call__(self, weights: Weights, observations: Tensor) -> Tensor:
        return self._joined(weights, super().__call__(weights, observations))

    def traced(self, weights: Weights, observations: Tensor) -> Traced:
        means, means_backward = super().traced(weights, observations)

        def backward(gradients: Weights, gradient: Tensor) -> None:
            to_means, to_deviations = gradient.chunk(2, dim=1)
            torch.sum(to_deviations, 0, out=gradients[self._log_deviations])
            means_backward(gradients, to_means)

        return self._joined(weights, means), backward

    def _joined(self, weights: Weights, means: Tensor) -> Tensor:
        return torch.cat([means, weights[self._log_deviations].expand_as(means)], dim=1)


class ActorCritic:
    def __init__(
        self, config: OnPolicyConfig, shape: TaskShape, width: int, device: torch.device
    ) -> None:
        self.layout = Layout()
        self.quantiles = config.num_quantiles
        self.distribution = distribution_for(shape, device)
        actor = (self.layout, config, "actor", shape, width)
        self.actor = (
            GaussianTower(*actor) if shape.continuous else Tower(*actor, shape.actions, _ACTOR_GAIN)
        )
        self.critic = Tower(self.layout, config, "critic", shape, width, self.quantiles)
        self._mean = self.layout.add("returns.mean")
        self._deviation = self.layout.add("returns.deviation", centre=1.0)

    def scale(self, weights: Weights) -> tuple[Tensor, Tensor]:
        """Returns the mean and deviation by which the critic's outputs are normalised."""
        return weights[self._mean], weights[self._deviation]

    def raw_quantiles(self, weights: Weights, observations: Tensor) -> Tensor:
        return ReturnScale(*self.scale(weights)).raw(self.critic(weights, observations))

    def values(self, weights: Weights, observations: Tensor) -> Tensor:
        return self.raw_quantiles(weights, observations).mean(1).view(1, -1, 1)

    def ratings(self, weights: Weights, observations: Tensor) -> Tensor:
        return self.actor(weights, observations).softmax(1)

    def policy(self, weights: Weights) -> Policy:
        return lambda seen: self.distribution.best(self.actor(weights, seen), seen)
