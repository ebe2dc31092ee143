"""Turns an actor's outputs into a distribution over actions.

`seen` holds the observations, which end with any mask.
"""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from trials.rl.agents.base import allowed_actions
from trials.rl.environments import TaskShape

_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2

Judged = tuple[Tensor, Callable[[], Tensor]]
"""The actions' log-probabilities, and a function that gives the entropies. Each is [B]."""


class Categorical:
    """Chooses one action, given a logit for each."""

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
