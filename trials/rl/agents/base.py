"""Defines what the trainer asks of an agent, and how an agent obeys action masks.

A round is one step of every environment: the step that `deciding` returns, the host's part of the
environment step, `remember`, and then whatever learning falls due. Each of an agent's steps has
fixed shapes, changes its state in place and reads nothing back to the host, so that it can be
recorded once and replayed.
"""

from collections.abc import Iterable
from typing import Protocol

import torch
from torch import Generator, Tensor

from trials.rl.capture.steps import Step
from trials.rl.environments import Policy, TaskShape
from trials.rl.nets.layers import Layout, Weights

# Finite, so that a chance of 0 times its logarithm is 0, and fit to divide by a temperature.
_FORBIDDEN = -1e20


class Totals:
    """Sums named metrics on the device, so that an update reads nothing back to the host."""

    def __init__(self, names: Iterable[str], device: torch.device) -> None:
        self.names = tuple(names)
        self.sums = torch.zeros(len(self.names), device=device)

    def add(self, **metrics: Tensor) -> None:
        self.sums.add_(torch.stack([metrics[name] for name in self.names]))


class Network(Protocol):
    layout: Layout

    def policy(self, weights: Weights) -> Policy:
        """Returns the policy that is scored and deployed."""

    def ratings(self, weights: Weights, observations: Tensor) -> Tensor:
        """Rates each action, shaped [B, actions], on a scale that can be added up over seeds.

        Only markets ask, and those have plain actions with no mask.
        """

    def values(self, weights: Weights, observations: Tensor) -> Tensor:
        """Returns the expected returns, shaped [heads, B, any], for diagnosis."""


class Agent(Protocol):
    generator: Generator
    actions: Tensor
    """The actions that the last decision chose, shaped [envs] or [envs, parts]."""
    averaged: Tensor
    """The flat weights that are scored: a moving average of the trained ones."""
    totals: Totals
    """`loss`, `grad_norm` and any other metric of the epoch's updates."""

    @property
    def network(self) -> Network: ...

    def begin_epoch(self, seed: int) -> None:
        """Derives all that a checkpoint leaves out, so that a resumed trial matches exactly."""

    def deciding(self, round_index: int) -> Step:
        """Returns the step that fills `actions`, when `round_index` rounds have gone before."""

    def remember(self) -> None: ...

    def learning(self, round_index: int) -> Iterable[Step]:
        """Returns the learning steps due at the end of that round."""

    def updates_after(self, rounds: int) -> int: ...

    def largest_reward(self) -> Tensor: ...

    def tensors(self) -> dict[str, Tensor]:
        """Returns the tensors that a checkpoint must hold. They are restored in place."""


def named_parts(**parts: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{part}.{name}": t for part, held in parts.items() for name, t in held.items()}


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
    """Reads the mask from the end of the rows that are `seen`: observations or states."""

    def masked(self, scores: Tensor, seen: Tensor) -> Tensor:
        return scores.masked_fill(seen[:, -self._actions :] == 0, _FORBIDDEN)

    def ranked(self, scores: Tensor, seen: Tensor) -> Tensor:
        return self.masked(scores.nan_to_num().clamp(min=_FORBIDDEN / 2), seen)

    def random(self, seen: Tensor, generator: Generator) -> Tensor:
        draws = torch.rand((len(seen), self._actions), generator=generator, device=seen.device)
        return self.masked(draws, seen).argmax(1)


def allowed_actions(shape: TaskShape) -> EveryAction:
    return (MaskedActions if shape.masked else EveryAction)(shape.actions)
