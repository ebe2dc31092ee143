"""Stores transitions in one tensor, which is written a step of all environments at a time."""

from typing import NamedTuple

import torch
from torch import Tensor


class Windows(NamedTuple):
    """Holds B runs of n consecutive transitions, each from one environment.

    The fields are views of one [n, B, fields] tensor.
    """

    state: Tensor  # [n, B, state size]
    next_state: Tensor  # [n, B, state size]
    action: Tensor  # [n, B, 1], like the three below
    reward: Tensor
    terminated: Tensor
    continues: Tensor
    head_mask: Tensor  # [n, B, heads]


class Ring:
    def __init__(
        self,
        *,
        capacity: int,
        envs: int,
        n_steps: int,
        state_size: int,
        heads: int,
        device: torch.device,
    ) -> None:
        self.envs = envs
        self.capacity = max(capacity // envs, n_steps) * envs
        self.unfinished = (n_steps - 1) * envs
        """It counts the newest rows, whose n-step windows are not yet whole."""
        self._fields = [state_size, state_size, 1, 1, 1, 1, heads]
        self.rows = torch.zeros(self.capacity, sum(self._fields), device=device)
        self.count = torch.zeros((), dtype=torch.long, device=device)
        self._lanes = torch.arange(envs, device=device)
        self._offsets = torch.arange(n_steps, device=device).unsqueeze(1) * envs

    def add(self, *fields: Tensor) -> Tensor:
        """Stores a step, given in the order of `Windows`; returns the rows that it took."""
        written = (self._lanes + self.count).remainder_(self.capacity)
        self.rows.index_copy_(0, written, torch.column_stack(fields))
        self.count.add_(self.envs)
        return written

    def windows(self, firsts: Tensor) -> Windows:
        rows = (firsts + self._offsets).remainder_(self.capacity)
        copied = self.rows.index_select(0, rows.view(-1)).view(*rows.shape, -1)
        return Windows(*copied.split_with_sizes(self._fields, dim=2))

    def largest_reward(self) -> Tensor:
        return Windows(*self.rows.split_with_sizes(self._fields, dim=1)).reward.abs().max()

    def tensors(self) -> dict[str, Tensor]:
        return {"rows": self.rows, "count": self.count}
