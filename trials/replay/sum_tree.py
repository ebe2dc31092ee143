"""Implements a sum tree of two wide levels, so that a whole batch is drawn without a loop."""

import math

import torch
from torch import Tensor

# Keeps a point strictly inside a total despite rounding, so it never lands on an empty leaf.
_INSIDE = 1 - 1e-6


class SumTree:
    def __init__(self, capacity: int, device: torch.device) -> None:
        # A draw scans the top once, but a block for every sample: so blocks are the shorter.
        self._width = max(2, round(math.sqrt(capacity / 64)))
        blocks = -(-capacity // self._width)
        self.blocks = torch.zeros(blocks, self._width, device=device)
        self.leaves = self.blocks.view(-1)
        self.sums = torch.zeros(blocks, device=device)

    def set(self, indices: Tensor, priorities: Tensor) -> None:
        """Writes leaves. A GPU does so in no fixed order, so a repeated index needs one value."""
        self.leaves.index_copy_(0, indices, priorities)
        blocks = indices.div(self._width, rounding_mode="floor")
        self.sums.index_copy_(0, blocks, self.blocks.index_select(0, blocks).sum(1))

    def find(self, shares: Tensor) -> Tensor:
        """Returns the leaf at each share of the total, shaped [B]. `shares` is [B], in [0, 1)."""
        ends = self.sums.cumsum(0, dtype=torch.float64)
        points = shares * ends[-1:]
        blocks = torch.searchsorted(ends, points, right=True).clamp_(max=len(ends) - 1)
        before_end = (ends.index_select(0, blocks) - points).float().unsqueeze(1)
        within = self.blocks.index_select(0, blocks).cumsum(1)
        total = within[:, -1:]
        rest = torch.minimum((total - before_end).clamp_(min=0), total * _INSIDE)
        leaves = torch.searchsorted(within, rest, right=True).squeeze(1)
        return leaves.clamp_(max=self._width - 1).add_(blocks, alpha=self._width)
