"""Multiplies each sample by the output weights of its own action.

In the shapes, S counts samples, R weight tables (one for each head and action), N outputs and H
hidden units.
"""

import torch
from torch import Tensor


class CopiedRows:
    """Computes the products by giving each sample a copy of its table."""

    def __init__(self, tables: Tensor, rows: Tensor, hidden: Tensor) -> None:
        """Takes `tables` [R, N, H], the samples' table indices `rows` [S], and `hidden` [S, H]."""
        self._rows, self._hidden, self._picked = rows, hidden, tables.index_select(0, rows)

    def outputs(self) -> Tensor:
        """Returns each sample's outputs, shaped [S, N]."""
        if self._picked.shape[1] == 1:  # On a CPU, `bmm` is slow when an axis has length 1.
            return (self._picked * self._hidden[:, None]).sum(2)
        return torch.bmm(self._picked, self._hidden[:, :, None]).squeeze(2)

    def backward(self, gradient: Tensor, out: Tensor) -> Tensor:
        """Writes the tables' gradient to `out` and returns that of `hidden`, given the outputs'."""
        out.zero_().index_add_(0, self._rows, gradient[:, :, None] * self._hidden[:, None])
        if gradient.shape[1] == 1:
            return gradient * self._picked.squeeze(1)
        return torch.bmm(gradient[:, None], self._picked).squeeze(1)


class GatheredRows:
    """Computes the outputs of all A actions, and keeps those of each sample's own.

    That holds S × N × A numbers, where copies hold S × N × H. The samples come head by head.
    """

    def __init__(self, tables: Tensor, rows: Tensor, hidden: Tensor, heads: int = 1) -> None:
        self._actions, self._outputs = len(tables) // heads, tables.shape[1]
        self._weights = tables.view(heads, -1, hidden.shape[1])
        self._hidden = hidden.view(heads, -1, hidden.shape[1])
        samples = torch.arange(len(rows), device=rows.device)
        self._places = torch.add(rows % self._actions, samples, alpha=self._actions)

    def outputs(self) -> Tensor:
        every = torch.bmm(self._hidden, self._weights.mT)
        return every.view(-1, self._outputs).index_select(0, self._places)

    def backward(self, gradient: Tensor, out: Tensor) -> Tensor:
        spread = gradient.new_zeros((len(gradient) * self._actions, self._outputs))
        spread = spread.index_copy_(0, self._places, gradient).view(*self._hidden.shape[:2], -1)
        torch.bmm(spread.mT, self._hidden.float(), out=out.view(self._weights.shape))
        return torch.bmm(spread, self._weights).flatten(0, 1)
