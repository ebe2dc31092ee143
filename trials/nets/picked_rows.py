"""Multiplies each sample by the output weights of its own action.

In the shapes, S counts samples, R weight tables (one for each head and action), N outputs and H
hidden units.
"""

import torch
from torch import Tensor
from torch.nn import functional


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


class BaggedRows:
    """Reads the tables where they lie. With many outputs, copies would not fit a CPU's cache.

    Each product is a weighted sum of some rows of a matrix, which is what an embedding bag is.
    """

    def __init__(self, tables: Tensor, rows: Tensor, hidden: Tensor) -> None:
        self._count, outputs, _ = tables.shape
        self._matrix, self._rows, self._hidden = tables.flatten(0, 1), rows, hidden.float()
        self._outputs = torch.arange(outputs, device=rows.device)
        self._lines = torch.add(self._outputs, rows[:, None], alpha=outputs)  # [S, N]

    def outputs(self) -> Tensor:
        samples = torch.arange(len(self._rows), device=self._rows.device)
        # The gradient of a bag's weights is the dot product of each of its rows with a vector.
        dots: Tensor = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            self._hidden,
            self._matrix,
            self._lines.view(-1),
            samples * len(self._outputs),
            samples[:, None].expand_as(self._lines).flatten().contiguous(),
            0,
        )
        return dots.view(self._lines.shape)

    def backward(self, gradient: Tensor, out: Tensor) -> Tensor:
        rows, order = self._rows.sort(stable=True)
        firsts = torch.searchsorted(rows, torch.arange(self._count, device=rows.device))
        # A bag for each output and table, of the samples that picked that table.
        sums = functional.embedding_bag(
            order.expand(len(self._outputs), -1).flatten().contiguous(),
            self._hidden,
            torch.add(firsts, self._outputs[:, None], alpha=len(rows)).view(-1),
            mode="sum",
            per_sample_weights=gradient.index_select(0, order).T.flatten(),
        )
        out.copy_(sums.view(len(self._outputs), self._count, -1).transpose(0, 1))
        return functional.embedding_bag(
            self._lines, self._matrix, mode="sum", per_sample_weights=gradient.contiguous()
        )
