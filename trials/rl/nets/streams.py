"""Maps features to action outputs, for all of an ensemble's heads at once.

In the shapes, K counts heads, B samples, A actions, N an action's outputs and H hidden units.
`chosen` and `means` equal selections from `every`, without computing all A times N outputs.
"""

from functools import partial

import torch
from torch import Tensor

from trials.rl.nets.layers import Backward, Layout, Linear, Weights, relu_backward
from trials.rl.nets.picked_rows import CopiedRows, GatheredRows
from trials.rl.nets.products import affine_by_head

# Actions differ by little, and ordinary random outputs would drown that for most of a trial.
_OUTPUT_GAIN = 0.1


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
