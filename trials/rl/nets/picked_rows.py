"""Multiplies each sample by the output weights of its own action.

In the shapes, S counts samples, R weight tables (one for each head and action), N outputs and H
hidden units.
"""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from trials.rl.runtime import works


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


def picking_for(
    device: torch.device, *, heads: int, actions: int, outputs: int, hidden: int
) -> Callable[[Tensor, Tensor, Tensor], CopiedRows | GatheredRows | BaggedRows]:
    if outputs > 1 and device.type == "cpu" and _has_bags():
        return BaggedRows
    return partial(GatheredRows, heads=heads) if outputs > 1 and actions < hidden else CopiedRows


@cache
def _has_bags() -> bool:
    given = torch.arange(12.0).view(2, 2, 3), torch.tensor([1, 0]), torch.arange(6.0).view(2, 3)
    return works(lambda: torch.equal(BaggedRows(*given).outputs(), CopiedRows(*given).outputs()))
