"""The seam between agents and tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from torch import Generator, Tensor

Policy: TypeAlias = Callable[[Tensor], Tensor]
"""Observations [B, size] to actions [B]."""


@dataclass(frozen=True)
class TaskShape:
    observation_size: int
    actions: int
    sequence_length: int
    """The observation starts with this many entries that attention treats as a sequence."""
    value_scale: float


class Outcome(NamedTuple):
    """Each is [envs], but `next_state`, which is [envs, state size] and never a reset state."""

    next_state: Tensor
    reward: Tensor
    terminated: Tensor
    """1 where nothing follows, so the value of `next_state` is 0."""
    continues: Tensor
    """0 where the episode ended, by termination or by truncation."""


class Environments(Protocol):
    """Many environments as one tensor. A state is what replay stores to rebuild an observation."""

    shape: TaskShape
    state: Tensor

    def observe(self, states: Tensor) -> Tensor: ...

    def step(self, actions: Tensor) -> Outcome:
        """Advances `state` in place, resetting the environments that end."""

    def relabel(self, states: Tensor, generator: Generator) -> tuple[Tensor, Outcome]:
        """Other actions for recorded states, and their true one-step outcomes."""

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint must hold; restored in place."""
