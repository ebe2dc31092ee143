"""Fits the value heads, and ranks C51's actions, in one pass each.

In the shapes, K counts heads, M horizons, B samples, A actions and N outputs.
"""

import numpy as np
import torch
from torch import Tensor

from trials.rl.kernels.kernel import (
    ONE,
    ZERO,
    AnyCube,
    Cube,
    Matrix,
    Tables,
    Vector,
    helper,
    kernel,
)
from trials.rl.kernels.softmaxes import expected_values
from trials.rl.nets.layers import Weights
from trials.rl.nets.products import store_product
from trials.rl.nets.streams import SingleStream
from trials.rl.nets.value_heads import CategoricalHead, Fit, QuantileHead, ScalarHead, Target

_HALF = np.float32(0.5)
_LEAST_ROUNDED_SAMPLES = 32


@helper
def _bounded(value: np.float32, limit: np.float32) -> np.float32:
    value = limit if value > limit else value
    return -limit if value < -limit else value


@kernel
def _fit_scalars(
    outputs: Cube,
    following: Tables,
    reward: AnyCube,
    discount: AnyCube,
    mixture: Vector,
    delta: float,
    loss: Matrix,
    gradient: Cube,
    error: Matrix,
) -> None:
    for head in range(outputs.shape[0]):
        for sample in range(outputs.shape[1]):
            gap = outputs[head, sample, 0]
            for horizon in range(len(mixture)):
                at = head, horizon, sample
                gap -= mixture[horizon] * (reward[at] + discount[at] * following[at][0])
            bounded = _bounded(gap, delta)
            loss[head, sample] = bounded * (gap - _HALF * bounded)
            gradient[head, sample, 0], error[head, sample] = bounded, gap


@kernel
def _fit_quantiles(
    outputs: Cube,
    following: Tables,
    reward: AnyCube,
    discount: AnyCube,
    mixture: Vector,
    skews: Vector,
    loss: Matrix,
    gradient: Cube,
    error: Matrix,
) -> None:
    count = len(skews)
    returns, shares = np.empty((2, len(mixture) * count), np.float32)
    for horizon in range(len(mixture)):
        shares[horizon * count : (horizon + 1) * count] = mixture[horizon] / (2 * count)
    for head in range(outputs.shape[0]):
        for sample in range(outputs.shape[1]):
            wanted = lost = mean = ZERO
            for horizon in range(len(mixture)):
                at, own = (head, horizon, sample), returns[horizon * count :]
                shift, scale, ahead = reward[at], discount[at], following[at]
                for place in range(count):
                    own[place] = shift + scale * ahead[place]
            for place in range(len(returns)):
                wanted += shares[place] * returns[place]
            for quantile in range(count):
                output, skew, pulled = outputs[head, sample, quantile], skews[quantile], ZERO
                for place in range(len(returns)):
                    gap = returns[place] - output
                    bounded = _bounded(gap, ONE)
                    pull = shares[place] * (bounded + abs(bounded) * skew)
                    pulled += pull
                    lost += pull * (gap - _HALF * bounded)
                gradient[head, sample, quantile] = -pulled
                mean += output
            loss[head, sample], error[head, sample] = lost, mean / count - 2 * wanted


def _arguments(outputs: Tensor, target: Target) -> tuple[tuple[Tensor, ...], Fit]:
    """Returns what a fitting kernel reads, and room for what it writes."""
    shape = target.outputs.shape[:3]
    terms = (each.squeeze(3).expand(shape) for each in (target.reward, target.discount))
    loss, error = torch.empty(2, *outputs.shape[:2])
    given = outputs, target.outputs, *terms, target.mixture.view(-1)
    return given, Fit(loss, torch.empty_like(outputs), error)


class CompiledScalarHead(ScalarHead):
    def fit(self, outputs: Tensor, target: Target) -> Fit:
        given, fit = _arguments(outputs, target)
        _fit_scalars(*given, self._delta, *fit[:3])
        return fit


class CompiledQuantileHead(QuantileHead):
    def fit(self, outputs: Tensor, target: Target) -> Fit:
        given, fit = _arguments(outputs, target)
        _fit_quantiles(*given, self._skews, *fit[:3])
        return fit


class CompiledCategoricalHead(CategoricalHead):
    """Ranks actions a head at a time, since every action's logits are most of an update's work."""

    ranks_in_bf16 = False
    """Rounded products only pick an action. Its value and every gradient are in float32."""

    def values(self, streams: SingleStream, weights: Weights, features: Tensor) -> Tensor:
        advantage, *dueling = streams.streams
        hidden, weight = advantage.hidden_units(weights, features), weights[advantage.weight]
        heads, samples, _ = hidden.shape
        bias = weights[advantage.bias].view(heads, -1, self.outputs)
        value = dueling[0].every(weights, features) if dueling else torch.empty(heads, 0, 1)
        expected = torch.empty(heads, advantage.actions, samples)
        logits = torch.empty(*bias.shape[1:], samples)
        rounded = self.ranks_in_bf16 and samples >= _LEAST_ROUNDED_SAMPLES
        narrow = torch.empty(weight.shape[1:] if rounded else 0, dtype=torch.bfloat16)
        for head in range(heads):
            if rounded:
                logits.flatten(0, 1).copy_(narrow.copy_(weight[head]) @ hidden[head].bfloat16().T)
            else:
                store_product(weight[head], hidden[head].contiguous().T, logits.flatten(0, 1))
            expected_values(logits, bias[head], value[head], self.support, expected[head])
        return expected.mT

    preferences = values
