"""Defines an actor and a critic, each with an encoder of its own, in one flat buffer."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from trials.maths.clipping import ReturnScale
from trials.rl.agents.base import allowed_actions
from trials.rl.agents.on_policy.space import OnPolicyConfig
from trials.rl.environments import Policy, TaskShape
from trials.rl.nets.encoders import Traced, make_encoder
from trials.rl.nets.layers import Layout, Linear, Weights
from trials.rl.runtime import full_precision

# The first policy is then nearly uniform.
_ACTOR_GAIN = 0.01

_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2

Judged = tuple[Tensor, Callable[[], Tensor]]
"""The actions' log-probabilities, and a function that gives the entropies. Each is [B]."""


class Categorical:
    """Chooses one action, given a logit for each. The observations `seen` end with any mask."""

    parts: tuple[int, ...] = ()
    dtype = torch.long

    def __init__(self, shape: TaskShape, device: torch.device) -> None:
        self._allowed = allowed_actions(shape)

    def best(self, outputs: Tensor, seen: Tensor) -> Tensor:
        return self._allowed.ranked(outputs, seen).argmax(1)

    def sample(self, outputs: Tensor, seen: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """Returns actions, and their log-probabilities."""
        logs = self.logs(outputs, seen)
        draw = torch.rand((len(logs), 1), generator=generator, device=logs.device)
        chosen = torch.searchsorted(logs.exp().cumsum(1), draw, right=True)
        return chosen.clamp_(max=logs.shape[1] - 1).squeeze(1), logs.gather(1, chosen).squeeze(1)

    def judged(self, outputs: Tensor, seen: Tensor, actions: Tensor) -> Judged:
        """Takes `actions` as a rollout stores them: floats, shaped [B, parts or 1]."""
        logs = self.logs(outputs, seen)
        return logs.gather(1, actions.long()).squeeze(1), lambda: -(logs.exp() * logs).sum(1)

    def logs(self, outputs: Tensor, seen: Tensor) -> Tensor:
        return self._allowed.masked(outputs, seen).log_softmax(1)


class MaskedCategorical(Categorical):
    """Samples by Gumbel's trick, since a rounded running sum could land on a forbidden action."""

    def sample(self, outputs: Tensor, seen: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        draws = torch.rand(outputs.shape, generator=generator, device=outputs.device)
        actions = self.best(outputs - draws.log_().neg_().log_(), seen)
        return actions, self.judged(outputs, seen, actions.view(len(outputs), -1))[0]


class MultiCategorical(MaskedCategorical):
    """Makes several choices at once, each from its own run of the logits."""

    def __init__(self, shape: TaskShape, device: torch.device) -> None:
        super().__init__(shape, device)
        self.parts, counts = (len(shape.branches),), torch.tensor(shape.branches)[:, None]
        choices = torch.arange(max(shape.branches))
        self._places = (counts.cumsum(0) - counts + choices.minimum(counts - 1)).to(device)
        self._padding = (choices >= counts).to(device)

    def best(self, outputs: Tensor, seen: Tensor) -> Tensor:
        # The padding repeats a branch's last logit, and of equals the first is taken.
        return self._by_branch(self._allowed.ranked(outputs, seen)).argmax(2)

    def judged(self, outputs: Tensor, seen: Tensor, actions: Tensor) -> Judged:
        logits = self._by_branch(self._allowed.masked(outputs, seen))
        logs = logits.masked_fill(self._padding, -1e30).log_softmax(2)
        taken = logs.gather(2, actions.long()[:, :, None])
        return taken.sum((1, 2)), lambda: -(logs.exp() * logs).sum((1, 2))

    def _by_branch(self, scores: Tensor) -> Tensor:
        return scores.index_select(1, self._places.flatten()).unflatten(1, self._places.shape)


class Gaussian:
    """Draws independent numbers. The outputs are their means, and then their log deviations."""

    dtype = torch.float32

    def __init__(self, shape: TaskShape, device: torch.device) -> None:
        self.parts: tuple[int, ...] = (shape.actions,)

    def best(self, outputs: Tensor, seen: Tensor) -> Tensor:
        return outputs[:, : self.parts[0]]

    def sample(self, outputs: Tensor, seen: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        means, log_deviations = outputs.chunk(2, dim=1)
        noise = torch.randn(means.shape, generator=generator, device=means.device)
        return means + noise * log_deviations.exp(), self._log_density(noise, log_deviations)

    def judged(self, outputs: Tensor, seen: Tensor, actions: Tensor) -> Judged:
        means, log_deviations = outputs.chunk(2, dim=1)
        log_probs = self._log_density((actions - means) / log_deviations.exp(), log_deviations)
        return log_probs, lambda: (log_deviations + (0.5 + _HALF_LOG_TWO_PI)).sum(1)

    def _log_density(self, noise: Tensor, log_deviations: Tensor) -> Tensor:
        return (noise * noise * -0.5 - log_deviations).sum(1) - _HALF_LOG_TWO_PI * self.parts[0]


def distribution_for(shape: TaskShape, device: torch.device) -> Categorical | Gaussian:
    if shape.continuous:
        return Gaussian(shape, device)
    single = MaskedCategorical if shape.masked else Categorical
    return (MultiCategorical if shape.branches else single)(shape, device)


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
