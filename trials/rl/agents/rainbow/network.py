"""Defines the Q-network of a configuration, and the policy that a set of its weights makes."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor

from trials.rl.agents.base import allowed_actions
from trials.rl.agents.rainbow.space import RainbowConfig
from trials.rl.environments import Policy, TaskShape
from trials.rl.nets.encoders import ENCODERS, make_encoder
from trials.rl.nets.layers import Layout, Weights
from trials.rl.nets.streams import ActionStream, DuelingStreams, SingleStream, Stream
from trials.rl.nets.value_heads import VALUE_HEADS
from trials.rl.runtime import full_precision


class QNetwork:
    value_heads: ClassVar = VALUE_HEADS
    encoders: ClassVar = ENCODERS
    action_stream, value_stream = ActionStream, Stream

    def __init__(
        self, config: RainbowConfig, shape: TaskShape, width: int, device: torch.device
    ) -> None:
        self.layout = Layout()
        self._device, self._first_deviation = device, shape.return_spread
        self.heads = config.ensemble_size
        self._caution = config.ensemble_caution
        self.head = self.value_heads[config.value_head](config, shape.value_scale, device)
        self.allowed = allowed_actions(shape)
        self.encoder = make_encoder(self.layout, config, "encoder", shape, width, self.encoders)
        self.encoder_size = self.layout.size
        sizes = {"width": width, "hidden": config.dueling_hidden_dim}
        sizes |= {"heads": self.heads, "outputs": self.head.outputs}
        advantage = self.action_stream(
            self.layout, actions=shape.actions, centred=config.use_dueling, device=device, **sizes
        )
        self.streams = (
            DuelingStreams(advantage, self.value_stream(self.layout, "value", **sizes))
            if config.use_dueling
            else SingleStream(advantage)
        )

    def initial(self, seed: int) -> Tensor:
        """Returns the initial flat weights.

        The return distribution starts bell-shaped, since training reshapes it slowly.
        """
        flat = self.layout.initial(seed).to(self._device)
        bias = self.layout.views(flat)[self.streams.streams[-1].bias]
        bias.view(-1, self.head.outputs).add_(self.head.prior(self._first_deviation))
        return flat

    def values(self, weights: Weights, observations: Tensor) -> Tensor:
        """Returns the Q-values, shaped [heads, B, actions]."""
        return self.head.values(self.streams, weights, self.encoder(weights, observations))

    def preferences(self, weights: Weights, observations: Tensor) -> Tensor:
        """Returns `values` up to a term that a head's actions share, which keeps their ranking.

        Forbidden actions rank last.
        """
        found = self.head.preferences(self.streams, weights, self.encoder(weights, observations))
        return self.allowed.ranked(found, observations)

    def chosen(self, weights: Weights, observations: Tensor, actions: Tensor) -> Tensor:
        """Returns the outputs for `actions` [heads, B], as float32 shaped [heads, B, outputs]."""
        return self.streams.chosen(weights, self.encoder(weights, observations), actions)[0].float()

    def traced(
        self, weights: Weights, observations: Tensor, actions: Tensor
    ) -> tuple[Tensor, Callable[[Weights, Tensor], None]]:
        """Returns what `chosen` does, and a function that turns its gradient into the weights'."""
        features, encoder_backward = self.encoder.traced(weights, observations)
        outputs, streams_backward = self.streams.chosen(weights, features, actions)

        def backward(gradients: Weights, gradient: Tensor) -> None:
            with full_precision(gradient):
                encoder_backward(gradients, streams_backward(gradients, gradient))

        return outputs.float(), backward

    def best_actions(self, weights: Weights, observations: Tensor, deviations: float) -> Tensor:
        """Returns the best actions, shaped [B].

        They are ranked by the heads' mean plus `deviations` times their standard deviation.
        """
        return self._rated(weights, observations, deviations).argmax(1)

    def ratings(self, weights: Weights, observations: Tensor) -> Tensor:
        return self._rated(weights, observations, -self._caution)

    def _rated(self, weights: Weights, observations: Tensor, deviations: float) -> Tensor:
        if self.heads == 1:
            return self.preferences(weights, observations).squeeze(0)
        values = self.values(weights, observations)
        mean = values.mean(0)
        spread = (values - mean).square_().mean(0).sqrt_()
        return self.allowed.ranked(mean.add_(spread, alpha=deviations), observations)

    def policy(self, weights: Weights) -> Policy:
        """Returns the policy that is scored and deployed."""
        return lambda observations: self.best_actions(weights, observations, -self._caution)
