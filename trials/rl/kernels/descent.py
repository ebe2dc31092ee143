"""Runs Adam, the target's update and the weights' noise in one pass over the weights.

A large network's update is otherwise bound by memory, with some thirty passes. The noise is never
written out: each row of a noisy layer is one factor times a run of others.
"""

import math

import numpy as np
import torch
from torch import Tensor

from trials.rl.kernels.kernel import ONE, ZERO, IndexMatrix, Vector, helper, kernel
from trials.rl.nets.noise import WeightNoise
from trials.rl.nets.optimiser import BETAS, EPSILON, FlatAdam

_FIRST, _SECOND = np.float32(1 - BETAS[0]), np.float32(1 - BETAS[1])
_EPSILON = np.float32(EPSILON)
_BLOCK = 4_096


@kernel
def _prepare(
    gradient: Vector,
    rows: IndexMatrix,
    factors: Vector,
    steps: Vector,
    rate: Vector,
    max_norm: float,
    tau: float,
    period: int,
    terms: Vector,
) -> None:
    """Counts a step, and works out its `terms`: the gradient's norm, and four multipliers."""
    squares, plain = 0.0, rows[0, 0] if len(rows) else len(gradient)
    for start in range(0, plain, _BLOCK):
        block, part = gradient[start : min(plain, start + _BLOCK)], ZERO
        for at in range(len(block)):
            part += block[at] * block[at]
        squares += float(part)
    for row in range(len(rows)):
        block, part = gradient[rows[row, 0] : rows[row, 1]], ZERO
        down, across = factors[rows[row, 2]], factors[rows[row, 3] :]
        for at in range(len(block)):
            noise = down * across[at]
            part += block[at] * block[at] * (ONE + noise * noise)
        squares += float(part)
    steps[0] += 1
    count, norm = float(steps[0]), math.sqrt(squares)
    terms[0], terms[1] = norm, 1 if norm < max_norm else max_norm / norm
    terms[2] = rate[0] / (1 - BETAS[0] ** count)
    terms[3] = (1 - BETAS[1] ** count) ** -0.5
    terms[4] = (count % period == 0) if period else tau


@helper
def _adam(weights: Vector, slopes: Vector, firsts: Vector, seconds: Vector, terms: Vector) -> None:
    scale, rate, unbias = terms[1], terms[2], terms[3]
    for at in range(len(weights)):
        slope = slopes[at] * scale
        firsts[at] = first = firsts[at] + _FIRST * (slope - firsts[at])
        seconds[at] = second = seconds[at] + _SECOND * (slope * slope - seconds[at])
        weights[at] -= rate * first / (np.sqrt(second) * unbias + _EPSILON)


@helper
def _follow(target: Vector, weights: Vector, share: np.float32) -> None:
    if share == 1:
        for at in range(len(target)):
            target[at] = weights[at]
    elif share != 0:
        for at in range(len(target)):
            target[at] += share * (weights[at] - target[at])


@kernel
def _step_plain(
    weights: Vector, gradient: Vector, first: Vector, second: Vector, target: Vector, terms: Vector
) -> None:
    """Moves the weights, and then the end of them that `target` is as long as."""
    skipped = len(weights) - len(target)
    _adam(weights[:skipped], gradient, first, second, terms)
    for start in range(0, len(target), _BLOCK):
        at = skipped + start
        block = weights[at : at + _BLOCK]
        _adam(block, gradient[at:], first[at:], second[at:], terms)
        _follow(target[start : start + _BLOCK], block, terms[4])


@kernel
def _step_noisy(
    weights: Vector,
    gradient: Vector,
    first: Vector,
    second: Vector,
    target: Vector,
    in_use: Vector,
    rows: IndexMatrix,
    factors: Vector,
    drawn: Vector,
    terms: Vector,
) -> None:
    """`weights` ends with the sigmas. The normal values in `drawn` make the next `factors`."""
    for at in range(len(drawn) - 1):
        drawn[at] = np.copysign(np.sqrt(abs(drawn[at])), drawn[at])
    to_sigma = len(in_use) - rows[0, 0]
    for row in range(len(rows)):
        start, stop = rows[row, 0], rows[row, 1]
        mean, slopes, used = weights[start:stop], gradient[start:stop], in_use[start:stop]
        _adam(mean, slopes, first[start:], second[start:], terms)
        _follow(target[start:stop], mean, terms[4])
        down, across = factors[rows[row, 2]], factors[rows[row, 3] :]
        for at in range(len(slopes)):
            slopes[at] *= down * across[at]
        start += to_sigma
        sigma = weights[start : stop + to_sigma]
        _adam(sigma, slopes, first[start:], second[start:], terms)
        down, across = drawn[rows[row, 2]], drawn[rows[row, 3] :]
        for at in range(len(used)):
            used[at] = mean[at] + sigma[at] * down * across[at]
    for at in range(len(drawn)):
        factors[at] = drawn[at]


@kernel
def _settle(weights: Vector, target: Vector, in_use: Vector, terms: Vector) -> None:
    _follow(target, weights, terms[4])
    _follow(in_use, weights, ONE)


_NO_ROWS, _NOTHING = torch.empty(0, 4, dtype=torch.long), torch.empty(0)


def adam_step(adam: FlatAdam, rate: Tensor) -> None:
    """Does what `FlatAdam.step` does, for weights without noise or a target."""
    terms = torch.empty(5)
    _prepare(adam.gradient, _NO_ROWS, _NOTHING, adam.steps, rate, adam.max_norm, 0, 0, terms)
    _step_plain(adam.weights, adam.gradient, adam.first, adam.second, _NOTHING, terms)


class FusedDescent:
    """Moves the weights in two calls, between which the encoder may adjust its own."""

    def __init__(
        self,
        optimiser: FlatAdam,
        *,
        target: Tensor,
        in_use: Tensor,
        encoder_size: int,
        noise: WeightNoise | None,
        tau: float,
        period: int,
    ) -> None:
        """The target is copied every `period` steps or, if that is 0, follows at the rate `tau`."""
        self._optimiser, self._target, self._in_use = optimiser, target, in_use
        self._encoder_size, self._following = encoder_size, (tau, period)
        self._rows = noise.rows() if noise else _NO_ROWS
        self._factors = noise.factors if noise else _NOTHING
        self._drawn, self._terms = torch.ones_like(self._factors), torch.empty(5)

    def step(self, learning_rate: Tensor, generator: torch.Generator) -> Tensor:
        """Applies the gradient of the weights in use, and returns its norm before clipping."""
        adam, terms, size = self._optimiser, self._terms, self._encoder_size
        noise, clipping = (self._rows, self._factors), (learning_rate, adam.max_norm)
        _prepare(adam.gradient, *noise, adam.steps, *clipping, *self._following, terms)
        moving = adam.gradient, adam.first, adam.second
        if len(self._rows):
            self._drawn[:-1].normal_(generator=generator)
            _step_plain(adam.weights[:size], *moving, self._target[:0], terms)
            _step_noisy(
                adam.weights, *moving, self._target, self._in_use, *noise, self._drawn, terms
            )
        else:
            _step_plain(adam.weights, *moving, self._target[size:], terms)
        return terms[0]

    def settle_encoder(self) -> None:
        size = self._encoder_size
        in_use = self._in_use[: size if len(self._rows) else 0]
        _settle(self._optimiser.weights, self._target[:size], in_use, self._terms)
