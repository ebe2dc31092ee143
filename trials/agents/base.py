"""What the trainer asks of an agent.

A round is one step of every environment: `decide`, the host's part of the step, `remember`, and
then whatever learning falls due. Each of an agent's steps has fixed shapes, changes its state in
place and reads nothing back to the host, so that it can be recorded once and replayed.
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
        """The policy that is scored and deployed."""

    def values(self, weights: Weights, observations: Tensor) -> Tensor:
        """Expected returns, for diagnosis: [heads, B, any]."""


class Agent(Protocol):
    generator: Generator
    actions: Tensor
    """What the last decision chose: [envs]."""
    averaged: Tensor
    """The flat weights that are scored."""
    totals: Totals
    """It holds `loss`, `grad_norm` and any other metric of the epoch's updates."""

    @property
    def network(self) -> Network: ...

    def begin_epoch(self, seed: int) -> None:
        """Derives all that a checkpoint leaves out, so that a resumed trial matches exactly."""

    def deciding(self, done: int) -> Step:
        """The step that fills `actions`, when `done` rounds have gone before."""

    def remember(self) -> None: ...

    def learning(self, done: int) -> Iterable[Step]:
        """The steps that fall due at the end of that round."""

    def updates_after(self, rounds: int) -> int: ...

    def largest_reward(self) -> Tensor: ...

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint must hold; restored in place."""


def named_parts(**parts: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{part}.{name}": t for part, held in parts.items() for name, t in held.items()}
