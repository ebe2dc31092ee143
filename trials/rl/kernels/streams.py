"""Runs the streams' hidden and output layers on compiled loops.

In the shapes, K counts heads, B samples, A actions, N an action's outputs and H hidden units.
"""

import numpy as np
import torch
from torch import Tensor

from trials.rl.kernels import dense
from trials.rl.kernels.kernel import (
    ZERO,
    Cube,
    IndexMatrix,
    Indices,
    Matrix,
    Tables,
    helper,
    kernel,
)
from trials.rl.nets.layers import Backward, Weights
from trials.rl.nets.products import affine_by_head
from trials.rl.nets.streams import ActionStream, Stream


@helper
def _group(actions: Indices, firsts: Indices, nexts: Indices) -> None:
    """Links the samples of each action into a list, which ends with -1."""
    firsts[:] = -1
    for sample in range(len(actions)):
        nexts[sample] = firsts[actions[sample]]
        firsts[actions[sample]] = sample


@helper
def _mean(tables: Cube, mean: Matrix) -> None:
    total, share = mean.reshape(-1), np.float32(1 / len(tables))
    total[:] = 0
    for action in range(len(tables)):
        table = tables[action].reshape(-1)
        for at in range(len(total)):
            total[at] += share * table[at]


@helper
def _subtract(table: Matrix, mean: Matrix, out: Matrix) -> None:
    for row in range(table.shape[0]):
        for at in range(table.shape[1]):
            out[row, at] = table[row, at] - mean[row, at]


@kernel
def _outputs(
    tables: Tables, biases: Cube, hidden: Cube, actions: IndexMatrix, means: Cube, out: Cube
) -> None:
    heads, count, outputs, units = tables.shape
    firsts, nexts = np.empty(count, np.int64), np.empty(len(hidden), np.int64)
    centred, shift = np.empty((outputs, units), np.float32), np.zeros(outputs, np.float32)
    whole = outputs - outputs % 4
    for head in range(heads):
        _group(actions[head], firsts, nexts)
        if len(means):
            _mean(tables[head], means[head])
            _mean(biases[head].reshape(count, 1, outputs), shift.reshape(1, outputs))
        for action in range(count):
            sample, table = firsts[action], tables[head, action]
            if len(means) and sample >= 0:
                _subtract(table, means[head], centred)
                table = centred
            while sample >= 0:
                x, found = hidden[sample, head], out[head, sample]
                for row in range(0, whole, 4):  # Four rows share each load of the sample.
                    a = b = c = d = ZERO
                    p, q, r, s = table[row], table[row + 1], table[row + 2], table[row + 3]
                    for at in range(units):
                        a, b = a + p[at] * x[at], b + q[at] * x[at]
                        c, d = c + r[at] * x[at], d + s[at] * x[at]
                    found[row], found[row + 1], found[row + 2], found[row + 3] = a, b, c, d
                for row in range(whole, outputs):
                    a, p = ZERO, table[row]
                    for at in range(units):
                        a += p[at] * x[at]
                    found[row] = a
                for row in range(outputs):
                    found[row] += biases[head, action, row] - shift[row]
                sample = nexts[sample]


@kernel
def _hidden_gradient(
    tables: Tables, gradient: Cube, actions: IndexMatrix, means: Cube, slopes: Cube
) -> None:
    heads, count, outputs, units = tables.shape
    firsts, nexts = np.empty(count, np.int64), np.empty(len(slopes), np.int64)
    centred, whole = np.empty((outputs, units), np.float32), outputs - outputs % 4
    for head in range(heads):
        _group(actions[head], firsts, nexts)
        for action in range(count):
            sample, table = firsts[action], tables[head, action]
            if len(means) and sample >= 0:
                _subtract(table, means[head], centred)
                table = centred
            while sample >= 0:
                slope, given = slopes[sample, head], gradient[head, sample]
                slope[:] = 0
                for row in range(0, whole, 4):
                    a, b, c, d = given[row], given[row + 1], given[row + 2], given[row + 3]
                    p, q, r, s = table[row], table[row + 1], table[row + 2], table[row + 3]
                    for at in range(units):
                        slope[at] += a * p[at] + b * q[at] + c * r[at] + d * s[at]
                for row in range(whole, outputs):
                    a, p = given[row], table[row]
                    for at in range(units):
                        slope[at] += a * p[at]
                sample = nexts[sample]


