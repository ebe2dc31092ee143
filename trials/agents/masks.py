"""Keeps an agent to the actions that its task allows.

A mask is read from the end of the rows that are `seen`, which may be observations or states.
"""

import torch
from torch import Generator, Tensor

from trials.environments import TaskShape

# Finite, so that a chance of 0 times its logarithm is 0, and fit to divide by a temperature.
_FORBIDDEN = -1e20


class EveryAction:
    def __init__(self, actions: int) -> None:
        self._actions = actions

    def masked(self, scores: Tensor, seen: Tensor) -> Tensor:
        """Lowers the `scores` [..., B, actions] of forbidden actions, until a softmax gives 0."""
        return scores

    def ranked(self, scores: Tensor, seen: Tensor) -> Tensor:
        """Returns scores whose argmax is an allowed action, even if the network has diverged."""
        return scores

    def random(self, seen: Tensor, generator: Generator) -> Tensor:
        return torch.randint(self._actions, (len(seen),), generator=generator, device=seen.device)


class MaskedActions(EveryAction):
    def masked(self, scores: Tensor, seen: Tensor) -> Tensor:
        return scores.masked_fill(seen[:, -self._actions :] == 0, _FORBIDDEN)

    def ranked(self, scores: Tensor, seen: Tensor) -> Tensor:
        return self.masked(scores.nan_to_num().clamp(min=_FORBIDDEN / 2), seen)

    def random(self, seen: Tensor, generator: Generator) -> Tensor:
        draws = torch.rand((len(seen), self._actions), generator=generator, device=seen.device)
        return self.masked(draws, seen).argmax(1)


def allowed_actions(shape: TaskShape) -> EveryAction:
    return (MaskedActions if shape.masked else EveryAction)(shape.actions)
