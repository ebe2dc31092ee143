"""The Q-network of a configuration, and the policy that a set of its weights makes."""

from collections.abc import Callable

import torch
from torch import Tensor

from trials.agents.rainbow.config import RainbowConfig
from trials.environments import Policy, TaskShape
from trials.nets.encoders import make_encoder
from trials.nets.layout import Layout, Weights
from trials.nets.streams import DuelingStreams, SingleStream
from trials.nets.value_heads import VALUE_HEADS
from trials.runtime import full_precision


class QNetwork:
    def __init__(
        self, config: RainbowConfig, shape: TaskShape, width: int, device: torch.device
    ) -> None:
        self.layout = Layout()
        self._device, self._first_deviation = device, shape.return_spread
        self.heads = config.ensemble_size
        self._caution = config.ensemble_caution
        self.head = VALUE_HEADS[config.value_head](config, shape.value_scale, device)
        self.encoder = make_encoder(
            self.layout,
            config,
            "encoder",
            inputs=shape.observation_size,
            sequence=shape.sequence_length,
            width=width,
        )
        self.streams = (DuelingStreams if config.use_dueling else SingleStream)(
            self.layout,
            shape.actions,
            device,
            width=width,
            hidden=config.dueling_hidden_dim,
            heads=self.heads,
            outputs=self.head.outputs,
        )

    def initial(self, seed: int) -> Tensor:
        """Flat weights. The return distribution starts as a bell, since it reshapes slowly."""
        flat = self.layout.initial(seed).to(self._device)
        bias = self.layout.views(flat)[self.streams.streams[-1].bias]
        bias.view(-1, self.head.outputs).add_(self.head.prior(self._first_deviation))
        return flat

    def values(self, weights: Weights, observations: Tensor) -> Tensor:
        """[heads, B, actions]"""
        return self.head.values(self.streams, weights, self.encoder(weights, observations))

    def preferences(self, weights: Weights, observations: Tensor) -> Tensor:
        """`values` for ranking one head's actions, where a shared term makes no difference."""
        return self.head.preferences(self.streams, weights, self.encoder(weights, observations))

    def chosen(self, weights: Weights, observations: Tensor, actions: Tensor) -> Tensor:
        """actions: [heads, B]. Returns [heads, B, outputs], in full precision."""
        return self.streams.chosen(weights, self.encoder(weights, observations), actions)[0].float()

    def traced(
        self, weights: Weights, observations: Tensor, actions: Tensor
    ) -> tuple[Tensor, Callable[[Weights, Tensor], None]]:
        """`chosen`, and a function that turns its gradient into those of the weights."""
        features, encoder_backward = self.encoder.traced(weights, observations)
        outputs, streams_backward = self.streams.chosen(weights, features, actions)

        def backward(gradients: Weights, gradient: Tensor) -> None:
            with full_precision(gradient):
                encoder_backward(gradients, streams_backward(gradients, gradient))

        return outputs.float(), backward

    def best_actions(self, weights: Weights, observations: Tensor, deviations: float) -> Tensor:
        """By the heads' mean plus `deviations` times their spread. Returns [B]."""
        if self.heads == 1:
            return self.preferences(weights, observations).argmax(2).squeeze(0)
        values = self.values(weights, observations)
        mean = values.mean(0)
        spread = (values - mean).square_().mean(0).sqrt_()
        return mean.add_(spread, alpha=deviations).argmax(1)

    def policy(self, weights: Weights) -> Policy:
        """The policy that is scored and deployed."""
        return lambda observations: self.best_actions(weights, observations, -self._caution)
