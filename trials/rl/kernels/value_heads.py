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
    AnyMatrix,
    Cube,
    Matrix,
    Tables,
    Vector,
    helper,
    kernel,
)
from trials.rl.nets.layers import Weights
from trials.rl.nets.products import store_product
from trials.rl.nets.streams import SingleStream
from trials.rl.nets.value_heads import CategoricalHead, Fit, QuantileHead, ScalarHead, Target

_LEAST_ROUNDED_SAMPLES = 32

_HALF, _THIRD, _QUARTER = np.float32(1 / 2), np.float32(1 / 3), np.float32(1 / 4)
_STEP, _LOWEST = np.float32(1 / 64), np.float32(-30)


@helper
def _exp(x: np.float32) -> np.float32:
    """Takes an `x` of at most 0. Unlike the library's, it vectorises. Its error is under 1e-5."""
    step = x * _STEP
    power = ONE + step * (ONE + step * _HALF * (ONE + step * _THIRD * (ONE + step * _QUARTER)))
    for _ in range(6):
        power *= power
    return ZERO if x < _LOWEST else power


@kernel
def _expected(logits: Cube, bias: Matrix, value: AnyMatrix, support: Vector, out: Matrix) -> None:
    """Writes the means of one C51 head's distributions to `out` [A, B].

    It overwrites `logits` [A, N, B], which lack their `bias` [A, N]. With a dueling `value` [B, N],
    they are centred and added to it. The loops run along the samples, which always vectorise.
    """
    actions, atoms, samples = logits.shape
    shared = np.zeros((atoms, samples), np.float32)
    peak, mass = np.empty(samples, np.float32), np.empty(samples, np.float32)
    for atom in range(atoms if len(value) else 0):
        total, shift = shared[atom], ZERO
        for action in range(actions):
            shift += bias[action, atom]
            for at in range(samples):
                total[at] += logits[action, atom, at]
        for at in range(samples):
            total[at] = value[at, atom] - (total[at] + shift) / np.float32(actions)
    for action in range(actions):
        moment = out[action]
        peak[:], mass[:], moment[:] = -np.inf, 0, 0
        for atom in range(atoms):
            line, common, shift = logits[action, atom], shared[atom], bias[action, atom]
            for at in range(samples):
                line[at] = logit = line[at] + common[at] + shift
                highest = peak[at]
                peak[at] = logit if logit > highest else highest
        for atom in range(atoms):
            line, place = logits[action, atom], support[atom]
            for at in range(samples):
                weight = _exp(line[at] - peak[at])
                mass[at] += weight
                moment[at] += weight * place
        for at in range(samples):
            moment[at] /= mass[at]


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
            _expected(logits, bias[head], value[head], self.support, expected[head])
        return expected.mT

    preferences = values
