"""Maps features to action outputs, for all of an ensemble's heads at once.

In the shapes, K counts heads, B samples, A actions, N an action's outputs and H hidden units. S is
K times B, and R counts the weight tables, of which there is one for each head and action.
`chosen` and `means` equal selections from `every`, without computing all A times N outputs.
"""

from functools import partial

import torch
from torch import Tensor

from trials.rl.nets.layers import Backward, Layout, Linear, Weights, relu_backward
from trials.rl.nets.products import affine_by_head

# Actions differ by little, and ordinary random outputs would drown that for most of a trial.
_OUTPUT_GAIN = 0.1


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


class Stream:
    """Holds a hidden layer and an output layer for each head, with one set of N outputs."""

    actions = 1

    def __init__(
        self, layout: Layout, name: str, *, width: int, hidden: int, heads: int, outputs: int
    ) -> None:
        self.heads, self.outputs = heads, outputs
        self.hidden = Linear(layout, f"{name}.hidden", width, heads * hidden)
        rows, spread = self.actions * outputs, _OUTPUT_GAIN * hidden**-0.5
        self.weight = layout.add(f"{name}.weight", heads, rows, hidden, spread=spread)
        self.bias = layout.add(f"{name}.bias", heads, 1, rows, spread=spread)

    def every(self, weights: Weights, features: Tensor) -> Tensor:
        """Returns the outputs of every action, shaped [K, B, A * N]."""
        hidden = self.hidden_units(weights, features)
        return affine_by_head(hidden, weights[self.weight].mT, weights[self.bias])

    def means(self, weights: Weights, features: Tensor) -> Tensor:
        """Returns the mean over each action's outputs, shaped [K, B, A]."""
        if self.outputs == 1:
            return self.every(weights, features)
        weight = weights[self.weight].view(self.heads, self.actions, self.outputs, -1).mean(2)
        bias = weights[self.bias].view(self.heads, 1, self.actions, -1).mean(3)
        return affine_by_head(self.hidden_units(weights, features), weight.mT, bias)

    def traced(self, weights: Weights, features: Tensor) -> tuple[Tensor, Backward]:
        """Returns what `every` does, and its backward pass."""
        hidden, weight = self.hidden_units(weights, features), weights[self.weight]

        def backward(gradients: Weights, gradient: Tensor) -> Tensor:
            torch.bmm(gradient.mT, hidden.float(), out=gradients[self.weight])
            torch.sum(gradient, 1, keepdim=True, out=gradients[self.bias])
            slope = gradient * weight if self.outputs == 1 else torch.bmm(gradient, weight)
            return self._through(weights, gradients, features, hidden, slope)

        return affine_by_head(hidden, weight.mT, weights[self.bias]), backward

    def hidden_units(self, weights: Weights, features: Tensor) -> Tensor:
        """Returns the hidden activations, shaped [K, B, H]."""
        hidden = self.hidden(weights, features).relu_()
        return hidden.view(features.shape[0], self.heads, -1).transpose(0, 1)

    def _through(
        self, weights: Weights, gradients: Weights, features: Tensor, hidden: Tensor, slope: Tensor
    ) -> Tensor:
        """Backpropagates `slope`, the gradient of `hidden`, and returns that of `features`."""
        slope = relu_backward(slope, hidden).transpose(0, 1).flatten(1)
        self.hidden.store_gradients(gradients, features, slope)
        return self.hidden.input_gradient(weights, slope)


class ActionStream(Stream):
    """Has N outputs for each action. If `centred`, `chosen` subtracts their mean over actions."""

    def __init__(
        self, layout: Layout, *, actions: int, centred: bool, device: torch.device, **sizes: int
    ) -> None:
        self.actions, self._centred = actions, centred
        super().__init__(layout, "advantage", **sizes)
        gathers = self.outputs > 1 and actions < sizes["hidden"]
        self._picking = partial(GatheredRows, heads=self.heads) if gathers else CopiedRows
        self._first_rows = torch.arange(self.heads, device=device).unsqueeze(1) * actions

    def chosen(
        self, weights: Weights, features: Tensor, actions: Tensor
    ) -> tuple[Tensor, Backward]:
        """Returns the outputs for `actions` [K, B], shaped [K, B, N], and the backward pass."""
        hidden = self.hidden_units(weights, features)
        rows = (actions + self._first_rows).view(-1)
        weight, bias = self._tables(weights[self.weight]), self._tables(weights[self.bias])
        picked = self._picking(weight, rows, hidden.reshape(len(rows), -1))

        def backward(gradients: Weights, gradient: Tensor) -> Tensor:
            gradient = gradient.reshape(len(rows), -1)
            of_weight, of_bias = gradients[self.weight], gradients[self.bias]
            slope = picked.backward(gradient, out=of_weight.view(weight.shape))
            of_bias.zero_().view(len(bias), -1).index_add_(0, rows, gradient)
            for each in (of_weight, of_bias) if self._centred else ():
                table = each.view(self.heads, self.actions, -1)
                table.sub_(table.mean(1, keepdim=True))
            return self._through(weights, gradients, features, hidden, slope.view(hidden.shape))

        outputs = picked.outputs() + bias.squeeze(2).index_select(0, rows)
        return outputs.view(self.heads, -1, self.outputs), backward

    def _tables(self, tensor: Tensor) -> Tensor:
        """Returns a weight or bias as one table for each head and action: [K * A, N, inputs].

        The layer is linear, so centring the tables centres its outputs.
        """
        table = tensor.view(self.heads, self.actions, self.outputs, -1)
        return (table - table.mean(1, keepdim=True) if self._centred else table).flatten(0, 1)


class SingleStream:
    def __init__(self, advantage: ActionStream) -> None:
        self.advantage = advantage
        self.streams: list[Stream] = [advantage]

    def every(self, weights: Weights, features: Tensor) -> Tensor:
        """Returns the outputs of every action, shaped [K, B, A, N]."""
        return self.advantage.every(weights, features).unflatten(2, (self.advantage.actions, -1))

    def means(self, weights: Weights, features: Tensor) -> Tensor:
        """Returns the mean over each action's outputs, shaped [K, B, A]."""
        return self.advantage.means(weights, features)

    def chosen(
        self, weights: Weights, features: Tensor, actions: Tensor
    ) -> tuple[Tensor, Backward]:
        return self.advantage.chosen(weights, features, actions)


class DuelingStreams(SingleStream):
    """Combines a value stream and an advantage stream as Q = V + A - mean(A)."""

    def __init__(self, advantage: ActionStream, value: Stream) -> None:
        """Takes an `advantage` that is centred."""
        self.advantage, self.value = advantage, value
        self.streams = [advantage, value]

    def every(self, weights: Weights, features: Tensor) -> Tensor:
        advantage = super().every(weights, features)
        value = self.value.every(weights, features).unsqueeze(2)
        return advantage.add_(value - advantage.mean(2, keepdim=True))

    def means(self, weights: Weights, features: Tensor) -> Tensor:
        advantage = super().means(weights, features)
        return advantage.add_(self.value.means(weights, features) - advantage.mean(2, keepdim=True))

    def chosen(
        self, weights: Weights, features: Tensor, actions: Tensor
    ) -> tuple[Tensor, Backward]:
        advantage, advantage_backward = self.advantage.chosen(weights, features, actions)
        value, value_backward = self.value.traced(weights, features)

        def backward(gradients: Weights, gradient: Tensor) -> Tensor:
            return advantage_backward(gradients, gradient).add_(value_backward(gradients, gradient))

        return advantage + value, backward
