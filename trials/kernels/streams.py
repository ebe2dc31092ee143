"""Runs the streams' hidden and output layers on compiled loops.

In the shapes, K counts heads, B samples, A actions, N an action's outputs and H hidden units.
"""

import numpy as np
import torch
from torch import Tensor

from trials.kernels.kernel import Cube, Matrix, kernel
from trials.kernels.picked_rows import PickedRows
from trials.nets.layers import Backward
from trials.nets.layout import Weights
from trials.nets.products import affine_by_head
from trials.nets.streams import ActionStream, Stream


@kernel
def _mean_rows(tables: Cube, means: Matrix) -> None:
    share = np.float32(1 / tables.shape[1])
    for table in range(len(tables)):
        mean = means[table]
        mean[:] = 0
        for row in range(tables.shape[1]):
            for at in range(len(mean)):
                mean[at] += share * tables[table, row, at]


class CompiledStream(Stream):
    def traced(self, weights: Weights, features: Tensor) -> tuple[Tensor, Backward]:
        if self.outputs > 1:
            return super().traced(weights, features)
        only_table = torch.zeros((), dtype=torch.long).expand(self.heads, len(features))
        return self._picked(weights, features, only_table, centred=False)

    def _picked(
        self, weights: Weights, features: Tensor, actions: Tensor, *, centred: bool
    ) -> tuple[Tensor, Backward]:
        hidden = self.hidden_units(weights, features)
        picked = PickedRows(
            weights[self.weight], hidden.transpose(0, 1), actions, self.outputs, centred=centred
        )

        def backward(gradients: Weights, gradient: Tensor) -> Tensor:
            slope = picked.backward(gradient, gradients[self.weight], gradients[self.bias])
            return self._through(weights, gradients, features, hidden, slope.transpose(0, 1))

        return picked.outputs(weights[self.bias]), backward


class CompiledActionStream(CompiledStream, ActionStream):
    def means(self, weights: Weights, features: Tensor) -> Tensor:
        if self.outputs == 1:
            return self.every(weights, features)
        tables = weights[self.weight].view(self.heads * self.actions, self.outputs, -1)
        weight = torch.empty(self.heads, self.actions, tables.shape[2])
        _mean_rows(tables, weight.flatten(0, 1))
        bias = weights[self.bias].view(self.heads, 1, self.actions, -1).mean(3)
        return affine_by_head(self.hidden_units(weights, features), weight.mT, bias)

    def chosen(
        self, weights: Weights, features: Tensor, actions: Tensor
    ) -> tuple[Tensor, Backward]:
        return self._picked(weights, features, actions, centred=self._centred)
