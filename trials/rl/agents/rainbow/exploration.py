"""Decides how the agent tries actions that it does not yet think best.

Exploration owns the trainable buffer, because noisy nets add parameters to it and change
which weights the network runs on.
"""

import torch
from torch import Generator, Tensor

from trials.rl.agents.base import EveryAction
from trials.rl.agents.rainbow.network import QNetwork
from trials.rl.agents.rainbow.space import CURIOSITY_WIDTH
from trials.rl.environments import TaskShape
from trials.rl.nets.layers import Layout, Linear, relu_backward
from trials.rl.nets.noise import WeightNoise
from trials.rl.nets.optimiser import FlatAdam
from trials.rl.runtime import full_precision


class Curiosity:
    least_pull = 0.01
    """Each batch has at least this share in the running mean error."""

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
        pull = self._optimiser.steps.reciprocal().clamp_(min=self.least_pull)
        self._usual_error.lerp_(errors.mean(), pull)
        return errors * (self._weight / (self._usual_error + 1e-8))

    def tensors(self) -> dict[str, Tensor]:
        return {"weights": self._flat, "error": self._usual_error, **self._optimiser.tensors()}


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
