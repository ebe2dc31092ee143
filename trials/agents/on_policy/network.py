"""Defines an actor and a critic, each with an encoder of its own, in one flat buffer."""

from collections.abc import Callable

import torch
from torch import Tensor

from trials.agents.on_policy.config import OnPolicyConfig
from trials.environments import Policy, TaskShape
from trials.maths.clipping import ReturnScale
from trials.nets.encoders import make_encoder
from trials.nets.layers import Linear
from trials.nets.layout import Layout, Weights
from trials.runtime import full_precision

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
        self.encoder = make_encoder(
            layout,
            config,
            f"{name}.encoder",
            inputs=shape.observation_size,
            sequence=shape.sequence_length,
            width=width,
        )
        self.output = Linear(layout, f"{name}.output", width, outputs, gain)
        self.span = slice(start, layout.size)

    def __call__(self, weights: Weights, observations: Tensor) -> Tensor:
        return self.output(weights, self.encoder(weights, observations)).float()

    def traced(
        self, weights: Weights, observations: Tensor
    ) -> tuple[Tensor, Callable[[Weights, Tensor], None]]:
        """Returns the outputs, and a function that turns their gradient into the weights'."""
        features, encoder_backward = self.encoder.traced(weights, observations)

        def backward(gradients: Weights, gradient: Tensor) -> None:
            with full_precision(gradient):
                self.output.store_gradients(gradients, features, gradient)
                encoder_backward(gradients, self.output.input_gradient(weights, gradient))

        return self.output(weights, features).float(), backward


class ActorCritic:
    def __init__(
        self, config: OnPolicyConfig, shape: TaskShape, width: int, device: torch.device
    ) -> None:
        self.layout = Layout()
        self.quantiles = config.num_quantiles
        self.actor = Tower(self.layout, config, "actor", shape, width, shape.actions, _ACTOR_GAIN)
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
        return lambda observations: self.actor(weights, observations).argmax(1)