@kernel
def _table_gradient(
    hidden: Cube, gradient: Cube, actions: IndexMatrix, start: Cube, tables: Tables, biases: Cube
) -> None:
    """Each table's gradient begins as its head's `start`, if there is one, or else as 0."""
    heads, count, outputs, units = tables.shape
    firsts, nexts = np.empty(count, np.int64), np.empty(len(hidden), np.int64)
    shift = np.zeros(outputs, np.float32)
    for head in range(heads):
        _group(actions[head], firsts, nexts)
        shift[:] = 0
        for sample in range(len(hidden) if len(start) else 0):
            for row in range(outputs):
                shift[row] -= gradient[head, sample, row] / np.float32(count)
        for action in range(count):
            for row in range(outputs):
                sample, line, bias = firsts[action], tables[head, action, row], shift[row]
                if len(start):
                    for at in range(units):
                        line[at] = start[head, row, at]
                else:
                    line[:] = 0
                while sample >= 0:  # Two samples share each store.
                    other = sample if nexts[sample] < 0 else nexts[sample]
                    a, p, q = gradient[head, sample, row], hidden[sample, head], hidden[other, head]
                    b = ZERO if other == sample else gradient[head, other, row]
                    for at in range(units):
                        line[at] += a * p[at] + b * q[at]
                    sample, bias = nexts[other], bias + a + b
                biases[head, action, row] = bias


class PickedRows:
    def __init__(
        self, weight: Tensor, hidden: Tensor, actions: Tensor, outputs: int, *, centred: bool
    ) -> None:
        """Takes `weight` [K, A * N, H], `hidden` [B, K, H] and `actions` [K, B].

        If they are `centred`, the outputs are less their mean over actions.
        """
        self._tables = weight.unflatten(1, (-1, outputs))
        self._hidden, self._actions = hidden, actions
        self._means = torch.empty(len(weight) * centred, *self._tables.shape[2:])

    def outputs(self, bias: Tensor) -> Tensor:
        """Returns each sample's outputs, shaped [K, B, N]."""
        tables = self._tables
        found = torch.empty(*self._actions.shape, tables.shape[2])
        _outputs(
            tables, bias.view(tables.shape[:3]), self._hidden, self._actions, self._means, found
        )
        return found

    def backward(self, gradient: Tensor, of_weight: Tensor, of_bias: Tensor) -> Tensor:
        """Writes the weight's gradient and the bias's, and returns that of `hidden`."""
        shape, hidden, start = self._tables.shape, self._hidden, self._means
        _hidden_gradient(
            self._tables, gradient, self._actions, start, slope := torch.empty_like(hidden)
        )
        if len(start):  # The means have served, and their room holds their gradient.
            start.baddbmm_(gradient.mT, hidden.transpose(0, 1), beta=0, alpha=-1 / shape[1])
        _table_gradient(
            hidden, gradient, self._actions, start, of_weight.view(shape), of_bias.view(shape[:3])
        )
        return slope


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

    def hidden_units(self, weights: Weights, features: Tensor) -> Tensor:
        hidden = dense.rectified(self.hidden, weights, features)
        return hidden.view(len(features), self.heads, -1).transpose(0, 1)

    def _through(
        self, weights: Weights, gradients: Weights, features: Tensor, hidden: Tensor, slope: Tensor
    ) -> Tensor:
        hidden, slope = (each.transpose(0, 1).flatten(1) for each in (hidden, slope))
        slope = dense.store_gradients(self.hidden, gradients, features, hidden, slope)
        return dense.input_gradient(self.hidden, weights, slope)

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
