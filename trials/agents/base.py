"""Defines what the trainer asks of an agent.

A round is one step of every environment: the step that `deciding` returns, the host's part of the
environment step, `remember`, and then whatever learning falls due. Each of an agent's steps has
fixed shapes, changes its state in place and reads nothing back to the host, so that it can be
recorded once and replayed.
"""

from collections.abc import Iterable
from typing import Protocol

import torch
from torch import Generator, Tensor

from trials.capture.steps import Step
from trials.environments import Policy
from trials.nets.layout import Layout, Weights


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
    """It holds the actions that the last decision chose, shaped [envs] or [envs, parts]."""
    averaged: Tensor
    """These are the flat weights that are scored: a moving average of the trained ones."""
    totals: Totals
    """It holds `loss`, `grad_norm` and any other metric of the epoch's updates."""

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
