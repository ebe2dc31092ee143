"""Gives an intrinsic reward for transitions that a forward model predicts badly."""

import torch
from torch import Tensor

from trials.agents.rainbow.config import CURIOSITY_WIDTH
from trials.environments import TaskShape
from trials.nets.layers import Linear, relu_backward
from trials.nets.layout import Layout
from trials.nets.optimiser import FlatAdam
from trials.runtime import full_precision

_MEMORY = 0.99


class Curiosity:
    def __init__(self, shape: TaskShape, weight: float, seed: int, device: torch.device) -> None:
        layout = Layout()
        self._weight = weight
        self._hidden = Linear(layout, "hidden", shape.observation_size, CURIOSITY_WIDTH)
        self._action = layout.add("action", shape.actions, CURIOSITY_WIDTH, spread=0.5)
        self._output = Linear(layout, "output", CURIOSITY_WIDTH, shape.observation_size)
        self._flat = layout.initial(seed).to(device)
        self._optimiser = FlatAdam(self._flat)
        self._weights = layout.views(self._flat)
        self._gradients = layout.views(self._optimiser.gradient)
        self._usual_error = self._flat.new_zeros(())

    def reward(self, *, seen: Tensor, action: Tensor, next_seen: Tensor, rate: Tensor) -> Tensor:
        """Trains the forward model on the batch, and returns the intrinsic rewards, shaped [B].

        Each is the sample's error over the running mean error, times the weight. `seen` and
        `next_seen` are observations, and `rate` is the learning rate.
        """
        weights, gradients = self._weights, self._gradients
        with full_precision(seen):
            hidden = self._hidden(weights, seen).add_(weights[self._action].index_select(0, action))
            miss = self._output(weights, hidden.relu_()).sub_(next_seen)
            errors = miss.square().mean(1)
            miss.mul_(2 / miss.numel())
            self._output.store_gradients(gradients, hidden, miss)
            slope = relu_backward(self._output.input_gradient(weights, miss), hidden)
            self._hidden.store_gradients(gradients, seen, slope)
            gradients[self._action].zero_().index_add_(0, action, slope)
        self._optimiser.step(rate)
        pull = self._optimiser.steps.reciprocal().clamp_(min=1 - _MEMORY)
        self._usual_error.lerp_(errors.mean(), pull)
        return errors * (self._weight / (self._usual_error + 1e-8))

    def tensors(self) -> dict[str, Tensor]:
        return {"weights": self._flat, "error": self._usual_error, **self._optimiser.tensors()}
