"""Chooses the transitions that an update learns from."""

import torch
from torch import Generator, Tensor

from trials.replay.ring import Ring
from trials.replay.sum_tree import SumTree

LEAST_ERROR = 1e-3


class UniformSampler:
    def __init__(self, ring: Ring, batch_size: int) -> None:
        self._ring = ring
        self._shares = torch.zeros(batch_size, device=ring.rows.device)
        self._weights = torch.ones_like(self._shares)

    def added(self, written: Tensor) -> None:
        """Takes note of `written`, the rows of the step that was just stored."""

    def sample(self, generator: Generator, beta: Tensor) -> tuple[Tensor, Tensor]:
        """Returns rows whose windows are whole, and their importance weights. Both are [B]."""
        ring = self._ring
        newest = ring.count - ring.unfinished
        usable = newest.clamp(max=ring.capacity - ring.unfinished)
        age = (self._shares.uniform_(generator=generator) * usable).long()
        return (newest - 1 - age).remainder_(ring.capacity), self._weights

    def learnt(self, rows: Tensor, errors: Tensor) -> None:
        """Takes note of the TD errors of the rows last sampled. `errors` is [heads, B]."""

    def tensors(self) -> dict[str, Tensor]:
        return {}


class PrioritisedSampler(UniformSampler):
    """Draws in proportion to |TD error| ** alpha (Schaul et al. 2016)."""

    def __init__(self, ring: Ring, batch_size: int, alpha: float) -> None:
        super().__init__(ring, batch_size)
        self._alpha = alpha
        self._tree = SumTree(ring.capacity, ring.rows.device)
        self._highest = self._shares.new_ones(())
        self._zeros = self._shares.new_zeros(ring.envs)
        self._places = torch.arange(batch_size, device=ring.rows.device)
        self._last_place = self._places.new_zeros(len(self._tree.leaves))

    def added(self, written: Tensor) -> None:
        ring, highest = self._ring, self._highest.expand(len(written))
        if not ring.unfinished:
            self._tree.set(written, highest)
            return
        # A row can be drawn only once the rest of its window has been written.
        ready = (written - ring.unfinished).remainder_(ring.capacity)
        priorities = torch.cat([self._zeros, highest * (ring.count > ring.unfinished)])
        self._tree.set(torch.cat([written, ready]), priorities)

    def sample(self, generator: Generator, beta: Tensor) -> tuple[Tensor, Tensor]:
        rows = self._tree.find(self._shares.uniform_(generator=generator))
        priorities = self._tree.leaves.index_select(0, rows)
        return rows, (priorities.min() / priorities).pow_(beta)

    def learnt(self, rows: Tensor, errors: Tensor) -> None:
        priorities = errors.abs().mean(0).add_(LEAST_ERROR).pow_(self._alpha)
        torch.maximum(self._highest, priorities.max(), out=self._highest)
        # A row that was drawn twice gets its last priority, whichever write lands last.
        places = self._places[: len(rows)]
        self._last_place.scatter_reduce_(0, rows, places, "amax", include_self=False)
        self._tree.set(rows, priorities.index_select(0, self._last_place.index_select(0, rows)))

    def tensors(self) -> dict[str, Tensor]:
        return {"leaves": self._tree.leaves, "sums": self._tree.sums, "highest": self._highest}
